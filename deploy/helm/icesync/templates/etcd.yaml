{{- define "icesync.etcdContainer" -}}
command: [etcd]
args:
  - --data-dir=/data/etcd
  - --listen-client-urls=http://0.0.0.0:2379
  - --advertise-client-urls=http://{{ include "icesync.fullname" . }}-etcd:2379
  # Without compaction etcd keeps every revision of every job, and stops at its quota.
  - --auto-compaction-mode=periodic
  - --auto-compaction-retention={{ .Values.etcd.compactAfter }}
{{- end }}

{{- if .Values.etcd.enabled }}
{{- $container := include "icesync.etcdContainer" . | fromYaml }}
{{ include "icesync.trialServer" (merge (dict "component" "etcd" "port" 2379 "health" "/health" "container" $container) .) }}
{{- end }}
