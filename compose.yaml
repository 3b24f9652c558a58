# A secure mesh on one machine: docker compose up --build. See docs/compose.md.
# Files under deploy/ must be readable by everyone, since the containers run as other users.
# Images are pinned by their full version, and not by digest.
name: taskyard

x-restricted: &restricted
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  read_only: true
  tmpfs: [/tmp]
  logging: {driver: local}

x-taskyard: &taskyard
  <<: *restricted
  image: taskyard:local
  pull_policy: never # `init` builds it.
  init: true

x-login: &login
  NATS_URL: nats://nats:4222
  NATS_CREDS: /data/credentials.json

# A name with no value is passed on from the shell or from .env, if it is set there.
x-settings: &settings
  <<: *login
  DEMO_MODE: ${DEMO_MODE:-1}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  TASKYARD_JAEGER_URL: http://127.0.0.1:${JAEGER_PORT:-16686}
  TASKYARD_MONITOR_ADDRESS: 0.0.0.0:9464
  OTEL_PROPAGATORS:
  OTEL_RESOURCE_ATTRIBUTES:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:
  TASKYARD_APPROVAL_SECONDS:
  TASKYARD_UNDO_SECONDS:
  TASKYARD_CLAIM_SECONDS:
  TASKYARD_CONTACT:
  TASKYARD_CONTEXT_TOOLS:
  TASKYARD_COOL_SECONDS:
  TASKYARD_DRAIN_SECONDS:
  TASKYARD_FORWARD_BAGGAGE:
  TASKYARD_LEASE_SECONDS:
  TASKYARD_LOG_FORMAT: ${TASKYARD_LOG_FORMAT:-json}
  TASKYARD_LOG_LEVEL:
  TASKYARD_MAX_CRASHES:
  TASKYARD_MAX_HELD_TASKS:
  TASKYARD_MAX_INPUTS_BYTES:
  TASKYARD_MAX_JSON_DEPTH:
  TASKYARD_MAX_MODEL_ROUNDS:
  TASKYARD_MAX_OUTPUTS_BYTES:
  TASKYARD_MAX_QUEUED_TASKS:
  TASKYARD_MAX_SENT_STEPS:
  TASKYARD_MAX_STEPS:
  TASKYARD_MAX_ITEMS:
  TASKYARD_MAX_SUBTASK_DEPTH:
  TASKYARD_MAX_TASK_BYTES:
  TASKYARD_MAX_TEXT_CHARS:
  TASKYARD_MAX_VALUE_BYTES:
  TASKYARD_MODEL_WAIT_SECONDS:
  TASKYARD_PROVIDER_CACHE_SECONDS:
  TASKYARD_REMOVED_CALLERS:
  TASKYARD_RETENTION_SECONDS:
  TASKYARD_AUDIT_RETENTION_DAYS:
  TASKYARD_RETRY_WAIT_SECONDS:
  TASKYARD_TRACE_CONTENT:
  TASKYARD_TRACE_LIVE_SECONDS:

x-service: &service
  <<: *taskyard
  environment: *settings
  depends_on:
    nats: &healthy {condition: service_healthy}
  networks:
    default: {aliases: [replicas]} # Prometheus finds every replica of every service under this name.
  healthcheck:
    test:
      - CMD
      - python
      - -Ic
      - import http.client as h; c = h.HTTPConnection("127.0.0.1:9464"); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
    interval: 15s
    timeout: 10s
    start_period: 2m
    start_interval: 2s
  restart: unless-stopped
  stop_grace_period: ${TASKYARD_DRAIN_SECONDS:-25}s15s # The drain, and 15 s more.

x-agent: &agent
  <<: *service
  # An agent also waits for a running step that is not idempotent, up to its tool's timeout.
  stop_grace_period: ${LONGEST_TOOL_SECONDS:-900}s${TASKYARD_DRAIN_SECONDS:-25}s15s

# `init` makes a folder in this volume for each service, and a container mounts that folder alone.
# It holds the service's credentials, and for the scoper, the auditor and NATS also their keys and data. Only `init` and
# `admin` mount the whole volume.
x-own: &own {type: volume, source: state, target: /data, read_only: true}

# Mounts a host's file or folder that .env names. If it names none, /dev/null is mounted, and the setting stays unset.
# The path is relative to this file. After you edit a mounted file, run `docker compose up --force-recreate NAME`.
x-named: &named {type: bind, read_only: true, bind: {create_host_path: false}}

