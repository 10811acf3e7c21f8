# Values for GPU pods that KEDA scales by their queue: helm install truestream deploy/helm -f deploy/examples/keda.yaml
model:
  name: "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"
  gpus: 1
  volume:
    perPod: true
config:
  slots: 4
# KEDA sets the number of pods, so the chart must not.
replicaCount: null
serviceMonitor:
  enabled: true

extraObjects:
  - |
    apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata:
      name: {{ include "truestream.fullname" . }}
    spec:
      scaleTargetRef:
        kind: StatefulSet
        name: {{ include "truestream.workloadName" . }}
      # With no pod, there would be no queue to measure.
      minReplicaCount: 1
      maxReplicaCount: 4
      advanced:
        horizontalPodAutoscalerConfig:
          behavior:
            scaleDown:
              stabilizationWindowSeconds: 900
      triggers:
        # Open requests are those in a slot and those in the queue. The queue alone is empty once there are enough
        # pods, which would then be taken away again. The threshold is one pod's slots.
        - type: prometheus
          metadata:
            serverAddress: http://prometheus-operated.monitoring:9090
            query: sum(avg_over_time(truestream_requests_in_flight{namespace="{{ .Release.Namespace }}", job="{{ include "truestream.fullname" . }}"}[2m]))
            threshold: "{{ .Values.config.slots }}"
