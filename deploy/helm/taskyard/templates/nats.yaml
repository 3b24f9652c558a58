{{/* The bytes in a size such as 10Gi. */}}
{{- define "taskyard.bytes" -}}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mul (regexFind "^[0-9]+" .) (get $units (regexFind "[A-Za-z]+$" .)) -}}
{{- end }}

{{- define "taskyard.natsConfiguration" -}}
{{- /* Below the volume's size, so that NATS refuses a write before the disk does, and its own logs have room. */ -}}
{{- $limit := div (mul (include "taskyard.bytes" .Values.nats.size) 4) 5 -}}
{{- with .Values.nats.storeLimit }}{{ $limit = include "taskyard.bytes" . }}{{ end -}}
server_name: $SERVER_NAME
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
jetstream: {store_dir: "/data/nats", sync_interval: "always", max_file_store: {{ $limit }}}
{{- if .Values.nats.tlsSecret }}
tls: {cert_file: "/etc/nats/tls.crt", key_file: "/etc/nats/tls.key"}
{{- end }}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster: {
  name: "taskyard"
  listen: "0.0.0.0:6222"
  # Clients would collect the addresses of pods that are gone.
  no_advertise: true
  connect_retries: 30
  authorization: {user: "route", password: $QUOTED_PASSWORD}
  routes: [
    {{- range until (int .Values.nats.replicas) }}
    $ROUTE_{{ . }}
    {{- end }}
  ]
}
{{- end }}
include accounts.conf
{{- end }}

{{- if not .Values.nats.url }}
{{- include "taskyard.issue" . }}
{{- $self := list . "nats" }}
{{- $object := include "taskyard.name" $self }}
{{- $configuration := include "taskyard.natsConfiguration" . }}
{{- $nodes := int .Values.nats.replicas }}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace $object }}
{{- if and $live (ne (eq $nodes 1) (contains "ROUTE_0" (toJson $live.spec) | not)) }}
{{- fail "Streams do not carry over between one NATS node and a cluster. Keep nats.replicas, or back up and restore into a new release." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
data:
  nats.conf: | {{- $configuration | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "taskyard.selector" $self | nindent 4 }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata: {{- include "taskyard.metadata" (list . "headless-nats") | nindent 2 }}
spec:
  clusterIP: None
  # A node is ready only once it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "taskyard.selector" $self | nindent 4 }}
  ports:
    - {name: cluster, port: 6222, appProtocol: tcp}
    - {name: http, port: 8222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "taskyard.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ include "taskyard.name" (list . "headless-nats") }}
  replicas: {{ $nodes }}
  # The nodes must start together to elect a leader. Updates still go one node at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "taskyard.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "taskyard.selector" $self | nindent 8 }}
      annotations:
        {{- /* A cluster learns of a new account only by a rolling restart. Names count too, for an existing Secret. */}}
        {{- $names := concat .Values.callers (include "taskyard.agents" . | fromJson | keys) | sortAlpha }}
        checksum/files: {{ list $configuration $names (pick .issued "accounts.conf" "route.password") | toJson | sha256sum | quote }}
    spec:
      {{- include "taskyard.pod" (append $self .Values.nats) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- /* The server parses a variable as it does its file, so bare text could be taken for a number. */}}
            - {name: SERVER_NAME, value: '"$(POD_NAME)"'}
            {{- if gt $nodes 1 }}
            - name: ROUTE_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "taskyard.credentials" . | quote }}, key: route.password}}
            - {name: QUOTED_PASSWORD, value: '"$(ROUTE_PASSWORD)"'}
            {{- range until $nodes }}
            - name: ROUTE_{{ . }}
              value: '"nats://route:$(ROUTE_PASSWORD)@{{ $object }}-{{ . }}.{{ include "taskyard.natsNodes" $ }}:6222"'
            {{- end }}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: http, containerPort: 8222}
          {{- /* Only the startup probe waits for every stream to catch up. That is what paces a rolling restart. */}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            {{- /* The full check sees a failed write, which needs a restart. In a cluster it also fails with other nodes. */}}
            httpGet: {path: "/healthz{{ if gt $nodes 1 }}?js-enabled-only=true{{ end }}", port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          securityContext: {{- include "taskyard.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: configuration, mountPath: /etc/nats, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: configuration
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: {{ $object }}}
              - secret:
                  name: {{ include "taskyard.credentials" . | quote }}
                  items: [{key: accounts.conf, path: accounts.conf}]
              {{- with .Values.nats.tlsSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.nats.size }}}
---
{{ include "taskyard.disruptionBudget" $self }}
{{- end }}
