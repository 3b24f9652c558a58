{{- define "taskyard.monitoringMetadata" -}}
{{- include "taskyard.metadata" . }}
{{- with (first .).Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "taskyard.monitoringMetadata" (list . "metrics") | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "taskyard.selector" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    - {port: monitor, path: /metrics, interval: 15s}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "taskyard.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "taskyard.monitoringMetadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  taskyard.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
