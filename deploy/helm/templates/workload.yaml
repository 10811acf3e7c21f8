{{- $model := .Values.model }}
{{- $hasClaim := and $model.name (or $model.volume.persistent $model.volume.existingClaim) }}
{{- $hasVolumeEach := include "truestream.hasVolumeEach" . }}
{{- $secretFiles := include "truestream.secretFiles" . | fromYaml }}
apiVersion: apps/v1
kind: {{ include "truestream.workloadKind" . }}
metadata:
  name: {{ include "truestream.workloadName" . }}
  labels:
    {{- include "truestream.labels" . | nindent 4 }}
  {{- include "truestream.given" (list .Values "annotations") | indent 2 }}
spec:
  {{- with include "truestream.replicas" . }}
  replicas: {{ . }}
  {{- end }}
  {{- if $hasVolumeEach }}
  serviceName: {{ include "truestream.fullname" . }}-pods
  podManagementPolicy: Parallel
  updateStrategy:
    {{- .Values.strategy | default (dict "type" "RollingUpdate") | toYaml | nindent 4 }}
  volumeClaimTemplates:
    - metadata:
        name: models
      spec:
        {{- include "truestream.claimSpec" $model.volume | nindent 8 }}
  {{- else }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if and $model.name (or $model.gpus (and $hasClaim (ne $model.volume.accessMode "ReadWriteMany"))) }}
    # The new pod could not get the GPU or the volume while the old one has it.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
    {{- end }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "truestream.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "truestream.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "truestream.checksum" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "truestream.serviceAccountName" . }}
      automountServiceAccountToken: false
      # A Service named truestream would set TRUESTREAM_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- include "truestream.given" (list .Values "nodeSelector" "tolerations" "affinity" "runtimeClassName" "priorityClassName" "initContainers") | indent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $ours := dict "matchLabels" (include "truestream.selector" $ | fromYaml) }}
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $ours) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: truestream
          image: {{ include "truestream.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: ["serve", "--config", "/etc/truestream/settings/config.json"]
          env:
            - name: HOME
              value: /tmp
            {{- include "truestream.fromSecret" (list "TRUESTREAM_STORE" (.Values.store | default dict)) | indent 12 }}
            {{- if $model.name }}
            - name: HF_HOME
              value: /models/huggingface
            {{- include "truestream.fromSecret" (list "HF_TOKEN" $model.hubToken) | indent 12 }}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - name: {{ quote $name }}
              {{- kindIs "map" $value | ternary $value (dict "value" $value) | toYaml | nindent 14 }}
            {{- end }}
          {{- include "truestream.given" (list .Values "envFrom") | indent 10 }}
          ports:
            - name: http
              containerPort: 8000
          # Nothing listens during a download. While the model loads, the pod is alive but not ready.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: {{ div (add .Values.startupSeconds 4) 5 }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: {{ if .Values.readyWithoutBackend }}/healthz{{ else }}/readyz{{ end }}, port: http}
            periodSeconds: 10
            timeoutSeconds: 8
          lifecycle:
            preStop:
              # Requests still arrive until every node has learned that the pod is ending.
              exec:
                command: ["sleep", "5"]
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          resources:
            {{- $gpus := and $model.name $model.gpus | empty | ternary dict (dict "limits" (dict $model.gpuResource $model.gpus)) }}
            {{- merge $gpus .Values.resources | toYaml | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/truestream/settings, readOnly: true}
            - {name: config, mountPath: /etc/truestream/templates, readOnly: true}
            {{- if $secretFiles }}
            - {name: truestream-secrets, mountPath: /etc/truestream-secrets, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- if $model.name }}
            - {name: models, mountPath: /models}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # It lists no files, since a new one would then replace the pods.
        - name: config
          configMap:
            name: {{ include "truestream.fullname" . }}
        {{- if $secretFiles }}
        - name: truestream-secrets
          projected:
            sources:
              {{- range $setting, $from := $secretFiles }}
              - secret:
                  name: {{ quote $from.secret }}
                  items: [{key: {{ quote $from.key }}, path: {{ $setting }}}]
              {{- end }}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if and $hasClaim (not $hasVolumeEach) }}
        - name: models
          persistentVolumeClaim:
            claimName: {{ $model.volume.existingClaim | default (include "truestream.fullname" .) | quote }}
        {{- else if and $model.name (not $hasClaim) }}
        - name: models
          emptyDir:
            sizeLimit: {{ $model.volume.size | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
