{{/* Every agent that has an account, with its defaults filled in, as JSON. */}}
{{- define "taskyard.agents" -}}
{{- $found := dict -}}
{{- range $name, $own := .Values.agents -}}
  {{- $agent := mergeOverwrite (dict "enabled" true) (deepCopy $.Values.agentDefaults) (deepCopy $own) -}}
  {{- if eq $name "model-agent" -}}
    {{- $env := merge (deepCopy ($agent.env | default dict)) $.Values.env -}}
    {{- $isLocal := regexMatch "(?i)^local(:|$)" (toString ($env.TASKYARD_MODEL_FILL | default $env.TASKYARD_MODEL)) -}}
    {{- /* The local model does not fit in the memory that values.yaml gives. A limit of the operator's own is kept. */ -}}
    {{- if and $isLocal (eq (dig "resources" "limits" "memory" "" $agent | toString) "768Mi") -}}
      {{- $_ := mergeOverwrite $agent.resources (dict "requests" (dict "memory" "1Gi") "limits" (dict "memory" "1536Mi")) -}}
    {{- end -}}
  {{- end -}}
  {{- if $agent.enabled }}{{ $_ := set $found $name $agent }}{{ end -}}
{{- end -}}
{{- toJson $found -}}
{{- end }}

{{/* Everything that gets a Deployment, as JSON. Each has its `kind`, `identities` and `autoscaling` filled in. */}}
{{- define "taskyard.services" -}}
{{- $found := dict -}}
{{- if not .Values.admin.stopServices -}}
  {{- range $name := compact (list "planner" "router" "scoper" "auditor" (ternary "gateway" "" .Values.gateway.enabled)) -}}
    {{- $_ := set $found $name (merge (dict "kind" "mesh" "identities" (list $name)) (deepCopy (get $.Values $name))) -}}
  {{- end -}}
  {{- range $name, $agent := include "taskyard.agents" . | fromJson -}}
    {{- if not $agent.external -}}
      {{- $_ := set $found $name (merge (dict "kind" "agent" "identities" (list (print "agent-" $name))) $agent) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if or .Values.admin.enabled .Values.admin.stopServices -}}
  {{- $admin := dict "kind" "admin" "identities" (list "planner" (print "caller-" (first .Values.callers))) "replicas" 1 "probes" false -}}
  {{- /* As process 1, a bare sleep would ignore SIGTERM. */ -}}
  {{- $_ := set $admin "command" (list "sh" "-c" "trap exit TERM; sleep infinity & wait") -}}
  {{- $_ := set $found "admin" (mergeOverwrite (deepCopy .Values.admin) $admin) -}}
{{- end -}}
{{- $objects := dict "nats" "nats" "admin" "admin" "gateway" "gateway" -}}
{{- range $name, $service := $found -}}
  {{- $object := lower $name | replace "_" "-" -}}
  {{- if ne (get $objects $object | default $name) $name -}}
    {{- fail (printf "%s and %s would have one name in Kubernetes. Rename the agent." $name (get $objects $object)) -}}
  {{- end -}}
  {{- $_ := set $objects $object $name -}}
  {{- $scaling := mergeOverwrite (deepCopy $.Values.autoscaling) ($service.autoscaling | default dict) -}}
  {{- if has $name (list "auditor" "admin") }}{{ $_ := set $scaling "enabled" false }}{{ end -}}
  {{- if ne $service.kind "agent" }}{{ $_ := set $scaling "minReplicas" (max $service.replicas (dig "autoscaling" "minReplicas" 1 $service)) }}{{ end -}}
  {{- if and $scaling.enabled (gt (int $scaling.minReplicas) (int $scaling.maxReplicas)) -}}
    {{- fail (printf "%s has at least %v replicas, which is more than its autoscaling.maxReplicas." $name $scaling.minReplicas) -}}
  {{- end -}}
  {{- $_ := set $service "autoscaling" $scaling -}}
{{- end -}}
{{- if and (gt (int .Values.auditor.replicas) 1) (not .Values.audit.databaseSecret) -}}
  {{- fail "A SQLite audit has one writer. For a second auditor, set audit.databaseSecret to a Secret with a PostgreSQL `url`." -}}
{{- end -}}
{{- toJson $found -}}
{{- end }}

