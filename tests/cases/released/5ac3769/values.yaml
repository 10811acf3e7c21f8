# The chart has two modes. With model.name, each pod runs that model itself. Without, it stands in front of backend.url.

backend:
  # backend.url is an existing Service: llama-server, LocalAI or another. Empty it if config.models names the backends.
  url: "http://llama-server:8080"
  # backend.apiKey names a Secret and its key, which is sent to the backend in place of each client's own.
  apiKey:
    secret: ""
    key: "api-key"

model:
  # model.name is a Hugging Face repository, or a GGUF file under /models on the volume.
  name: ""
  # model.gpus for each pod. With any, the cuda image is used; with none, the cpu image.
  gpus: 0
  # model.gpuResource is the name under which the cluster offers them.
  gpuResource: "nvidia.com/gpu"
  # model.hubToken names a Secret and its key, for a gated repository.
  hubToken:
    secret: ""
    key: "token"
  volume:
    # model.volume.persistent keeps downloads in a claim. Otherwise each pod has an emptyDir.
    persistent: true
    # model.volume.existingClaim is used in place of a new one.
    existingClaim: ""
    # model.volume.size holds the download and, for safetensors, its conversion.
    size: "50Gi"
    # model.volume.storageClass is the cluster's default if empty.
    storageClass: ""
    # model.volume.accessMode must be ReadWriteMany for pods on several nodes.
    accessMode: "ReadWriteOnce"

# apiKeys names a Secret and its key, which holds the keys that clients must give, with commas between.
apiKeys:
  secret: ""
  key: "api-keys"

# config holds any other settings, as in config/example.yaml. It goes into a ConfigMap, so it takes no keys.
config:
  log_format: "json"

# env holds more variables, by name. Each is a string, or a map with valueFrom.
env: {}

image:
  # image.repository is where you have pushed the Dockerfile's targets.
  repository: "truestream"
  # image.tag is by default the chart's appVersion, with -cpu or -cuda for a managed model.
  tag: ""
  # image.digest is used in place of the tag.
  digest: ""
  # image.pullPolicy is that of the container.
  pullPolicy: "IfNotPresent"
  # image.pullSecrets are names of Secrets.
  pullSecrets: []

# replicaCount is ignored under autoscaling. Gateways share no state.
replicaCount: 1
# startupSeconds is how long a download may take. Loading the model takes as long as it needs.
startupSeconds: 3600
# drainSeconds is how long open streams have to finish when a pod ends.
drainSeconds: 300

# resources suit the gateway alone. Add the model's memory for a managed one.
resources:
  requests:
    cpu: "100m"
    memory: "128Mi"

# podSecurityContext and securityContext meet the restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: "OnRootMismatch"
  seccompProfile:
    type: "RuntimeDefault"
# securityContext is that of the container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: ["ALL"]

# extraVolumes and extraVolumeMounts bring in files, such as a dialect_dir or a chat_template.
extraVolumes: []
# extraVolumeMounts are those of the container.
extraVolumeMounts: []
# podAnnotations are added to each pod.
podAnnotations: {}
# podLabels are added to each pod.
podLabels: {}
# nodeSelector is that of each pod.
nodeSelector: {}
# tolerations are those of each pod.
tolerations: []
# affinity is that of each pod.
affinity: {}
# runtimeClassName is needed by some clusters for a GPU.
runtimeClassName: ""
# fullnameOverride replaces the name of every resource.
fullnameOverride: ""

serviceAccount:
  # serviceAccount.create makes one. Its token is never mounted.
  create: true
  # serviceAccount.name is by default that of the other resources.
  name: ""

service:
  # service.type is ClusterIP, NodePort or LoadBalancer.
  type: "ClusterIP"
  # service.port is the one that clients use.
  port: 8000

ingress:
  # ingress.enabled adds an Ingress. Set apiKeys first.
  enabled: false
  # ingress.className is the cluster's default if empty.
  className: ""
  # ingress.host is the public name.
  host: "truestream.example.org"
  # ingress.tlsSecret holds its certificate.
  tlsSecret: ""
  # ingress.annotations turn off ingress-nginx's buffering and lengthen its time-outs. Other controllers have their own.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: "64m"

autoscaling:
  # autoscaling.enabled adds a HorizontalPodAutoscaler.
  enabled: false
  # autoscaling.minReplicas is its floor.
  minReplicas: 1
  # autoscaling.maxReplicas is its ceiling.
  maxReplicas: 4
  # autoscaling.cpuPercent of the request is its target.
  cpuPercent: 70
  # autoscaling.metrics replace that target, such as with truestream_requests_queued through an adapter.
  metrics: []

podDisruptionBudget:
  # podDisruptionBudget.enabled adds one.
  enabled: false
  # podDisruptionBudget.maxUnavailable is a number or a percentage.
  maxUnavailable: 1

serviceMonitor:
  # serviceMonitor.enabled adds one, for the Prometheus Operator.
  enabled: false
  # serviceMonitor.interval is the time between scrapes.
  interval: "15s"
  # serviceMonitor.labels are those by which your Prometheus selects it.
  labels: {}
  # serviceMonitor.apiKey is the key of the apiKeys Secret that Prometheus sends. It must hold just one of the keys.
  apiKey: "api-keys"

prometheusRule:
  # prometheusRule.enabled adds the alert rules.
  enabled: false
  # prometheusRule.labels are those by which your Prometheus selects them.
  labels: {}

dashboard:
  # dashboard.enabled adds a ConfigMap for Grafana's sidecar.
  enabled: false
  # dashboard.labels are those by which the sidecar selects it.
  labels:
    grafana_dashboard: "1"
