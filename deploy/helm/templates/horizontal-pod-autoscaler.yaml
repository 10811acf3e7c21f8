{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "truestream.metadata" (list . dict) | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ include "truestream.workloadKind" . }}
    name: {{ include "truestream.workloadName" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas | int }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas | int }}
  metrics:
    {{- if .Values.autoscaling.metrics }}
    {{- toYaml .Values.autoscaling.metrics | nindent 4 }}
    {{- else if include "truestream.scalesByRequests" . }}
    - type: Pods
      pods:
        metric:
          name: truestream_requests_in_flight
        target:
          type: AverageValue
          averageValue: {{ .Values.config.slots | default 2 | quote }}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ .Values.autoscaling.cpuPercent | int }}
    {{- end }}
{{- end }}
