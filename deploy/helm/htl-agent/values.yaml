# Built from deploy/docker/Dockerfile. The tag defaults to the chart's appVersion.
image:
  repository: htl-agent
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agents listen here, those on nodes on the node's own network.
port: 19847

# On each node, this folder holds the journals. They stay after `helm uninstall`.
stateRoot: /var/lib/htl-agent-kubernetes

# The chart makes a certificate and a password, and keeps them through upgrades. A tool that only
# renders it, such as Argo CD, cannot keep them: name a Secret with the same keys here.
existingSecret: ""

# Lets the agent see pods' sockets. The helper runs as root with CAP_SYS_ADMIN and CAP_SYS_PTRACE,
# and its pod has hostPID, which together come close to root on the node.
helper:
  enabled: true
  resources:
    requests: {cpu: 5m, memory: 48Mi}
    limits: {memory: 256Mi}

# The agent on each node.
node:
  config: {} # any keys of docs/configuration.md, such as {tcp: {exclude_ports: [22]}}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: ""

# The one agent that reads all the others.
fleet:
  config: {}
  # Read the nodes' records from Kafka, and not from their agents. For more than tens of nodes.
  throughKafka: false
  # A volume takes its journal and models along to another node. With `auto` it gets one if the
  # cluster has a default storage class. A tool that only renders the chart needs `true`.
  persistence:
    enabled: auto
    storageClassName: "" # the cluster's default
    size: 2Gi
  resources:
    requests: {cpu: 20m, memory: 160Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# The config's [[services]], such as {name: web, workload: shop/web, labels: {port: 8080}}.
services: []

# Trains the services' models. Its image is built with EXTRAS='[trainer]'.
watcher:
  enabled: false
  image:
    repository: "" # that of the agent
    tag: "" # the agent's, with -trainer
  resources:
    requests: {cpu: 50m, memory: 512Mi}
    limits: {memory: 4Gi}

# The config's [kafka], such as {brokers: ["kafka:9092"]}.
kafka: {}

# A Secret whose keys every agent finds as files in /etc/htl-agent-files, such as Kafka's password.
filesSecret: ""

# For the Prometheus Operator: a PodMonitor, and the alert rules as a PrometheusRule.
podMonitor:
  enabled: false
  rules: true
  interval: 15s
  labels: {} # those that your Prometheus selects by
