# The chart has two modes. With model.name, each pod runs that model itself. Without, it stands in front of backend.url.

backend:
  # backend.url is an existing Service: llama-server, LocalAI or another. Empty it if config.models names the backends.
  # With dns+http://NAME:PORT, NAME is a headless Service, and each of its pods is a replica.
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
    # model.volume.perPod gives each pod its own claim, in a StatefulSet. It is true, false or auto. auto does so if there
    # may be several pods, the model is downloaded, and accessMode is not ReadWriteMany.
    perPod: "auto"

# apiKeys names a Secret and its key, which holds the keys that clients must give: with commas between, or by name in YAML.
# It is mounted as a file, so a change needs no restart.
apiKeys:
  secret: ""
  key: "api-keys"

# store names a Secret and its key, which holds a redis:// URL. Without one, each pod keeps conversations in its memory.
store:
  secret: ""
  key: "url"

# config holds any other settings, as in config/example.yaml. It goes into a ConfigMap, so it takes no keys.
config:
  log_format: "json"
# liveConfig lets running pods take up a change of config, dialects or chatTemplates. Otherwise each change replaces them.
liveConfig: false
# dialects holds your own dialect files by name, each as text or as a map.
dialects: {}
# chatTemplates holds Jinja texts by name. A chat_template under config names one as /etc/truestream/templates/NAME.jinja.
chatTemplates: {}

# env holds more variables, by name. Each is a string, or a map with valueFrom.
env: {}
# envFrom takes variables from whole ConfigMaps or Secrets.
envFrom: []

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

# replicaCount is ignored under autoscaling, and null leaves it to KEDA or the like. With more than one pod, set store.secret.
replicaCount: 1
# strategy replaces the Deployment's strategy, or the StatefulSet's updateStrategy.
strategy: {}
# readyWithoutBackend keeps a pod in service while no backend is up, so that clients get its 503 and the status page.
readyWithoutBackend: false
# startupSeconds is how long a download may take. Loading the model takes as long as it needs.
startupSeconds: 3600
# drainSeconds is how long open streams have to finish when a pod ends.
drainSeconds: 300

# resources suit the gateway alone. Add the model's memory for a managed one.
resources:
  requests:
    cpu: "100m"
    memory: "192Mi"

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

# extraVolumes and extraVolumeMounts bring in files, or hold a record_dir.
extraVolumes: []
# extraVolumeMounts are those of the container.
extraVolumeMounts: []
# initContainers run before the gateway. They can mount the volume named models.
initContainers: []
# extraObjects are more resources, each as a map or as text. They are rendered as templates.
extraObjects: []
# annotations are those of the Deployment or StatefulSet.
annotations: {}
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
# topologySpreadConstraints are those of each pod. One without a labelSelector gets that of the release.
topologySpreadConstraints: []
# priorityClassName is that of each pod.
priorityClassName: ""
# runtimeClassName is needed by some clusters for a GPU.
runtimeClassName: ""
# fullnameOverride replaces the name of every resource.
fullnameOverride: ""

serviceAccount:
  # serviceAccount.create makes one. Its token is never mounted.
  create: true
  # serviceAccount.name is by default that of the other resources.
  name: ""
  # serviceAccount.annotations are added to it.
  annotations: {}

service:
  # service.type is ClusterIP, NodePort or LoadBalancer.
  type: "ClusterIP"
  # service.port is the one that clients use.
  port: 8000
  # service.annotations are added to it.
  annotations: {}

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

httpRoute:
  # httpRoute.enabled adds an HTTPRoute of the Gateway API, with no time limit for a request. Set apiKeys first.
  enabled: false
  # httpRoute.parentRefs name its Gateways.
  parentRefs: []
  # httpRoute.hostnames are the public names.
  hostnames: []
  # httpRoute.annotations are added to it.
  annotations: {}

networkPolicy:
  # networkPolicy.enabled adds one.
  enabled: false
  # networkPolicy.from lists the peers that may connect, Prometheus too. If it is empty, the namespace's own pods may.
  from: []
  # networkPolicy.egress lists rules for what the pods may reach besides DNS. If it is empty, they may reach anything.
  egress: []

autoscaling:
  # autoscaling.enabled adds a HorizontalPodAutoscaler.
  enabled: false
  # autoscaling.minReplicas is its floor.
  minReplicas: 1
  # autoscaling.maxReplicas is its ceiling.
  maxReplicas: 4
  # autoscaling.cpuPercent of the request is its target. With model.name, that holds only if you set a CPU request that
  # suits the model. Otherwise the target is one open request for each slot, which needs an adapter for custom metrics.
  cpuPercent: 70
  # autoscaling.metrics replace that target.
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
  # serviceMonitor.apiKey is another key of the apiKeys Secret, which holds the one API key that Prometheus sends.
  # Without it, the chart makes a random key that opens only /metrics.
  apiKey: ""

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
