replicas: 3

# `make image` builds it. Push it to a registry that the cluster can reach.
image:
  repository: icesync
  tag: ""                 # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# icesync.yaml. It goes in a ConfigMap, so it holds no secrets. A change rolls the pods.
# The chart sets `listen`, and the addresses of the trial etcd and Chroma where those are enabled.
config: {}
#  etcd: {endpoints: ["http://etcd.infra:2379"]}
#  catalog: {type: rest, uri: "https://catalog.example.com", warehouse: lake}
#  chroma: {url: "http://chroma.search:8000", token_env: CHROMA_TOKEN}

# Variables whose values come from existing Secrets.
secretEnv: {}
#  CHROMA_TOKEN: {name: chroma, key: token}
#  ICESYNC_CATALOG_URI: {name: catalog, key: uri}

# Existing Secrets to mount, each at /var/run/icesync/<name>/<key>, for the config's `*_file` settings.
secretFiles: []

# Holds the local models' files. Without a claim, each new pod downloads them again.
modelCache:
  existingClaim: ""       # ReadWriteMany, since the replicas are on several nodes
  sizeLimit: 2Gi          # without a claim

# A local model takes memory for each core that it may use, up to eight. With a hosted one, far less will do.
resources:
  requests: {cpu: 500m, memory: 1536Mi}
  limits: {memory: 4Gi}

# Replicas spread evenly over each of these. DoNotSchedule makes that a requirement.
# Add topology.kubernetes.io/zone only if all nodes have it: a node that lacks one key is left out of every spread.
spread:
  topologyKeys: [kubernetes.io/hostname]
  whenUnsatisfiable: ScheduleAnyway

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# icesync does not use the Kubernetes API. The account is for cloud identities, given as annotations.
serviceAccount:
  create: true
  name: ""
  annotations: {}

# For every pod of the chart. With `containerSecurityContext`, it meets the restricted pod security profile.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# Needs the Prometheus operator.
prometheusRule:
  enabled: false
  labels: {}
  maxCommitAgeSeconds: 900      # a collection is stale once a commit has waited this long
  selector: ""                  # PromQL matchers for all replicas that share an etcd prefix; default: this release
  runbookUrl: docs/runbook.md
  disabled: []                  # names of alerts to leave out

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# The release's own pods may always reach each other.
networkPolicy:
  enabled: false
  metricsFrom: []         # peers that may read metrics and the status page
  clientsFrom: []         # peers that may reach the trial etcd and Chroma
  egress: []              # rules beside the one for DNS; none leaves egress open

# For trials: one member, no TLS and no passwords.
etcd:
  enabled: false
  image: quay.io/coreos/etcd:v3.5.21
  storage: 4Gi            # "" keeps the data only as long as the pod
  storageClass: ""
  compactAfter: 1h
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

# For trials: one node, no TLS and no token.
chroma:
  enabled: false
  image: chromadb/chroma:1.5.9
  storage: 10Gi           # "" keeps the data only as long as the pod
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}
