{{- include "taskyard.issue" . }}
{{- range $name, $service := include "taskyard.services" . | fromJson }}
{{- $self := list $ $name }}
{{- $object := include "taskyard.name" $self }}
{{- $env := include "taskyard.env" (append $self $service) | fromJson }}
{{- $audits := has $name (list "auditor" "admin") }}
{{- $claim := ternary (include "taskyard.auditClaim" $) "" $audits }}
{{- $oneNode := and $claim (eq (int $.Values.auditor.replicas) 1) }}
{{- $probes := dig "probes" true $service }}
{{- $files := dict }}
{{- with $service.source }}{{ $files = dict "agent.py" . }}{{ end }}
{{- with and (eq $name "scoper") $.Values.policy }}{{ $files = dict "policy.yaml" (ternary . (toYaml .) (kindIs "string" .)) }}{{ end }}
{{- /* What a process reads only at its start, so a change must restart it. The token key and the policy are reloaded. */}}
{{- $readOnce := list $service.source }}
{{- range $service.identities }}{{ $readOnce = append $readOnce (get $.issued (print . ".json")) }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
spec:
  {{- if not $service.autoscaling.enabled }}
  replicas: {{ int $service.replicas }}
  {{- end }}
  strategy:
    {{- if $oneNode }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
    {{- end }}
  selector:
    matchLabels: {{- include "taskyard.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge (include "taskyard.labels" $self | fromYaml) ($service.podLabels | default dict) }}
      {{- if $oneNode }}{{ $_ := set $labels "taskyard/audit" $claim }}{{ end }}
      labels: {{- toYaml $labels | nindent 8 }}
      annotations: {{- merge (dict "checksum/files" (toJson $readOnce | sha256sum)) ($service.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "taskyard.pod" (append $self $service) | nindent 6 }}
      serviceAccountName: {{ $service.serviceAccountName | default $object | quote }}
      terminationGracePeriodSeconds: {{ $env.TASKYARD_DRAIN_SECONDS | default 25 | ceil | add 15 ($service.longestToolSeconds | default 0) }}
      {{- if $oneNode }}
      {{- /* The volume attaches to one node. The first pod with this label may go anywhere, and the other follows it. */}}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {taskyard/audit: {{ quote $claim }}}
      {{- end }}
      containers:
        - name: {{ lower $name | replace "_" "-" | quote }}
          image: {{ $service.image | default (printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion)) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          {{- if or $service.command (hasKey $service "args") }}
          {{- pick $service "command" "args" | toYaml | nindent 10 }}
          {{- else }}
          args: [serve, {{ ternary $name "/etc/taskyard/files/agent.py" (empty $service.source) | quote }}]
          {{- end }}
          env:
            {{- range $variable, $value := $env }}
            - name: {{ quote $variable }}
              {{- if kindIs "map" $value }}
              valueFrom: {{ toJson $value.valueFrom }}
              {{- else }}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
              {{- end }}
            {{- end }}
          {{- with $service.secrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          {{- if $probes }}
          ports:
            - {name: monitor, containerPort: 9464}
            {{- if eq $name "gateway" }}
            - {name: http, containerPort: 8080}
          lifecycle:
            {{- /* Requests still come for a moment after a pod has left its Service. */}}
            preStop: {exec: {command: [sleep, "5"]}}
            {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /livez, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          {{- end }}
          resources: {{ toJson $service.resources }}
          securityContext: {{- include "taskyard.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /etc/taskyard/credentials, readOnly: true}
            {{- if eq $name "scoper" }}
            {{- /* A whole folder, since a file that is mounted by subPath never changes. */}}
            - {name: key, mountPath: /data/keys, readOnly: true}
            {{- else if $audits }}
            {{- /* The auditor writes audit.pub beside its key, and a folder that the runtime made would be root's. */}}
            - {name: keys, mountPath: /data/keys}
            - {name: key, mountPath: /data/keys/audit.key, subPath: audit.key, readOnly: true}
            {{- end }}
            {{- if eq $name "gateway" }}
            - {name: api-keys, mountPath: /etc/taskyard/api-keys, readOnly: true}
            {{- end }}
            {{- if $files }}
            - {name: files, mountPath: /etc/taskyard/files, readOnly: true}
            {{- end }}
            {{- if $.Values.nats.tlsSecret }}
            - {name: tls, mountPath: /etc/taskyard/tls, readOnly: true}
            {{- end }}
            {{- range $service.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: data
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: credentials
          secret:
            secretName: {{ include "taskyard.credentials" $ | quote }}
            defaultMode: 288 # 0440
            items:
              {{- range $service.identities }}
              - {key: {{ . }}.{{ $.Values.secrets.extension }}, path: {{ . }}.{{ $.Values.secrets.extension }}}
              {{- end }}
        {{- if eq $name "scoper" }}
        - name: key
          secret:
            secretName: {{ include "taskyard.credentials" $ | quote }}
            defaultMode: 288
            items: [{key: token.key, path: token.key}]
        {{- else if $audits }}
        - {name: keys, emptyDir: {}}
        - name: key
          secret:
            secretName: {{ $.Values.secrets.existing | default (include "taskyard.name" (list $ "auditor")) | quote }}
            defaultMode: 288
            items: [{key: audit.key, path: audit.key}]
        {{- end }}
        {{- if eq $name "gateway" }}
        - name: api-keys
          secret:
            secretName: {{ include "taskyard.apiKeys" $ | quote }}
            defaultMode: 288
            optional: {{ empty $service.apiKeysSecret }}
            items: [{key: api-keys.json, path: api-keys.json}]
        {{- end }}
        {{- if $files }}
        - {name: files, configMap: {name: {{ $object }}}}
        {{- end }}
        {{- with $.Values.nats.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- range $service.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- with $files }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
{{- if not $service.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
  {{- with $service.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if ne $name "admin" }}
---
{{ include "taskyard.disruptionBudget" $self }}
{{- end }}
{{- end }}
