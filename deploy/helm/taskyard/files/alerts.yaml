# Prometheus rules. They use only the metrics' own labels and `instance`, so any scrape job will do.
# docs/operations.md says what to do about each alert.
groups:
  - name: taskyard
    rules:
      - alert: TaskyardServiceDown
        expr: |
          (
            label_replace(vector(1), "component", "planner", "", "")
            or label_replace(vector(1), "component", "router", "", "")
            or label_replace(vector(1), "component", "scoper", "", "")
            or label_replace(vector(1), "component", "auditor", "", "")
          )
          unless on (component) taskyard_ready == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No {{ $labels.component }} is ready."

      - alert: TaskyardReplicaNotReady
        expr: max by (component, instance) (taskyard_ready) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.component }} at {{ $labels.instance }} is not ready."

      - alert: TaskyardReplicaStuck
        expr: max by (instance) (taskyard_live) == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The event loop at {{ $labels.instance }} is stuck."

      - alert: TaskyardReplicaWarning
        expr: max by (component) (taskyard_warning) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.component }} has a warning, which `taskyard doctor` shows."

      # A planner that is connected reads this gauge from JetStream at every scrape.
      - alert: TaskyardJetStreamSilent
        expr: max(taskyard_ready{component="planner"}) == 1 unless max(taskyard_task_backlog)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Planners are connected to NATS, but JetStream does not answer them."

      # An agent that Prometheus does not scrape counts as up while it answers steps.
      - alert: TaskyardAgentMissing
        expr: |
          max by (agent) (taskyard_step_backlog) > 0
          unless on (agent) label_replace(taskyard_ready == 1, "agent", "$1", "component", "(.+)")
          unless on (agent) rate(taskyard_steps_total[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Steps wait for {{ $labels.agent }}, and it has no replica."

      - alert: TaskyardQueueSlow
        expr: histogram_quantile(0.9, sum by (component, le) (rate(taskyard_queue_wait_seconds_bucket[5m]))) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over a tenth of the work for {{ $labels.component }} is queued for more than 10 s."

      # Otherwise one caller's invalid tasks or dry runs would hide everyone's failures.
      - alert: TaskyardTasksFailing
        expr: |
          sum(rate(taskyard_tasks_total{status="failed"}[5m]))
          / sum(rate(taskyard_tasks_total{status!~"rejected|planned"}[5m])) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of tasks fail."

      - alert: TaskyardStepsFailing
        expr: |
          sum by (agent) (rate(taskyard_steps_total{outcome="error"}[5m]))
          / sum by (agent) (rate(taskyard_steps_total[5m])) > 0.3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts at {{ $labels.agent }} fail."

      - alert: TaskyardDenialsHigh
        expr: sum by (reason) (rate(taskyard_denials_total[5m])) * 60 > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "More than 10 denials a minute have the reason {{ $labels.reason }}."

      - alert: TaskyardApprovalWaiting
        expr: max(taskyard_approval_age_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: "A step has waited over an hour for an operator."

      - alert: TaskyardWaitingForCode
        expr: max(taskyard_tasks_waiting_for_code) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "For 10 minutes, a task has waited for a replica whose workflow matches its history."

      - alert: TaskyardUndoFailed
        expr: sum(increase(taskyard_undos_total{outcome="failed"}[1h])) > 0
        labels:
          severity: critical
        annotations:
          summary: "An undo failed in the last hour, so an effect that was to be taken back may stand."

      - alert: TaskyardScheduleRefused
        expr: sum(increase(taskyard_schedule_ticks_total{outcome="refused"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A schedule could not start its task in the last hour."

      - alert: TaskyardSpendingHigh
        expr: sum(increase(taskyard_spent_usd_total[1h])) > 10
        labels:
          severity: warning
        annotations:
          summary: "Steps cost over 10 USD in the last hour."

      - alert: TaskyardAuditBehind
        expr: max(taskyard_audit_lag_seconds) > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The audit is {{ $value | humanizeDuration }} behind the journal."
