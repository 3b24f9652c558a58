# docs/kubernetes.md says how to install the chart. values.schema.json lists every field, and refuses any other.
# Objects are named RELEASE-taskyard-SERVICE, or RELEASE-SERVICE if the release's name holds `taskyard`. A prefix of
# over 23 characters is shortened.

image:
  repository: taskyard
  tag: "" # The chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Sample data in place of the providers.
demo: false

# Settings for every service. Pods get 15 s more than the drain to stop.
env:
  TASKYARD_DRAIN_SECONDS: 25

# Each gets an account, as caller-NAME.json in the Secret of credentials, and an API key, as NAME.key in the gateway's.
# Keep `local` here, or name another operator in the policy. A caller who logs in with an OIDC token or with a key of
# your own need not be listed. A name that leaves this list or `agents` is not issued again, so listing it again fails.
callers: [local]

# The policy, as a mapping, or as text from --set-file. Scopers reload it without a restart.
# Keep each version in source control: the audit has only its digest, and the scopers' copies end with their pods.
policy:

# An OTLP/HTTP address for spans, such as http://jaeger.tracing.svc:4318
collector: ""
# Jaeger's address in a browser, for the link in each Result.
jaegerUrl: ""

secrets:
  # A Secret with the files of `taskyard init`. Required wherever the chart is rendered without the cluster, as in GitOps.
  # To rotate its token key, run `taskyard keys rotate` on the folder that it came from, and update the Secret.
  existing: ""
  # `creds` if that Secret holds NATS .creds files.
  extension: json
  # Raise it to rotate the token key that the chart made.
  tokenKeyVersion: 1

# Memory requests cover the measured use of an idle service, and of a planner that holds 10,000 tasks. The planner's
# limit has room for TASKYARD_MAX_HELD_TASKS. There are no CPU limits, since a service uses about one core at most.
# A disruption budget lets one pod of each service go at a time. Change sizes here: after a `kubectl scale`, or when you
# turn autoscaling off, Helm 4 may need --force-conflicts.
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
  replicas: 1 # A second is for failover, and needs audit.databaseSecret.
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 512Mi}

gateway:
  enabled: true # Its NATS account exists either way.
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 768Mi}
  # Its address for clients. The default is the Ingress's, or else the Service's.
  publicUrl: ""
  # A Secret with the api-keys.json of `taskyard api-key`, in place of the keys that the chart issues.
  # With secrets.existing the default is that Secret, and no key works until it holds the file. A change needs no restart.
  apiKeysSecret: ""
  # Bearer tokens, which work beside the keys.
  oidc:
    issuer: ""
    audience: ""
    claim: sub
    # What the console and MCP hosts are to ask the issuer for.
    scopes: []
    # A Secret with client-id and client-secret, to introspect opaque tokens.
    clientSecret: ""
    # The client as which the console signs people in. Its redirect URI is the public URL, with a slash at its end.
    consoleClientId: ""
    # A Secret with client-secret, if the issuer gave that client one.
    consoleClientSecret: ""
  # The networks or host names of the proxies before it, such as a headless Service of the ingress controller's pods.
  # Without them, all clients share the limits of the proxy's address. Whoever sends from one of them can claim any
  # address, so the pods' whole network would let any pod do that.
  trustedProxies: []
  # There is an Ingress once it has a host.
  ingress:
    host: ""
    className: ""
    tlsSecret: "" # Without it, the Ingress adds no encryption.
    annotations: {} # Use these to turn off your controller's buffering, and to lengthen its timeouts.

audit:
  # A Secret whose key `url` is a PostgreSQL URL. Without one, the audit is SQLite, and there is one auditor.
  # An upgrade stops that one before it starts the next, and events wait in the journal meanwhile.
  databaseSecret: ""
  # Name a volume on PostgreSQL too, with ReadWriteMany for several auditors. Otherwise audit.head ends with its pod, and
  # a database that is cut short while no auditor runs goes unnoticed.
  existingClaim: ""
  size: 10Gi
  storageClass: ""

