{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "truestream.fullname" . }}-dashboard
  labels:
    {{- merge (include "truestream.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  truestream.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
