{{- if .Values.gateway.enabled }}
{{- $self := list . "gateway" }}
{{- $name := include "taskyard.name" $self }}
apiVersion: v1
kind: Service
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "taskyard.selector" $self | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}

{{- if not (or .Values.gateway.apiKeysSecret .Values.secrets.existing) }}
{{- $live := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $hashes := list }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range .Values.callers }}
  {{- $key := dig "data" (print . ".key") "" $live | b64dec | default (print "tyk_" (randAlphaNum 48)) }}
  {{- $hashes = append $hashes (dict "caller" . "sha256" (sha256sum $key)) }}
  {{ print . ".key" | quote }}: {{ b64enc $key }}
  {{- end }}
  api-keys.json: {{ dict "format" 1 "keys" $hashes | toJson | b64enc }}
{{- end }}

{{- with .Values.gateway.ingress }}{{ if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: http}}}}
{{- end }}{{ end }}
{{- end }}