# The key is the agent's own name, of up to 30 letters, digits, - and _. An entry may have these fields:
#
#   enabled                  If false, the agent does not run, but it keeps its name.
#   external                 If true, it gets only an account, and runs elsewhere.
#   image, command, args     What runs. The default is `taskyard serve NAME`. Any image runs as user 10001, and can
#                            write only to /tmp and /data.
#   source                   An agent that is one file needs no image: --set-file agents.NAME.source=agent.py
#   probes                   Set it to false for a program that serves no health checks on port 9464.
#   longestToolSeconds       See agentDefaults.
#
# The fields below also apply to the planner, router, scoper, gateway and, but for autoscaling, the auditor:
#
#   replicas, autoscaling, resources
#   env                      A value may be {valueFrom: ...}.
#   secrets                  Each key of these Secrets becomes a variable.
#   volumes, volumeMounts    Pods get no service account token. If one is needed as a file, as for the bridge's
#                            tokenFile, add a projected volume with a serviceAccountToken.
#   serviceAccountName, or serviceAccountAnnotations for the chart's own account
#   podLabels, podAnnotations, nodeSelector, tolerations, priorityClassName
#   egress                   Network policy rules. With them, an agent reaches only NATS, the collector and these.
agents:
  finance-agent: {enabled: true, autoscaling: {backlog: 16}}
  websearch-agent: {enabled: true, autoscaling: {backlog: 16}}
  utility-agent: {enabled: true, autoscaling: {backlog: 32}}
  # These three take their settings from `env`, `secrets` and `volumes`. They are slow to start, so each keeps a replica.
  # Give a setting that the planner reads too, such as TASKYARD_MODEL_WAIT_SECONDS, in the `env` at the top.
  model-agent:
    enabled: false
    # env: {TASKYARD_MODEL: "openai:gpt-5.4-mini", TASKYARD_SKILLS: /skills}
    # secrets: [model-key] # With the key TASKYARD_MODEL_API_KEY
    # volumes: [{name: skills, configMap: {name: skills}}] # After a change, run `kubectl rollout restart`.
    # volumeMounts: [{name: skills, mountPath: /skills, readOnly: true}]
    #
    # Each new pod downloads the local model into /tmp. To keep it, mount a volume and name it in TASKYARD_CACHE.
    # For a workload identity, leave out the key, and set serviceAccountAnnotations:
    # - On AKS, azure.workload.identity/client-id. Also set TASKYARD_MODEL_BASE_URL, and the pod label
    #   azure.workload.identity/use: "true".
    # - On GKE, iam.gke.io/gcp-service-account. Also set GOOGLE_CLOUD_PROJECT.
    autoscaling: {minReplicas: 1, backlog: 32}
    resources:
      requests: {memory: 256Mi}
      limits: {memory: 768Mi} # Left so, with the local model these become 1Gi and 1536Mi.
  knowledge-agent:
    enabled: false
    # Mount a volume, and name it in TASKYARD_KNOWLEDGE. On several nodes, it must be ReadOnlyMany or ReadWriteMany.
    autoscaling: {minReplicas: 1}
    resources: # The processes that read its documents and tables count too.
      requests: {memory: 256Mi}
      limits: {memory: 2Gi}
  bridge-agent:
    enabled: false
    # Mount its file, name it in TASKYARD_MCP_CONFIG, and give each ${NAME} in it through `secrets`. After a change, run
    # `kubectl rollout restart`. A server with a `command` needs an `image` that extends ours: see deploy/Dockerfile.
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
# KEDA reads the backlog from the planners and the queue from NATS, and takes the larger. While it cannot read them, an
# agent keeps its replicas, and at least one. A new agent keeps one replica for 15 minutes, to publish its tools.
# To wake an agent at zero without a task, so that it publishes a new version's tools, run this and then take it back:
#   kubectl annotate scaledobject NAME autoscaling.keda.sh/paused-replicas=1
autoscaling:
  enabled: false
  minReplicas: 0 # Of an agent. Use 1 if its tasks cannot wait for a pod. The others never go below their `replicas`
  maxReplicas: 10
  backlog: 8 # Steps queued or running, for each replica. Keep it at or below the agent's `concurrency`
  cooldownSeconds: 300 # How long an agent has no step before it goes to zero
  cpuPercent: 70 # Of a service's request

nats:
  # An existing NATS, in place of the chart's own. Separate several servers with commas.
  # It must be 2.14 or later, with `sync_interval: always` and a `max_file_store` below its disk. Either include
  # accounts.conf from the chart's Secret in its configuration, or put its users' files in secrets.existing, beside
  # token.key and audit.key.
  url: ""
  # Its host:port for KEDA, and the account that holds the streams.
  monitoringEndpoint: ""
  account: TASKYARD
  # A Secret with ca.crt, and for the chart's own NATS, tls.crt and tls.key.
  # The certificate is for the name of NATS's Service, such as taskyard-nats.NAMESPACE.svc. Restart NATS after a renewal.
  tlsSecret: ""
  # 1, 3 or 5 nodes, which spread over hosts and zones. The chart refuses to change between one node and a cluster.
  # Each stream has as many copies, up to three. That holds on an existing NATS too, which must have as many nodes.
  # A single node's liveness probe restarts it about a minute after a failed write. In a cluster a failed write cannot
  # be told from a slow one, so you must restart that node.
  replicas: 3
  image: nats:2.15.1-alpine # 2.14 or later
  # Kubernetes refuses a change of `size` or `storageClass`. To grow a volume, edit its claim.
  size: 10Gi
  # The most that a node stores. The default is 80% of `size`. Set it after you grow the volumes.
  storeLimit: ""
  storageClass: ""
  resources: # Its memory was measured only on a single node.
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

# The mesh's services may reach DNS, NATS and the collector. The auditor may also reach its database, and the gateway the
# OIDC issuer's port, unless gateway.egress replaces that rule. An agent may reach anything until it has `egress`.
networkPolicy:
  enabled: true
  # Peers that may come in, beside the mesh's own pods.
  from:
    callers: # To NATS
      - podSelector: {}
    gateway: # To its port 8080
      - podSelector: {}
    ingress: # To the gateway, if it has an Ingress. Narrow it to your controller's pods or your load balancer
      - namespaceSelector: {}
    keda: # To the planners and NATS's monitoring port, with autoscaling. On AKS, KEDA is in kube-system
      - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}
    prometheus: # To every pod's metrics
      - namespaceSelector: {}
  # Egress rules. An empty `nats` or `collector` follows from its URL.
  # A policy cannot name a host, so that rule allows the URL's port: at its address if it has one, in its namespace for
  # NAME or NAME.NAMESPACE.svc, and ANYWHERE for any other name. Give your own rule to narrow that, and also if the URL
  # has a Service's cluster IP, or a port that differs from its pods'.
  to:
    dns: # Change it for a node-local cache, or for OpenShift
      - to:
          - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    nats: []
    collector: []
    database:
      - ports: [{port: 5432}]

monitoring:
  podMonitor: false
  prometheusRule: false # With files/alerts.yaml
  dashboard: false # A ConfigMap for Grafana's sidecar
  # What your Prometheus selects those by.
  labels: {}
