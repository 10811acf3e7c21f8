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
{{- $ours := dict "host" "::" "port" 8000 "drain_timeout" .Values.drainSeconds }}
{{- if .Values.model.name }}
{{- $device := empty .Values.model.gpus | ternary "cpu" "cuda" }}
{{- $ours = merge $ours (dict "model" .Values.model.name "device" $device "cache_dir" "/models/truestream") }}
{{- else if .Values.backend.url }}
{{- $ours = merge $ours (dict "backend" .Values.backend.url) }}
{{- else if not .Values.config.models }}
{{- fail "set model.name, backend.url or config.models" }}
{{- end }}
{{- range $setting, $_ := include "truestream.secretFiles" . | fromYaml }}
{{- $ours = set $ours (print $setting "_file") (print "/etc/truestream-secrets/" $setting) }}
{{- end }}
{{- if .Values.dialects }}
{{- if .Values.config.dialect_dir }}
{{- fail "dialects and config.dialect_dir exclude each other" }}
{{- end }}
{{- $ours = set $ours "dialect_dir" "/etc/truestream/settings" }}
{{- end }}
{{- merge $ours .Values.config | toPrettyJson }}
{{- end }}

{{/* The files beside the settings, by their names. */}}
{{- define "truestream.files" -}}
{{- $files := dict }}
{{- range $name, $dialect := .Values.dialects }}
{{- $files = set $files (print $name ".yaml") (kindIs "string" $dialect | ternary $dialect (toPrettyJson $dialect)) }}
{{- end }}
{{- range $name, $template := .Values.chatTemplates }}
{{- $files = set $files (print $name ".jinja") $template }}
{{- end }}
{{- toJson $files }}
{{- end }}

{{/* What replaces the pods when it changes. */}}
{{- define "truestream.checksum" -}}
{{- $config := include "truestream.config" . }}
{{- if .Values.liveConfig }}
{{- pick (fromJson $config) "host" "port" "store" "store_file" "store_ttl" "store_max_bytes" "model" "revision" "mmproj" "engine" "llama_server" "device" "context_size" "slots" "gpu_layers" "engine_args" "cache_dir" | toJson | sha256sum }}
{{- else }}
{{- print $config (include "truestream.files" .) | sha256sum }}
{{- end }}
{{- end }}

{{/* Not empty if the chart makes a key for Prometheus. The entry with the clients' keys would not do: it may hold several. */}}
{{- define "truestream.hasMetricsKey" -}}
{{- $hasNone := has (.Values.serviceMonitor.apiKey | default "") (list "" "api-keys" .Values.apiKeys.key) }}
{{- if and .Values.serviceMonitor.enabled .Values.apiKeys.secret (not .Values.config.public_metrics) $hasNone }}yes{{ end }}
{{- end }}

{{/* The settings that are read from mounted files, each with its Secret and that Secret's key. */}}
{{- define "truestream.secretFiles" -}}
{{- if .Values.apiKeys.secret }}
api_keys: {{ toJson .Values.apiKeys }}
{{- end }}
{{- if and .Values.backend.apiKey.secret (not .Values.model.name) }}
backend_api_key: {{ toJson .Values.backend.apiKey }}
{{- end }}
{{- if include "truestream.hasMetricsKey" . }}
metrics_key: {secret: {{ include "truestream.fullname" . }}-metrics, key: key}
{{- end }}
{{- end }}

{{/* Not empty if there may be more than one pod. */}}
{{- define "truestream.hasSeveralPods" -}}
{{- if or .Values.autoscaling.enabled (kindIs "invalid" .Values.replicaCount) (gt (int .Values.replicaCount) 1) }}yes{{ end }}
{{- end }}

{{/* Not empty if the pods are a StatefulSet's, with a claim each. A model that is a file needs the volume that has it. */}}
{{- define "truestream.hasVolumeEach" -}}
{{- $model := .Values.model }}
{{- $choice := dig "perPod" "auto" $model.volume | toString }}
{{- $cannotShare := and (include "truestream.hasSeveralPods" .) (ne $model.volume.accessMode "ReadWriteMany") }}
{{- $isWanted := or (eq $choice "true") (and (eq $choice "auto") $cannotShare (not (hasPrefix "/" $model.name))) }}
{{- if and $model.name $model.volume.persistent (not $model.volume.existingClaim) $isWanted }}yes{{ end }}
{{- end }}

{{- define "truestream.workloadKind" -}}
{{- include "truestream.hasVolumeEach" . | empty | ternary "Deployment" "StatefulSet" }}
{{- end }}

{{/* A StatefulSet's pods get a label that has its name and 11 more characters, and may have 63. */}}
{{- define "truestream.workloadName" -}}
{{- include "truestream.fullname" . | trunc (include "truestream.hasVolumeEach" . | empty | ternary 53 52) | trimSuffix "-" }}
{{- end }}

{{/* The number of pods. If a scaler sets it, it is the present one, since a number that is taken away falls back to 1. */}}
{{- define "truestream.replicas" -}}
{{- if or .Values.autoscaling.enabled (kindIs "invalid" .Values.replicaCount) }}
{{- lookup "apps/v1" (include "truestream.workloadKind" .) .Release.Namespace (include "truestream.workloadName" .) | dig "spec" "replicas" "" }}
{{- else }}
{{- .Values.replicaCount | int }}
{{- end }}
{{- end }}

{{/* Not empty if the autoscaler counts requests. One answer of a managed model takes many times the default CPU request. */}}
{{- define "truestream.scalesByRequests" -}}
{{- $hasDefaultRequest := eq (dig "requests" "cpu" "100m" (.Values.resources | default dict) | toString) "100m" }}
{{- if and .Values.autoscaling.enabled .Values.model.name $hasDefaultRequest (not .Values.autoscaling.metrics) }}yes{{ end }}
{{- end }}

{{- define "truestream.claimSpec" -}}
accessModes: [{{ .accessMode }}]
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .size | quote }}
{{- end }}

{{/* Those of a map's members that are not empty, from a list of the map and their names. */}}
{{- define "truestream.given" -}}
{{- $values := first . }}
{{- range $name := rest . }}
{{- with get $values $name }}
{{ dict $name . | toYaml }}
{{- end }}
{{- end }}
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
