# docs/kubernetes.md has an example, and says what the Secrets hold.

image:
  # Required: where you have pushed the image that the Dockerfile builds.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: a Secret with admin-key, ledger-password, zookeeper-password and node-password.
secret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the routers, the coordinators and the nodes.
  secret: ""
  # Go without, as under a service mesh that encrypts. One of the two is required.
  plainText: false

# A ConfigMap of PEM files, which appear in /etc/rankband/authorities.
authorities: ""

ledger:
  # Required: PostgreSQL URLs, without passwords.
  servers: []

zookeeper:
  # Required: each as HOST:PORT.
  hosts: []
  root: /rankband
  tls: false
  # A file in /etc/rankband/authorities. By default, the system's authorities.
  ca: ""

# One of url and claim is required.
archive:
  # As in s3://BUCKET/PREFIX?region=eu-west-1
  url: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless serviceAccount grants access.
  secret: ""
  # A ReadWriteMany PersistentVolumeClaim.
  claim: ""

serviceAccount: ""
# "::" in a cluster that has only IPv6.
listenHost: 0.0.0.0
# More variables for routers and coordinators, such as RANKBAND_INDEX__COPIES.
env:
  RANKBAND_LOG_FORMAT: json
# How long a pod may wait for the ledger, or migrate it, before it is started again.
startupSeconds: 3600
# How long a router takes calls after SIGTERM, while load balancers turn away.
drainSeconds: 10

routers:
  replicas: 2
  # One for each core that a pod has.
  workers: 1
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 1, memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# For the public side. They have no write or admin call, and do not get the admin key.
readOnlyRouters:
  replicas: 0
  workers: 1
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 1, memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

coordinators:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

nodes:
  image: valkey/valkey:9
  # In each zone, if there are zones. Run `rankband nodes remove` before you lower it.
  replicas: 3
  # Values of the label topology.kubernetes.io/zone. A band's copies go to different ones.
  zones: []
  maxMemory: 3gb
  # How long a new pod is given to be filled, before the next may be stopped.
  fillSeconds: 60
  resources:
    requests: {cpu: 500m, memory: 4Gi}
    limits: {memory: 4Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
