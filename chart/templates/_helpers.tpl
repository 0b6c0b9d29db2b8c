{{/* The templates that take a dict get the chart's context as `top`. */}}

{{- define "rankband.selector" -}}
app.kubernetes.io/name: rankband
app.kubernetes.io/instance: {{ .top.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "rankband.metadata" -}}
{{- $name := printf "%s-%s%s" .top.Release.Name .role (.suffix | default "") }}
{{- if gt (len $name) 52 }}
{{- fail (printf "%s is too long a name for Kubernetes; choose a shorter one for the release" $name) }}
{{- end -}}
name: {{ $name | quote }}
namespace: {{ .top.Release.Namespace | quote }}
labels:
  {{- include "rankband.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .top.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .top.Release.Service }}
{{- end }}

{{/* What follows a pod's own name in DNS. */}}
{{- define "rankband.domain" -}}
{{ .top.Release.Name }}-{{ .role }}-pods.{{ .top.Release.Namespace }}.svc
{{- end }}

{{/* Gives each pod a name in DNS, by which it is reached before it is ready and while it drains. */}}
{{- define "rankband.podNames" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "rankband.metadata" (merge (dict "suffix" "-pods") .) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "rankband.selector" . | nindent 4 }}
{{- end }}

{{- define "rankband.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rankband.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rankband.selector" . | nindent 6 }}
{{- end }}

{{/* What the pods of all roles have. `own` is the role's values. */}}
{{- define "rankband.pod" -}}
metadata:
  labels:
    {{- include "rankband.selector" . | nindent 4 }}
    {{- with .zone }}
    rankband/zone: {{ . | quote }}
    {{- end }}
  annotations: {{ toJson .own.podAnnotations }}
spec:
  enableServiceLinks: false
  automountServiceAccountToken: false
  imagePullSecrets:
    {{- range .top.Values.image.pullSecrets }}
    - name: {{ quote . }}
    {{- else }} []
    {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  nodeSelector: {{ toJson (merge (.zone | empty | ternary dict (dict "topology.kubernetes.io/zone" .zone)) .own.nodeSelector) }}
  tolerations: {{ toJson .own.tolerations }}
  topologySpreadConstraints:
    {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "rankband.selector" $ | nindent 10 }}
    {{- end }}
{{- end }}

{{- define "rankband.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "rankband.fromSecret" -}}
valueFrom:
  secretKeyRef: {name: {{ required "secret is required" .top.Values.secret | quote }}, key: {{ .key }}}
{{- end }}

{{- define "rankband.nodes" -}}
{{- $nodes := list }}
{{- $domain := include "rankband.domain" (dict "top" . "role" "node") }}
{{- range $zone := .Values.nodes.zones | default (list "") }}
{{- range until (int $.Values.nodes.replicas) }}
{{- $name := list "node" $zone (toString .) | compact | join "-" }}
{{- $node := dict "name" $name "address" (printf "%s-%s.%s:6379" $.Release.Name $name $domain) }}
{{- $nodes = append $nodes ($zone | empty | ternary $node (merge (dict "zone" $zone) $node)) }}
{{- end }}
{{- end }}
{{- toJson $nodes }}
{{- end }}

{{/* The pod of a router or a coordinator. */}}
{{- define "rankband.rolePod" -}}
{{- $values := .top.Values }}
{{- $tls := $values.tls.secret }}
{{- if eq (empty $tls) (not $values.tls.plainText) }}
{{- fail "set either tls.secret or tls.plainText" }}
{{- end }}
{{- if eq (empty $values.archive.url) (empty $values.archive.claim) }}
{{- fail "set either archive.url or archive.claim" }}
{{- end }}
{{- $settings := dict
  "ARCHIVE" ($values.archive.url | default "/archive")
  "LISTEN__HOST" $values.listenHost
  "LISTEN__DRAIN_SECONDS" $values.drainSeconds
  "LISTEN__PLAIN_TEXT" $values.tls.plainText
  "LEDGER__SERVERS" (join " " $values.ledger.servers | required "ledger.servers is required")
  "ZOOKEEPER__HOSTS" (join " " $values.zookeeper.hosts | required "zookeeper.hosts is required")
  "ZOOKEEPER__ROOT" $values.zookeeper.root
  "ZOOKEEPER__TLS" $values.zookeeper.tls
  "INDEX__NODES" (include "rankband.nodes" .top)
}}
{{- with $values.zookeeper.ca }}
{{- $_ := set $settings "ZOOKEEPER__CA" (printf "/etc/rankband/authorities/%s" .) }}
{{- end }}
{{- if $tls }}
{{- $_ := merge $settings (dict
  "TLS__CERTIFICATE" "/etc/rankband/tls/tls.crt"
  "TLS__KEY" "/etc/rankband/tls/tls.key"
  "TLS__CA" "/etc/rankband/tls/ca.crt"
  "INDEX__CA" "/etc/rankband/tls/ca.crt"
  "INDEX__TLS" true
) }}
{{- end }}
{{- $secrets := dict
  "LEDGER__PASSWORD" "ledger-password"
  "ZOOKEEPER__PASSWORD" "zookeeper-password"
  "INDEX__PASSWORD" "node-password"
}}
{{- if eq .role "router" }}
{{- $_ := set $secrets "ADMIN_KEY" "admin-key" }}
{{- $_ := set $settings "LISTEN__ADVERTISE" (printf "$(RANKBAND_NAME).%s:7420" (include "rankband.domain" .)) }}
{{- end }}
{{- $env := dict }}
{{- range $name, $value := $settings }}
{{- $_ := set $env (print "RANKBAND_" $name) $value }}
{{- end }}
{{- range $name, $value := $values.env }}
{{- $_ := set $env $name $value }}
{{- end }}
{{- include "rankband.pod" . }}
  {{- with $values.serviceAccount }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  terminationGracePeriodSeconds: {{ add $values.drainSeconds 25 }}
  containers:
    - name: {{ .role }}
      image: {{ printf "%s:%s" (required "image.repository is required" $values.image.repository) ($values.image.tag | default .top.Chart.AppVersion) | quote }}
      args: {{ toJson .args }}
      ports:
        - {name: http, containerPort: 7421}
        {{- if ne .role "coordinator" }}
        - {name: grpc, containerPort: 7420}
        {{- end }}
      env:
        - name: RANKBAND_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        {{- range $name, $key := $secrets }}
        - name: RANKBAND_{{ $name }}
          {{- include "rankband.fromSecret" (dict "top" $.top "key" $key) | nindent 10 }}
        {{- end }}
        {{- range $name, $value := $env }}
        - {name: {{ quote $name }}, value: {{ quote $value }}}
        {{- end }}
      {{- with $values.archive.secret }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      {{- $scheme := $tls | empty | ternary "HTTP" "HTTPS" }}
      startupProbe:
        httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 2
        failureThreshold: {{ div $values.startupSeconds 2 }}
      readinessProbe:
        httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 2
      # It asks nothing of other servers, so their outage restarts no pod.
      livenessProbe:
        httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      resources: {{ toJson .own.resources }}
      {{- include "rankband.confinement" . | nindent 6 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $tls }}
        - {name: tls, mountPath: /etc/rankband/tls, readOnly: true}
        {{- end }}
        {{- if $values.authorities }}
        - {name: authorities, mountPath: /etc/rankband/authorities, readOnly: true}
        {{- end }}
        {{- if $values.archive.claim }}
        - {name: archive, mountPath: /archive}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with $tls }}
    - {name: tls, secret: {secretName: {{ quote . }}}}
    {{- end }}
    {{- with $values.authorities }}
    - {name: authorities, configMap: {name: {{ quote . }}}}
    {{- end }}
    {{- with $values.archive.claim }}
    - {name: archive, persistentVolumeClaim: {claimName: {{ quote . }}}}
    {{- end }}
{{- end }}
