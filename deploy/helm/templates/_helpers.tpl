{{- define "truestream.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "truestream.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "truestream.labels" -}}
{{ include "truestream.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version }}
{{- end }}

{{/* The name and the labels of a resource, from a list of the chart's context and any more labels. */}}
{{- define "truestream.metadata" -}}
{{- $chart := first . -}}
name: {{ include "truestream.fullname" $chart }}
labels:
  {{- include "truestream.labels" $chart | fromYaml | merge (dict) (last (rest .) | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "truestream.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "truestream.fullname" .) "default") }}
{{- end }}

{{- define "truestream.image" -}}
{{- $image := .Values.image }}
{{- $variant := empty .Values.model.name | ternary "" (empty .Values.model.gpus | ternary "-cpu" "-cuda") }}
{{- if $image.digest }}{{ $image.repository }}@{{ $image.digest }}
{{- else }}{{ $image.repository }}:{{ $image.tag | default (print .Chart.AppVersion $variant) }}
{{- end }}
{{- end }}

{{- define "truestream.config" -}}
{{- $ours := dict "host" "0.0.0.0" "port" 8000 "drain_timeout" .Values.drainSeconds }}
{{- if .Values.model.name }}
{{- $device := empty .Values.model.gpus | ternary "cpu" "cuda" }}
{{- $ours = merge $ours (dict "model" .Values.model.name "device" $device "cache_dir" "/models/truestream") }}
{{- else if .Values.backend.url }}
{{- $ours = merge $ours (dict "backend" .Values.backend.url) }}
{{- else if not .Values.config.models }}
{{- fail "set model.name, backend.url or config.models" }}
{{- end }}
{{- merge $ours .Values.config | toPrettyJson }}
{{- end }}

{{/* A variable from a Secret, from a list of its name and a map of `secret` and `key`. */}}
{{- define "truestream.fromSecret" -}}
{{- if (last .).secret }}
- name: {{ first . }}
  valueFrom:
    secretKeyRef:
      name: {{ (last .).secret | quote }}
      key: {{ (last .).key | quote }}
{{- end }}
{{- end }}
