# docs/kubernetes.md explains these, and values.schema.json lists every field.

image:
  repository: taskyard
  tag: "" # The chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

demo: false

# Settings for every service. Pods get 15 s more than the drain to stop.
env:
  TASKYARD_DRAIN_SECONDS: 25

# Each gets an account and an API key. With no policy, `local` is the only operator.
callers: [local]

# The policy, as a mapping, or as text from --set-file. Scopers reload it without a restart.
policy:

# An OTLP/HTTP address for spans, such as http://jaeger.tracing.svc:4318
collector: ""
# Jaeger's address in a browser, for the link in each Result.
jaegerUrl: ""

secrets:
  # A Secret with the files of `taskyard init`. Required wherever the chart is rendered without the cluster, as in GitOps.
  existing: ""
  # `creds` if that Secret holds NATS .creds files.
  extension: json
  # Raise it to rotate the token key that the chart made.
  tokenKeyVersion: 1

planner:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 384Mi}
    limits: {memory: 1536Mi}
router:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 512Mi}
scoper:
  replicas: 2
  resources:
    requests: {cpu: 150m, memory: 80Mi}
    limits: {memory: 256Mi}
auditor:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 512Mi}

gateway:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 768Mi}
  # Its address for clients. The default is the Ingress's, or else the Service's.
  publicUrl: ""
  # A Secret with the api-keys.json of `taskyard api-key`, in place of the keys that the chart issues.
  apiKeysSecret: ""
  oidc:
    issuer: ""
    audience: ""
    claim: sub
    # What an MCP host is to ask the issuer for.
    scopes: []
    # A Secret with client-id and client-secret, to introspect opaque tokens.
    clientSecret: ""
  # The networks or host names of the proxies before it, such as the ingress controller's pods. Without them, all
  # clients have the proxy's address. Whoever sends from one of them can claim any address.
  trustedProxies: []
  # There is an Ingress once it has a host.
  ingress:
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}

audit:
  # A Secret whose key `url` is a PostgreSQL URL. Without one, the audit is SQLite, and there is one auditor.
  databaseSecret: ""
  existingClaim: ""
  size: 10Gi
  storageClass: ""

# The key is the agent's own name.
agents:
  finance-agent: {enabled: true, autoscaling: {backlog: 16}}
  websearch-agent: {enabled: true, autoscaling: {backlog: 16}}
  utility-agent: {enabled: true, autoscaling: {backlog: 32}}
  # These three take their settings from `env`, `secrets` and `volumes`. They are slow to start, so each keeps a replica.
  model-agent:
    enabled: false
    autoscaling: {minReplicas: 1, backlog: 32}
    resources:
      requests: {memory: 256Mi}
      limits: {memory: 768Mi} # Left so, with the local model these become 1Gi and 1536Mi.
  knowledge-agent:
    enabled: false
    autoscaling: {minReplicas: 1}
    resources: # The processes that read its documents and tables count too.
      requests: {memory: 256Mi}
      limits: {memory: 2Gi}
  bridge-agent:
    enabled: false
    autoscaling: {minReplicas: 1}
    resources: # Its stdio servers count too.
      requests: {memory: 256Mi}
      limits: {memory: 1Gi}

# What an agent's entry leaves out.
agentDefaults:
  replicas: 1
  # Its longest `timeout` of a tool that is not idempotent. A pod that is stopping gets that long to end such a step.
  longestToolSeconds: 900
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 512Mi}

# KEDA 2.20 or later for agents, and CPU for the planner, router, scoper and gateway. A service's own `autoscaling` beats this.
autoscaling:
  enabled: false
  minReplicas: 0 # Of an agent. The others never go below their `replicas`
  maxReplicas: 10
  backlog: 8 # Steps queued or running, for each replica
  cooldownSeconds: 300
  cpuPercent: 70

nats:
  # An existing NATS, in place of the chart's own. Separate several servers with commas.
  url: ""
  # Its host:port for KEDA, and the account that holds the streams.
  monitoringEndpoint: ""
  account: TASKYARD
  # A Secret with ca.crt, and for the chart's own NATS, tls.crt and tls.key.
  tlsSecret: ""
  # Nodes. Each stream has as many copies, up to three, also on an existing NATS.
  replicas: 3
  image: nats:2.15.1-alpine # 2.14 or later
  size: 10Gi
  # The most that a node stores. The default is 80% of `size`. Set it after you grow the volumes.
  storeLimit: ""
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}

# A pod for `kubectl exec`, with the planner's credentials, those of the first caller, and the audit.
admin:
  enabled: false
  # For a restore: only NATS and that pod run.
  stopServices: false
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 1Gi}

networkPolicy:
  enabled: true
  # Peers that may come in, beside the mesh's own pods.
  from:
    callers:
      - podSelector: {}
    gateway:
      - podSelector: {}
    ingress: # To the gateway, if it has an Ingress
      - namespaceSelector: {}
    keda:
      - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}
    prometheus:
      - namespaceSelector: {}
  # Egress rules. An empty `nats` or `collector` follows from its URL.
  to:
    dns:
      - to:
          - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    nats: []
    collector: []
    database:
      - ports: [{port: 5432}]

monitoring:
  podMonitor: false
  prometheusRule: false
  dashboard: false
  # What your Prometheus selects those by.
  labels: {}
