{{- if .Values.prometheusRule.enabled }}
{{- $settings := .Values.prometheusRule }}
{{- $selector := $settings.selector | default (printf "job=%q,namespace=%q" (include "icesync.fullname" .) .Release.Namespace) }}
{{- /* The file is valid for a plain Prometheus as it is, so its defaults are replaced rather than filled in. */}}
{{- $text := .Files.Get "files/alerts.yaml"
  | replace "job=\"icesync\"" $selector
  | replace "> 900" (printf "> %d" (int $settings.maxCommitAgeSeconds))
  | replace "docs/runbook.md" $settings.runbookUrl }}
{{- $rules := list }}
{{- range (first (fromYaml $text).groups).rules }}
{{- if not (has .alert $settings.disabled) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "icesync.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "icesync.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: icesync
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
