apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "truestream.metadata" (list . dict) | nindent 2 }}
data:
  # As JSON, which is YAML too. toYaml would write a large number with an exponent.
  config.yaml: |
    {{- include "truestream.config" . | nindent 4 }}
  {{- range $path, $text := include "truestream.files" . | fromJson }}
  {{ replace "/" "." $path | quote }}: {{ toJson $text }}
  {{- end }}
