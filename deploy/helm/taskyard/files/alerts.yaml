# Prometheus rules. They use only the metrics' own labels and `instance`, so any scrape job will do.
# Each description says what to do. In any case, start with `taskyard doctor` and `taskyard status`.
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
          description: >-
            Read that service's log. If this fires for all four services, check NATS, and check that Prometheus has its
            targets. Queued tasks are kept, but the deadlines of running ones go on.

      - alert: TaskyardReplicaNotReady
        expr: max by (component, instance) (taskyard_ready) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.component }} at {{ $labels.instance }} is not ready."
          description: >-
            Its /readyz gives the reason. Check its credentials and its connection to NATS. An agent also waits for the
            first planner, and an auditor waits for its database.

      - alert: TaskyardReplicaStuck
        expr: max by (instance) (taskyard_live) == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The event loop at {{ $labels.instance }} is stuck."
          description: >-
            Restart the process, as Kubernetes does by itself. In an agent, look for an `async` tool that blocks, and
            make it a plain `def`.

      - alert: TaskyardReplicaWarning
        expr: max by (component) (taskyard_warning) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.component }} has a warning, which `taskyard doctor` shows."
          description: >-
            Run `taskyard doctor`. The usual causes are a broken policy file, a router without its model, and an auditor
            that cannot seal.

      # A planner that is connected reads this gauge from JetStream at every scrape.
      - alert: TaskyardJetStreamSilent
        expr: max(taskyard_ready{component="planner"}) == 1 unless max(taskyard_task_backlog)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Planners are connected to NATS, but JetStream does not answer them."
          description: >-
            Read the log of NATS. In a cluster, bring back a majority of the nodes.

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
          description: >-
            Start a replica, or find out why it crashes or why KEDA has not started one. If the agent is gone for good,
            run `taskyard agent forget NAME`. A long step at an agent that Prometheus does not scrape also fires this.

      - alert: TaskyardQueueSlow
        expr: histogram_quantile(0.9, sum by (component, le) (rate(taskyard_queue_wait_seconds_bucket[5m]))) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over a tenth of the work for {{ $labels.component }} is queued for more than 10 s."
          description: >-
            Add replicas of it, unless it is waiting for its provider's rate limit.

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
          description: >-
            The planner logs the id and the error code of each failed task. Read one with `taskyard status ID --owner
            CALLER`.

      - alert: TaskyardStepsFailing
        expr: |
          sum by (agent) (rate(taskyard_steps_total{outcome="error"}[5m]))
          / sum by (agent) (rate(taskyard_steps_total[5m])) > 0.3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts at {{ $labels.agent }} fail."
          description: >-
            Check its provider's status, key and rate limit. Then read its log, and `taskyard dead-letters`.

      - alert: TaskyardDenialsHigh
        expr: sum by (reason) (rate(taskyard_denials_total[5m])) * 60 > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "More than 10 denials a minute have the reason {{ $labels.reason }}."
          description: >-
            Find the caller with `taskyard audit export --type deny`, and the cause with `taskyard policy explain CALLER
            TOOL`. Take back a bad edit of the policy, or remove a caller that misbehaves.

      - alert: TaskyardApprovalWaiting
        expr: max(taskyard_approval_age_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: "A step has waited over an hour for an operator."
          description: >-
            Decide it with `taskyard approve`. Otherwise it is refused after TASKYARD_APPROVAL_SECONDS.

      - alert: TaskyardWaitingForCode
        expr: max(taskyard_tasks_waiting_for_code) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "For 10 minutes, a task has waited for a replica whose workflow matches its history."
          description: >-
            `taskyard status` counts such runs, and `taskyard status ID --owner CALLER` says what differs. They go on
            once you serve matching code, which can run beside the new code. Otherwise cancel them.

      - alert: TaskyardUndoFailed
        expr: sum(increase(taskyard_undos_total{outcome="failed"}[1h])) > 0
        labels:
          severity: critical
        annotations:
          summary: "An undo failed in the last hour, so an effect that was to be taken back may stand."
          description: >-
            The planner logs the task and the step, and `taskyard status ID --owner CALLER` names each effect that
            stands. Nothing runs that undo again, so take the effect back yourself.

      - alert: TaskyardScheduleRefused
        expr: sum(increase(taskyard_schedule_ticks_total{outcome="refused"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A schedule could not start its task in the last hour."
          description: >-
            `taskyard schedule list --owner '*'` counts the skips, and `taskyard schedule list NAME --owner CALLER`
            gives the cause. Mend the template or its parameters, and make up for the tick with `taskyard schedule run`.

      - alert: TaskyardSpendingHigh
        expr: sum(increase(taskyard_spent_usd_total[1h])) > 10
        labels:
          severity: warning
        annotations:
          summary: "Steps cost over 10 USD in the last hour."
          description: >-
            The dashboard shows which agent it was, and the audit shows which caller. Give that caller a `budget` in the
            policy, or take the scope away.

      - alert: TaskyardAuditBehind
        expr: max(taskyard_audit_lag_seconds) > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The audit is {{ $value | humanizeDuration }} behind the journal."
          description: >-
            Check that an auditor runs, and check its disk or its database. Events wait in the journal and none is lost,
            but no task expires meanwhile, so watch the disk of NATS.
