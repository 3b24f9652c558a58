{{/* An egress rule for (list URL DEFAULT_PORT). A policy cannot name a host, so an outside name is held to its port alone. */}}
{{- define "taskyard.reach" -}}
{{- $url := first . | trim | urlParse -}}
{{- $rule := dict "ports" (list (dict "port" (regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (last .) | int))) -}}
{{- $host := lower $url.hostname -}}
{{- if regexMatch "^[0-9]+(\\.[0-9]+){3}$|:" $host -}}
  {{- $_ := set $rule "to" (list (dict "ipBlock" (dict "cidr" (print $host (ternary "/128" "/32" (contains ":" $host)))))) -}}
{{- else if not (contains "." $host) -}}
  {{- $_ := set $rule "to" (list (dict "podSelector" dict)) -}}
{{- else -}}
  {{- with regexFind "\\.[a-z0-9-]+\\.svc(\\.|$)" $host -}}
    {{- $namespace := dict "kubernetes.io/metadata.name" (index (splitList "." .) 1) -}}
    {{- $_ := set $rule "to" (list (dict "namespaceSelector" (dict "matchLabels" $namespace))) -}}
  {{- end -}}
{{- end -}}
{{- toJson $rule -}}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $from := .Values.networkPolicy.from }}
{{- $to := .Values.networkPolicy.to }}
{{- $natsPods := list (dict "podSelector" (dict "matchLabels" (include "taskyard.selector" (list . "nats") | fromYaml))) }}
{{- $meshPods := list (dict "podSelector" (dict "matchLabels" (include "taskyard.selector" (list . "") | fromYaml))) }}
{{- $services := include "taskyard.services" . | fromJson }}

{{- $needed := concat list $to.dns $to.nats $to.collector }}
{{- if not .Values.nats.url }}
  {{- $needed = append $needed (dict "to" $natsPods "ports" (list (dict "port" 4222))) }}
{{- else if not $to.nats }}
  {{- range splitList "," .Values.nats.url }}{{ $needed = append $needed (include "taskyard.reach" (list . 4222) | fromJson) }}{{ end }}
{{- end }}
{{- with and (not $to.collector) .Values.collector }}
  {{- $needed = append $needed (include "taskyard.reach" (list . (ternary 443 80 (hasPrefix "https" .))) | fromJson) }}
{{- end }}

{{- $keda := false }}
{{- range $services }}{{ if and .autoscaling.enabled (eq .kind "agent") }}{{ $keda = true }}{{ end }}{{ end }}
{{- range $name, $service := $services }}
{{- /* An agent's providers could be anywhere, until its entry says where. */}}
{{- $egress := concat $needed (dig "egress" (ternary (list dict) list (eq $service.kind "agent")) $service) }}
{{- if and $.Values.audit.databaseSecret (has $name (list "auditor" "admin")) }}{{ $egress = concat $egress $to.database }}{{ end }}
{{- $ingress := list }}
{{- with $from.prometheus }}{{ $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 9464))) }}{{ end }}
{{- with and $keda (eq $name "planner") $from.keda }}{{ $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 9464))) }}{{ end }}
{{- if eq $name "gateway" }}
  {{- with concat $from.gateway (ternary list $from.ingress (empty $service.ingress.host)) }}
    {{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 8080))) }}
  {{- end }}
  {{- with and (not $service.egress) $service.oidc.issuer }}{{ $egress = append $egress (include "taskyard.reach" (list . 443) | fromJson) }}{{ end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "taskyard.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "taskyard.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with $ingress }}
  ingress: {{- toYaml . | nindent 4 }}
  {{- end }}
  egress: {{- uniq $egress | toYaml | nindent 4 }}
{{- end }}

{{- if not .Values.nats.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "taskyard.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "taskyard.selector" (list . "nats") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ concat $meshPods $from.callers | toJson }}
      ports: [{port: 4222}]
    - from: {{ toJson $natsPods }}
      ports: [{port: 6222}]
    {{- with and $keda $from.keda }}
    - from: {{ toJson . }}
      ports: [{port: 8222}]
    {{- end }}
  egress: {{- append $to.dns (dict "to" $natsPods "ports" (list (dict "port" 6222))) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
