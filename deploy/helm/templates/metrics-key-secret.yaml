{{- if include "truestream.hasMetricsKey" . }}
{{- $name := print (include "truestream.fullname" .) "-metrics" }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "key" "" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "truestream.labels" . | nindent 4 }}
data:
  # Prometheus sends this key, which opens /metrics and nothing else.
  key: {{ $existing | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
