apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "icesync.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
data:
  icesync.yaml: |
    {{- include "icesync.config" . | nindent 4 }}
