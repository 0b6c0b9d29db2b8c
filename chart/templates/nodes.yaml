{{- $nodes := dict "top" . "role" "node" "own" .Values.nodes }}
{{- $tls := .Values.tls.secret }}
{{- range $zone := .Values.nodes.zones | default (list "") }}
{{- $it := merge (dict "zone" $zone "suffix" ($zone | empty | ternary "" (print "-" $zone))) $nodes }}
---
# A node keeps nothing on disk. It is filled from another copy, or from the ledger.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "rankband.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $.Values.nodes.replicas }}
  serviceName: {{ printf "%s-node-pods" $.Release.Name | quote }}
  podManagementPolicy: Parallel
  {{- if gt (len $.Values.nodes.zones) 1 }}
  # Or each zone would stop a pod at the same time, and with them every copy of some bands.
  updateStrategy: {type: OnDelete}
  {{- end }}
  selector:
    matchLabels:
      {{- include "rankband.selector" $it | nindent 6 }}
      {{- with $zone }}
      rankband/zone: {{ quote . }}
      {{- end }}
  template:
    {{- include "rankband.pod" $it | nindent 4 }}
      containers:
        - name: node
          image: {{ quote $.Values.nodes.image }}
          command: [valkey-server]
          args:
            {{- $flags := dict
              "bind" $.Values.listenHost
              "save" ""
              "maxmemory" $.Values.nodes.maxMemory
              "maxmemory-policy" "noeviction"
              "requirepass" "$(REDISCLI_AUTH)"
            }}
            {{- if $tls }}
            {{- $_ := merge $flags (dict
              "port" "0"
              "tls-port" "6379"
              "tls-auth-clients" "no"
              "tls-cert-file" "/etc/rankband/tls/tls.crt"
              "tls-key-file" "/etc/rankband/tls/tls.key"
            ) }}
            {{- end }}
            {{- range $name, $value := $flags }}
            - --{{ $name }}
            - {{ quote $value }}
            {{- end }}
          ports:
            - {name: node, containerPort: 6379}
          env:
            - name: REDISCLI_AUTH
              {{- include "rankband.fromSecret" (dict "top" $ "key" "node-password") | nindent 14 }}
          # Routers use it at once. This only holds back the next eviction or update.
          readinessProbe:
            tcpSocket: {port: node}
            initialDelaySeconds: {{ $.Values.nodes.fillSeconds }}
          livenessProbe:
            exec:
              command: [valkey-cli, {{ if $tls }}--tls, --insecure, {{ end }}-e, ping]
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $.Values.nodes.resources }}
          {{- include "rankband.confinement" . | nindent 10 }}
      {{- with $tls }}
          volumeMounts:
            - {name: tls, mountPath: /etc/rankband/tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
{{- end }}
---
{{ include "rankband.podNames" $nodes }}
---
{{ include "rankband.budget" $nodes }}
