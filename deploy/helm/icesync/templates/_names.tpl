{{/* Leaves room for "-chroma" and a StatefulSet's revision hash within a label's 63 characters. */}}
{{- define "icesync.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-icesync" .Release.Name) (contains "icesync" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "icesync.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "icesync.fullname" .) "default" .Values.serviceAccount.create) -}}
{{- end }}

{{/* Selects every pod of the release. */}}
{{- define "icesync.releaseSelector" -}}
app.kubernetes.io/name: icesync
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Selects the controller, or else the `component` that the context names. */}}
{{- define "icesync.selector" -}}
{{ include "icesync.releaseSelector" . }}
app.kubernetes.io/component: {{ .component | default "controller" }}
{{- end }}

{{- define "icesync.labels" -}}
{{ include "icesync.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}
