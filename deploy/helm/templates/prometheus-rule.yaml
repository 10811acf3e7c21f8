{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "namespace=%q, job=%q" .Release.Namespace (include "truestream.fullname" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "truestream.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"truestream\"" $ours | fromYaml | toYaml | nindent 2 }}
{{- end }}
