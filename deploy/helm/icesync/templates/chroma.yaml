{{- define "icesync.chromaContainer" -}}
args: [run, --host, 0.0.0.0, --port, "8000", --path, /data]
env:
  - {name: ANONYMIZED_TELEMETRY, value: "False"}
  - {name: HOME, value: /tmp}
{{- end }}

{{- if .Values.chroma.enabled }}
{{- $container := include "icesync.chromaContainer" . | fromYaml }}
{{ include "icesync.trialServer" (merge (dict "component" "chroma" "port" 8000 "health" "/api/v2/heartbeat" "container" $container) .) }}
{{- end }}
