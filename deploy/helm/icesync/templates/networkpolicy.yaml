{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "icesync.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "icesync.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "icesync.releaseSelector" . | nindent 14 }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 9464}]
    {{- end }}
    {{- with .Values.networkPolicy.clientsFrom }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 2379}, {port: 8000}]
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels: {{- include "icesync.releaseSelector" $ | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
