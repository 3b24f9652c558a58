{{/* At most 23 characters, so that KEDA's name for an agent's autoscaler fits in 63. */}}
{{- define "taskyard.prefix" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-taskyard") (contains "taskyard" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 23 -}}
{{ trunc 16 $name | trimSuffix "-" }}-{{ sha256sum .Release.Name | trunc 6 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{/* The next four take (list $ NAME). */}}
{{- define "taskyard.name" -}}
{{ include "taskyard.prefix" (first .) }}-{{ last . | lower | replace "_" "-" }}
{{- end }}

{{- define "taskyard.selector" -}}
app.kubernetes.io/name: taskyard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ quote . }}
{{- end }}
{{- end }}

{{- define "taskyard.labels" -}}
{{ include "taskyard.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "taskyard.metadata" -}}
name: {{ include "taskyard.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "taskyard.labels" . | nindent 2 }}
{{- end }}

{{- define "taskyard.natsUrl" -}}
{{- $scheme := ternary "nats" "tls" (empty .Values.nats.tlsSecret) -}}
{{ .Values.nats.url | default (printf "%s://%s.%s.svc:4222" $scheme (include "taskyard.name" (list . "nats")) .Release.Namespace) }}
{{- end }}

{{/* Each node is POD.HOST under this one. */}}
{{- define "taskyard.natsNodes" -}}
{{ include "taskyard.name" (list . "headless-nats") }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "taskyard.credentials" -}}
{{ .Values.secrets.existing | default (include "taskyard.name" (list . "credentials")) }}
{{- end }}

{{- define "taskyard.apiKeys" -}}
{{ .Values.gateway.apiKeysSecret | default .Values.secrets.existing | default (include "taskyard.name" (list . "gateway")) }}
{{- end }}

{{- define "taskyard.gatewayUrl" -}}
{{- $ingress := .Values.gateway.ingress -}}
{{- if .Values.gateway.publicUrl -}}
{{ .Values.gateway.publicUrl }}
{{- else if $ingress.host -}}
{{ ternary "http" "https" (empty $ingress.tlsSecret) }}://{{ $ingress.host }}
{{- else -}}
http://{{ include "taskyard.name" (list . "gateway") }}.{{ .Release.Namespace }}.svc:8080
{{- end -}}
{{- end }}

{{- define "taskyard.auditClaim" -}}
{{- if or .Values.audit.existingClaim (not .Values.audit.databaseSecret) -}}
{{ .Values.audit.existingClaim | default (include "taskyard.name" (list . "auditor")) }}
{{- end -}}
{{- end }}
