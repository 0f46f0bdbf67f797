apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "icesync.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "icesync.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A release that cannot start, as with a mistake in its config, then never replaces a working replica.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "icesync.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "icesync.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "icesync.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "icesync.serviceAccount" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.spread.topologyKeys }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ . | quote }}
          maxSkew: 1
          whenUnsatisfiable: {{ $.Values.spread.whenUnsatisfiable }}
          nodeTaintsPolicy: Honor
          # Old pods do not count, so that the spread still holds once they are gone.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "icesync.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: controller
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [controller]
          env:
            # A variable, so that `kubectl exec ... -- icesync status` finds the config too.
            - {name: ICESYNC_CONFIG, value: /etc/icesync/icesync.yaml}
            - {name: HF_HOME, value: /var/cache/icesync}
            {{- range $name, $reference := .Values.secretEnv }}
            - name: {{ $name | quote }}
              valueFrom:
                secretKeyRef: {{- toYaml $reference | nindent 18 }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext: {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/icesync, readOnly: true}
            - {name: models, mountPath: /var/cache/icesync}
            - {name: tmp, mountPath: /tmp}
            {{- range $index, $secret := .Values.secretFiles }}
            - {name: secret-{{ $index }}, mountPath: {{ printf "/var/run/icesync/%s" $secret | quote }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "icesync.fullname" . }}}
        - name: models
          {{- if .Values.modelCache.existingClaim }}
          persistentVolumeClaim: {claimName: {{ .Values.modelCache.existingClaim | quote }}}
          {{- else }}
          emptyDir: {sizeLimit: {{ .Values.modelCache.sizeLimit | quote }}}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- range $index, $secret := .Values.secretFiles }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ $secret | quote }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
