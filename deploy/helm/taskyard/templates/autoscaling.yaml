{{- $keda := false }}
{{- range $name, $service := include "taskyard.services" . | fromJson }}
{{- $self := list $ $name }}
{{- $scaling := $service.autoscaling }}
{{- if and $scaling.enabled (eq $service.kind "agent") }}
{{- $keda = true }}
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
  {{- /* KEDA before 2.20 may not fall back from zero replicas. */}}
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
    {{- /* The same, with the steps that planners hold back, and those in an agent's own queue on a grown mesh. KEDA takes the larger, and either one wakes an agent. */}}
    - type: metrics-api
      metadata:
        url: "http://{{ include "taskyard.name" (list $ "planner") }}.{{ $.Release.Namespace }}.svc:9464/backlog/{{ $name }}"
        valueLocation: backlog
        targetValue: {{ int $scaling.backlog | quote }}
        activationTargetValue: "0"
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
{{- if $keda }}
{{- $planner := list . "planner" }}
---
apiVersion: v1
kind: Service
metadata: {{- include "taskyard.metadata" $planner | nindent 2 }}
spec:
  selector: {{- include "taskyard.selector" $planner | nindent 4 }}
  ports:
    - {name: monitor, port: 9464, targetPort: monitor}
{{- end }}