x-caller: &caller
  <<: *taskyard
  profiles: [commands]
  environment: *login
  depends_on:
    planner: *healthy
    router: *healthy
    scoper: *healthy
    auditor: {condition: service_started} # Not healthy: on SQLite, a second auditor never becomes so.
    finance-agent: *healthy
    websearch-agent: *healthy
    utility-agent: *healthy
    model-agent: &if-it-is-on {condition: service_healthy, required: false}
    knowledge-agent: *if-it-is-on
    bridge-agent: *if-it-is-on
    gateway: {condition: service_started}

services:
  # At each start it makes the keys and credentials that are missing, and keeps the rest. The first start also issues an
  # API key for the operator `local`, as local.api-key. That key is never issued again.
  init:
    <<: *taskyard
    build: {context: ., dockerfile: deploy/Dockerfile}
    entrypoint: [sh, /compose/init.sh]
    command: [init, --split]
    network_mode: none
    volumes: ["state:/data", "./deploy/compose/init.sh:/compose/init.sh:ro"]

  nats:
    <<: *restricted
    image: nats:2.15.1-alpine
    user: "10001:10001"
    init: true
    entrypoint: [sh, /compose/nats.sh]
    command: [--config, /compose/nats.conf]
    environment:
      NATS_STORE_BYTES: # The most that it stores. The default is what it holds, plus three quarters of the free space.
    depends_on:
      init: {condition: service_completed_successfully}
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes:
      - {<<: *own, read_only: false, volume: {subpath: own/nats, nocopy: true}}
      - ./deploy/compose/nats.sh:/compose/nats.sh:ro
      - ./deploy/compose/nats.conf:/compose/nats.conf:ro
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 15s
      start_period: 5m
      start_interval: 1s
    restart: unless-stopped

  planner:
    <<: *service
    command: [serve, planner]
    volumes: [{<<: *own, volume: {subpath: own/planner, nocopy: true}}]

  router:
    <<: *service
    command: [serve, router]
    volumes: [{<<: *own, volume: {subpath: own/router, nocopy: true}}]

  scoper:
    <<: *service
    command: [serve, scoper]
    environment:
      <<: *settings
      TASKYARD_POLICY: /policy/policy.yaml
    volumes:
      - {<<: *own, read_only: false, volume: {subpath: own/scoper, nocopy: true}}
      - ./deploy/compose/policy:/policy:ro # The folder, since an editor replaces the file that it saves.

  # On SQLite, a second replica exits after 10 s, and Compose keeps starting it until you scale back to one.
  auditor:
    <<: *service
    command: [serve, auditor]
    environment:
      <<: *settings
      TASKYARD_AUDIT_DATABASE:
    depends_on: &nats-and-postgres
      nats: *healthy
      postgres: *if-it-is-on
    volumes:
      - {<<: *own, read_only: false, volume: {subpath: own/auditor, nocopy: true}}
      - postgres-socket:/run/postgresql

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *settings
      TASKYARD_HTTP_ADDRESS: 0.0.0.0:8080
      TASKYARD_PUBLIC_URL: ${TASKYARD_PUBLIC_URL:-http://127.0.0.1:${GATEWAY_PORT:-8080}}
      TASKYARD_ALLOWED_HOSTS:
      TASKYARD_HTTP_RATE:
      TASKYARD_HTTP_WRONG_KEY_RATE:
      TASKYARD_MAX_BODY_BYTES:
      TASKYARD_OIDC_AUDIENCE:
      TASKYARD_OIDC_CLAIM:
      TASKYARD_OIDC_CLIENT_ID:
      TASKYARD_OIDC_CLIENT_SECRET:
      TASKYARD_OIDC_CONSOLE_CLIENT_ID:
      TASKYARD_OIDC_CONSOLE_CLIENT_SECRET:
      TASKYARD_OIDC_ISSUER:
      TASKYARD_OIDC_SCOPES:
      TASKYARD_ORKA:
      # A proxy of yours on the host has the network's gateway address, such as 172.18.0.1. This service logs it.
      TASKYARD_TRUSTED_PROXIES: proxy,${TASKYARD_TRUSTED_PROXIES:-}
    ports: ["127.0.0.1::8080"] # A free port for each replica. `proxy` has the fixed one.
    volumes: [{<<: *own, volume: {subpath: own/gateway, nocopy: true}}]

  # It shares requests among the gateway's replicas. For one replica's port: docker compose port --index 2 gateway 8080
  proxy:
    <<: *restricted
    image: nginx:1.30.6-alpine
    user: "10001:10001"
    entrypoint: [nginx, -e, stderr, -c, /compose/proxy.conf]
    depends_on:
      gateway: *healthy
    ports: ["127.0.0.1:${GATEWAY_PORT:-8080}:8080"]
    volumes: ["./deploy/compose/proxy.conf:/compose/proxy.conf:ro"]
    restart: unless-stopped

  finance-agent:
    <<: *agent
    command: [serve, finance-agent]
    environment:
      <<: *settings
      TASKYARD_FINNHUB_API_KEY: ${TASKYARD_FINNHUB_API_KEY:-${FINNHUB_API_KEY:-}}
      TASKYARD_FINNHUB_RATE_LIMIT:
    volumes: [{<<: *own, volume: {subpath: own/agent-finance-agent, nocopy: true}}]

  websearch-agent:
    <<: *agent
    command: [serve, websearch-agent]
    environment:
      <<: *settings
      TASKYARD_BRAVE_API_KEY: ${TASKYARD_BRAVE_API_KEY:-${BRAVE_API_KEY:-${BRAVE_SEARCH_API_KEY:-}}}
      TASKYARD_BRAVE_RATE_LIMIT:
      TASKYARD_GITHUB_TOKEN:
      TASKYARD_SEARXNG_URL:
      TASKYARD_TAVILY_API_KEY: ${TASKYARD_TAVILY_API_KEY:-${TAVILY_API_KEY:-}}
      TASKYARD_TAVILY_RATE_LIMIT:
    volumes: [{<<: *own, volume: {subpath: own/agent-websearch-agent, nocopy: true}}]

  # It has no secret, so an agent of your own can extend it, as examples/compose/override.yaml does.
  utility-agent:
    <<: *agent
    command: [serve, utility-agent]
    volumes: [{<<: *own, volume: {subpath: own/agent-utility-agent, nocopy: true}}]

  # A model or an MCP server on the host is at host.docker.internal, and on Linux it must listen on more than loopback.
  # Give any other variable or file in compose.override.yaml. For Azure's federated identity, those are AZURE_TENANT_ID,
  # AZURE_CLIENT_ID, AZURE_FEDERATED_TOKEN_FILE and a volume with that file.
  model-agent:
    <<: *agent
    profiles: [model]
    command: [serve, model-agent]
    environment:
      <<: *settings
      HF_ENDPOINT:
      TASKYARD_CACHE: /cache # The local model is downloaded there, once.
      TASKYARD_DOMAIN_CONTEXT:
      TASKYARD_MODEL:
      TASKYARD_MODEL_ANSWER:
      TASKYARD_MODEL_API_KEY:
      TASKYARD_MODEL_API_VERSION:
      TASKYARD_MODEL_BASE_URL:
      TASKYARD_MODEL_FILL:
      TASKYARD_MODEL_MAX_TOKENS:
      TASKYARD_MODEL_PLAN:
      TASKYARD_MODEL_PRICES:
      TASKYARD_MODEL_REVIEW:
      TASKYARD_MODEL_THREADS:
      TASKYARD_SKILLS: ${TASKYARD_SKILLS:+/skills}
      TASKYARD_SYSTEM_PROMPT: ${TASKYARD_SYSTEM_PROMPT:+/prompt/system.md}
      ANTHROPIC_API_KEY:
      AZURE_OPENAI_API_KEY:
      AZURE_OPENAI_ENDPOINT:
      DEEPSEEK_API_KEY:
      GEMINI_API_KEY:
      GOOGLE_API_KEY:
      GOOGLE_CLOUD_LOCATION:
      GOOGLE_CLOUD_PROJECT:
      GROQ_API_KEY:
      OLLAMA_BASE_URL:
      OPENAI_API_KEY:
      OPENAI_API_VERSION:
      OPENROUTER_API_KEY:
    extra_hosts: &the-host ["host.docker.internal:host-gateway"]
    volumes:
      - {<<: *own, volume: {subpath: own/agent-model-agent, nocopy: true}}
      - {type: volume, source: models, target: /cache}
      - {<<: *named, source: "${TASKYARD_SKILLS:-/dev/null}", target: /skills}
      - {<<: *named, source: "${TASKYARD_SYSTEM_PROMPT:-/dev/null}", target: /prompt/system.md}

  # Without TASKYARD_KNOWLEDGE, it offers only memory.
  knowledge-agent:
    <<: *agent
    profiles: [knowledge]
    command: [serve, knowledge-agent]
    environment:
      <<: *settings
      TASKYARD_KNOWLEDGE: ${TASKYARD_KNOWLEDGE:+/knowledge}
    volumes:
      - {<<: *own, volume: {subpath: own/agent-knowledge-agent, nocopy: true}}
      - {<<: *named, source: "${TASKYARD_KNOWLEDGE:-/dev/null}", target: /knowledge}

  # In compose.override.yaml, pass on each variable and mount each file that its MCP file names.
  bridge-agent:
    <<: *agent
    profiles: [bridge]
    command: [serve, bridge-agent]
    environment:
      <<: *settings
      TASKYARD_MCP_CONFIG: ${TASKYARD_MCP_CONFIG:+/bridge/mcp.json}
    extra_hosts: *the-host
    volumes:
      - {<<: *own, volume: {subpath: own/agent-bridge-agent, nocopy: true}}
      - {<<: *named, source: "${TASKYARD_MCP_CONFIG:-/dev/null}", target: /bridge/mcp.json}

  # For `docker compose run --rm NAME`. `up` does not start these.
  # Arguments after NAME replace the `command`. `demo` and `eval` speak as the caller `local`. Without --no-deps, they first
  # bring the services in line with this file and .env, which undoes a --scale or a variable that only `up` was given.

  demo:
    <<: *caller
    entrypoint: [taskyard, run]
    command: ["What is the stock price of AAPL?"]
    volumes: [&local {<<: *own, volume: {subpath: own/caller-local, nocopy: true}}]

  eval:
    <<: *caller
    entrypoint: [taskyard, eval]
    command: [evals/tasks.jsonl]
    working_dir: /project
    volumes: [*local, "./evals:/project/evals:ro"]

  # `restore -` keeps the backup in /tmp, which is this container's memory.
  admin:
    <<: *taskyard
    profiles: [commands]
    entrypoint: [sh, /compose/admin.sh]
    command: [status]
    environment:
      <<: *login
      NATS_CREDS: /data/credentials
      TASKYARD_AUDIT_DATABASE:
      TASKYARD_POLICY: /policy/policy.yaml
    depends_on: *nats-and-postgres
    volumes:
      - state:/data
      - postgres-socket:/run/postgresql
      - ./deploy/compose/admin.sh:/compose/admin.sh:ro
      - ./deploy/compose/policy:/policy:ro

  jaeger:
    <<: *restricted
    image: jaegertracing/jaeger:2.21.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports: ["127.0.0.1:${JAEGER_PORT:-16686}:16686"]
    mem_limit: 1g # It keeps traces in memory, and starts again empty once they fill this.
    restart: unless-stopped

  prometheus:
    <<: *restricted
    image: prom/prometheus:v3.13.3
    command: [--config.file=/compose/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - prometheus:/prometheus
      - ./deploy/compose/prometheus.yaml:/compose/prometheus.yaml:ro
      - ./deploy/helm/taskyard/files/alerts.yaml:/compose/alerts.yaml:ro
    restart: unless-stopped

  # It has no network, and so needs no password: only the containers that mount its socket can reach it.
  # To move an audit here from SQLite, back up, delete the volumes, set the profile and restore.
  postgres:
    profiles: [postgres]
    image: postgres:17.11-alpine
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
    network_mode: none
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-socket:/var/run/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres] # While it sets itself up, only the socket answers.
      interval: 15s
      start_period: 2m
      start_interval: 1s
    logging: {driver: local}
    restart: unless-stopped

  searxng:
    profiles: [searxng]
    image: searxng/searxng:2026.11.21-c6ee3e9fd
    environment:
      FORCE_OWNERSHIP: "false"
    volumes: ["./deploy/compose/searxng.yaml:/etc/searxng/settings.yml:ro"]
    logging: {driver: local}
    restart: unless-stopped

  grafana:
    <<: *restricted
    profiles: [grafana]
    image: grafana/grafana:12.4.15
    environment:
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/taskyard.json
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/compose/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/taskyard.yaml:ro
      - ./deploy/compose/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/taskyard.yaml:ro
      - ./deploy/helm/taskyard/files/dashboard.json:/dashboards/taskyard.json:ro
    restart: unless-stopped

volumes:
  state:
  models:
  prometheus:
  postgres:
  postgres-socket:
  grafana:
