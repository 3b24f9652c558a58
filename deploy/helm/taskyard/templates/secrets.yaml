{{- if not .Values.secrets.existing }}
{{- include "taskyard.issue" . }}
apiVersion: v1
kind: Secret
metadata: {{- include "taskyard.metadata" (list . "credentials") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range $file, $content := .issued }}
  {{ $file }}: {{ b64enc $content }}
  {{- end }}
---
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "taskyard.name" (list . "auditor")) }}
apiVersion: v1
kind: Secret
metadata: {{- include "taskyard.metadata" (list . "auditor") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
# A render that cannot see the cluster makes a new key. The cluster must refuse it, or the audit would be lost.
immutable: true
data:
  audit.key: {{ dig "data" "audit.key" "" $live | default (genPrivateKey "ed25519" | b64enc) }}
{{- end }}
