apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "truestream.metadata" (list . dict) | nindent 2 }}
data:
  # As JSON, which is YAML too. toYaml would write a large number with an exponent.
  config.json: |
    {{- include "truestream.config" . | nindent 4 }}
  {{- range $name, $text := include "truestream.files" . | fromJson }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
