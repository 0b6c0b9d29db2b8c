{{- $it := dict "top" . "role" "coordinator" "own" .Values.coordinators "args" (list "coordinator") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rankband.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.coordinators.replicas }}
  selector:
    matchLabels:
      {{- include "rankband.selector" $it | nindent 6 }}
  template:
    {{- include "rankband.rolePod" $it | nindent 4 }}
---
{{ include "rankband.budget" $it }}
