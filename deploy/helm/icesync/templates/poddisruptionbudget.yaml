{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "icesync.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  # Replicas that cannot reach etcd must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "icesync.selector" . | nindent 6 }}
{{- end }}
