{{/* A single server with its data in /data. The context adds `component`, `port`, `health` and `container`. */}}
{{- define "icesync.trialServer" -}}
{{- $settings := get .Values .component }}
{{- $name := printf "%s-%s" (include "icesync.fullname" .) .component -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
spec:
  selector: {{- include "icesync.selector" . | nindent 4 }}
  ports:
    - {name: client, port: {{ .port }}, targetPort: client}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- include "icesync.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "icesync.selector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # Both servers read variables with their own name as settings, and a Service could add some.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ .component }}
          image: {{ $settings.image | quote }}
          {{- toYaml .container | nindent 10 }}
          ports:
            - {name: client, containerPort: {{ .port }}}
          readinessProbe:
            httpGet: {path: {{ .health }}, port: client}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext: {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          resources: {{- toYaml $settings.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  {{- if not $settings.storage }}
        - {name: data, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $settings.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $settings.storage | quote }}}
  {{- end }}
{{- end }}
