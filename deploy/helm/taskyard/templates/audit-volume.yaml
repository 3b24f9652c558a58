{{- if not (or .Values.audit.databaseSecret .Values.audit.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "taskyard.metadata" (list . "auditor") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.audit.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.audit.size }}}
{{- end }}