{{/* The variables of (list $ NAME SERVICE), as JSON. Its own `env` beats the mesh's, which beats the chart's. */}}
{{- define "taskyard.env" -}}
{{- $name := index . 1 }}{{ $service := last . }}{{ $root := first . }}{{ $values := $root.Values -}}
{{- $env := dict
  "NATS_URL" (include "taskyard.natsUrl" $root)
  "NATS_CREDS" (printf "/etc/taskyard/credentials/%s.%s" (first $service.identities) $values.secrets.extension)
  "TASKYARD_STREAM_REPLICAS" (min 3 $values.nats.replicas)
  "TASKYARD_MONITOR_ADDRESS" "0.0.0.0:9464"
  "DEMO_MODE" (ternary "1" "0" $values.demo)
-}}
{{- if $values.nats.tlsSecret }}{{ $_ := set $env "NATS_CA" "/etc/taskyard/tls/ca.crt" }}{{ end -}}
{{- with $values.collector }}{{ $_ := set $env "OTEL_EXPORTER_OTLP_ENDPOINT" . }}{{ end -}}
{{- if and $values.jaegerUrl (has $name (list "planner" "admin")) }}{{ $_ := set $env "TASKYARD_JAEGER_URL" $values.jaegerUrl }}{{ end -}}
{{- if and $values.policy (eq $name "scoper") }}{{ $_ := set $env "TASKYARD_POLICY" "/etc/taskyard/files/policy.yaml" }}{{ end -}}
{{- if and $values.audit.databaseSecret (has $name (list "auditor" "admin")) -}}
  {{- $_ := set $env "TASKYARD_AUDIT_DATABASE" (dict "valueFrom" (dict "secretKeyRef" (dict "name" $values.audit.databaseSecret "key" "url"))) -}}
{{- end -}}
{{- if eq $name "planner" -}}
  {{- $removed := list -}}
  {{- range keys ($root.issued | default dict) | sortAlpha -}}
    {{- if regexMatch "^caller-.+\\.removed$" . }}{{ $removed = append $removed (trimPrefix "caller-" . | trimSuffix ".removed") }}{{ end -}}
  {{- end -}}
  {{- with $removed }}{{ $_ := set $env "TASKYARD_REMOVED_CALLERS" (join "," .) }}{{ end -}}
{{- end -}}
{{- if eq $name "gateway" -}}
  {{- $_ := set $env "TASKYARD_HTTP_ADDRESS" "0.0.0.0:8080" -}}
  {{- $_ := set $env "TASKYARD_PUBLIC_URL" (include "taskyard.gatewayUrl" $root) -}}
  {{- /* With this set, a gateway that has no keys admits nobody. */ -}}
  {{- $_ := set $env "TASKYARD_API_KEYS" "/etc/taskyard/api-keys/api-keys.json" -}}
  {{- with $service.trustedProxies }}{{ $_ := set $env "TASKYARD_TRUSTED_PROXIES" (join "," .) }}{{ end -}}
  {{- with $service.oidc.scopes }}{{ $_ := set $env "TASKYARD_OIDC_SCOPES" (join " " .) }}{{ end -}}
  {{- with $service.oidc.issuer -}}
    {{- $_ := set $env "TASKYARD_OIDC_ISSUER" . -}}
    {{- $_ := set $env "TASKYARD_OIDC_AUDIENCE" (required "gateway.oidc.issuer needs gateway.oidc.audience." $service.oidc.audience) -}}
    {{- $_ := set $env "TASKYARD_OIDC_CLAIM" $service.oidc.claim -}}
  {{- end -}}
  {{- with $service.oidc.consoleClientId -}}
    {{- $_ := required "gateway.oidc.consoleClientId needs gateway.oidc.issuer." $service.oidc.issuer -}}
    {{- $_ := set $env "TASKYARD_OIDC_CONSOLE_CLIENT_ID" . -}}
  {{- end -}}
  {{- with $service.oidc.consoleClientSecret -}}
    {{- $_ := required "gateway.oidc.consoleClientSecret needs gateway.oidc.consoleClientId." $service.oidc.consoleClientId -}}
    {{- $_ := set $env "TASKYARD_OIDC_CONSOLE_CLIENT_SECRET" (dict "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "client-secret"))) -}}
  {{- end -}}
  {{- with $secret := $service.oidc.clientSecret -}}
    {{- range $variable, $key := dict "TASKYARD_OIDC_CLIENT_ID" "client-id" "TASKYARD_OIDC_CLIENT_SECRET" "client-secret" -}}
      {{- $_ := set $env $variable (dict "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" $key))) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if eq $name "admin" -}}
  {{- $_ := set $env "NATS_CREDS" "/etc/taskyard/credentials" -}}
  {{- $_ := set $env "TASKYARD_CALLER" (first $values.callers) -}}
  {{- $_ := unset $env "TASKYARD_MONITOR_ADDRESS" -}}
{{- end -}}
{{- range list $values.env $service.env -}}
  {{- range $variable, $value := . }}{{ $_ := set $env $variable $value }}{{ end -}}
{{- end -}}
{{- toJson $env -}}
{{- end }}

{{/* What every pod has, for (list $ NAME SERVICE). */}}
{{- define "taskyard.pod" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
{{- /* Kubernetes would turn the Services' names into TASKYARD_* variables. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "taskyard.selector" (initial $) | nindent 8 }}
  {{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with pick (last .) "nodeSelector" "tolerations" "priorityClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "taskyard.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "taskyard.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "taskyard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "taskyard.selector" . | nindent 6 }}
{{- end }}
