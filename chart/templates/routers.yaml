{{- range $role, $own := dict "router" .Values.routers "read-only" .Values.readOnlyRouters }}
{{- if or (eq $role "router") $own.replicas }}
{{- $args := list "router" (printf "--workers=%d" (int $own.workers)) }}
{{- if eq $role "read-only" }}
{{- $args = append $args "--read-only" }}
{{- end }}
{{- $it := dict "top" $ "role" $role "own" $own "args" $args }}
---
# Routers keep nothing. This is for names that a certificate can cover, since they call each other.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "rankband.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  serviceName: {{ printf "%s-%s-pods" $.Release.Name $role | quote }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "rankband.selector" $it | nindent 6 }}
  template:
    {{- include "rankband.rolePod" $it | nindent 4 }}
---
{{ include "rankband.podNames" $it }}
---
# One address, for HTTP and for a proxy that balances gRPC call by call.
apiVersion: v1
kind: Service
metadata:
  {{- include "rankband.metadata" $it | nindent 2 }}
  annotations: {{ toJson $own.service.annotations }}
spec:
  type: {{ $own.service.type }}
  selector:
    {{- include "rankband.selector" $it | nindent 4 }}
  ports:
    - name: grpc
      port: 7420
      targetPort: grpc
      appProtocol: {{ $.Values.tls.plainText | ternary "kubernetes.io/h2c" "https" }}
    - name: http
      port: 7421
      targetPort: http
      appProtocol: {{ $.Values.tls.plainText | ternary "http" "https" }}
---
# The address of every ready pod, for gRPC clients that balance by themselves.
apiVersion: v1
kind: Service
metadata:
  {{- include "rankband.metadata" (merge (dict "suffix" "-ready") $it) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "rankband.selector" $it | nindent 4 }}
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
---
{{ include "rankband.budget" $it }}
{{- end }}
{{- end }}
