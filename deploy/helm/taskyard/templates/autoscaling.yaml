{{- range $name, $service := include "taskyard.services" . | fromJson }}
{{- $self := list $ $name }}
{{- $scaling := $service.autoscaling }}
{{- if and $scaling.enabled (eq $service.kind "agent") }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "taskyard.name" $self }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  pollingInterval: 5
  cooldownPeriod: {{ int $scaling.cooldownSeconds }}
  {{- /* An agent has no consumer until it has run once. Its Deployment starts with one replica, and these two keep it. */}}
  initialCooldownPeriod: 900
  fallback: {failureThreshold: 3, replicas: {{ max 1 $scaling.minReplicas }}, behavior: currentReplicasIfHigher}
  triggers:
    - type: nats-jetstream
      metadata:
        {{- if $.Values.nats.url }}
        natsServerMonitoringEndpoint: {{ required "KEDA reads an existing NATS at nats.monitoringEndpoint. Set it to host:port." $.Values.nats.monitoringEndpoint | quote }}
        account: {{ quote $.Values.nats.account }}
        {{- else }}
        {{- /* Only a consumer's leader knows its backlog, and KEDA looks for it at POD.HOST. */}}
        natsServerMonitoringEndpoint: "{{ include "taskyard.natsNodes" $ }}:8222"
        account: TASKYARD
        {{- end }}
        stream: TASKYARD_STEPS
        consumer: {{ quote $name }}
        lagThreshold: {{ int $scaling.backlog | quote }}
        activationLagThreshold: "0"
{{- else if $scaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "taskyard.name" $self }}}
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $scaling.cpuPercent }}}
{{- end }}
{{- end }}
