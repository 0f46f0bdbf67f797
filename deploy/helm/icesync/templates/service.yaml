apiVersion: v1
kind: Service
metadata:
  name: {{ include "icesync.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
spec:
  selector: {{- include "icesync.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
