{{/* The text of icesync.yaml. */}}
{{- define "icesync.config" -}}
{{- include "icesync.refuseSecrets" (dict "path" "config" "value" .Values.config) }}
{{- include "icesync.requireAddress" (dict "root" . "server" "etcd" "setting" "endpoints") }}
{{- include "icesync.requireAddress" (dict "root" . "server" "chroma" "setting" "url") }}
{{- include "icesync.requireAddress" (dict "root" . "server" "catalog" "setting" "uri") }}
{{- $name := include "icesync.fullname" . }}
{{- $own := dict "listen" "0.0.0.0:9464" }}
{{- if .Values.etcd.enabled }}
{{- $_ := set $own "etcd" (dict "endpoints" (list (printf "http://%s-etcd:2379" $name))) }}
{{- end }}
{{- if .Values.chroma.enabled }}
{{- $_ := set $own "chroma" (dict "url" (printf "http://%s-chroma:8000" $name)) }}
{{- end }}
{{- mergeOverwrite $own (deepCopy .Values.config) | toYaml }}
{{- end }}

{{/* The binary's default address is the pod itself, or none. Without a catalog it is ready, and fails every job. */}}
{{- define "icesync.requireAddress" -}}
{{- $values := .root.Values }}
{{- $setting := printf "config.%s.%s" .server .setting }}
{{- $inConfig := get (get $values.config .server | default dict) .setting }}
{{- $variable := printf "ICESYNC_%s_%s" .server .setting | upper }}
{{- $inEnv := or (hasKey $values.secretEnv $variable) (contains $variable (toJson $values.extraEnv)) }}
{{- $trial := get $values .server | default dict }}
{{- if $trial.enabled }}
{{- if or $inConfig $inEnv }}
{{- fail (printf "%s.enabled starts a trial server, but %s or %s names another; keep one" .server $setting $variable) }}
{{- end }}
{{- else if not (or $inConfig $inEnv $values.extraEnvFrom) }}
{{- $other := empty $trial | ternary (printf "secretEnv.%s" $variable) (printf "%s.enabled=true for a trial" .server) }}
{{- fail (printf "set %s, or %s" $setting $other) }}
{{- end }}
{{- end }}

{{/* Whoever may view a namespace may read its ConfigMaps. The message never shows the value. */}}
{{- define "icesync.refuseSecrets" -}}
{{- if kindIs "map" .value }}
{{- range $key, $value := .value }}
{{- include "icesync.refuseSecrets" (dict "path" (printf "%s.%s" $.path $key) "value" $value) }}
{{- end }}
{{- else if .value }}
{{- $named := regexMatch `(?i)\.(token|credential|password|authorization|connection-string|credentials-json|[a-z-]*(secret|secret-access-key|account-key|api-key|-token))$` .path }}
{{- $inUrl := regexMatch `://[^/@\s]*:[^/@\s]+@|[?&]password=` (toString .value) }}
{{- if or $named $inUrl }}
{{- fail (printf "%s holds a secret, which would be stored in a ConfigMap; put it in a Secret and name that in secretEnv" .path) }}
{{- end }}
{{- end }}
{{- end }}
