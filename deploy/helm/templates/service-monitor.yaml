{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "truestream.metadata" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "truestream.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      {{- if and .Values.apiKeys.secret (not .Values.config.public_metrics) }}
      authorization:
        credentials:
          {{- if include "truestream.hasMetricsKey" . }}
          name: {{ include "truestream.fullname" . }}-metrics
          key: key
          {{- else }}
          name: {{ quote .Values.apiKeys.secret }}
          key: {{ quote .Values.serviceMonitor.apiKey }}
          {{- end }}
      {{- end }}
{{- end }}
