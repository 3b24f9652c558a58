# For `promtool test rules`. A case without `exp_alerts` expects silence.
rule_files: [../../deploy/helm/taskyard/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - # One planner of two is not ready, then the router is not, and the auditor goes away
    interval: 1m
    input_series:
      - {series: 'taskyard_ready{component="planner", instance="a"}', values: 1x20}
      - {series: 'taskyard_ready{component="planner", instance="b"}', values: 0x20}
      - {series: 'taskyard_ready{component="scoper", instance="c"}', values: 1x20}
      - {series: 'taskyard_ready{component="router", instance="d"}', values: 1x9 0x10}
      - {series: 'taskyard_ready{component="auditor", instance="e"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: TaskyardServiceDown, eval_time: 9m}
      - alertname: TaskyardServiceDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, component: router}
            exp_annotations: {summary: "No router is ready."}
          - exp_labels: {severity: critical, component: auditor}
            exp_annotations: {summary: "No auditor is ready."}
      - {alertname: TaskyardReplicaNotReady, eval_time: 4m}
      - alertname: TaskyardReplicaNotReady
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, component: planner, instance: b}
            exp_annotations: {summary: "planner at b is not ready."}

  - # A loop sticks, and a warning stays
    interval: 1m
    input_series:
      - {series: 'taskyard_live{instance="a"}', values: 1x5 0x5}
      - {series: 'taskyard_warning{component="scoper", instance="a"}', values: 0 1 1 0 1x6}
    alert_rule_test:
      - {alertname: TaskyardReplicaStuck, eval_time: 5m}
      - alertname: TaskyardReplicaStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The event loop at a is stuck."}
      - {alertname: TaskyardReplicaWarning, eval_time: 7m}
      - alertname: TaskyardReplicaWarning
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, component: scoper}
            exp_annotations: {summary: "scoper has a warning, which `taskyard doctor` shows."}

  - # JetStream stops answering
    interval: 1m
    input_series:
      - {series: 'taskyard_ready{component="planner", instance="a"}', values: 1x10}
      - {series: 'taskyard_task_backlog{instance="a"}', values: 0x5 stale}
    alert_rule_test:
      - {alertname: TaskyardJetStreamSilent, eval_time: 5m}
      - alertname: TaskyardJetStreamSilent
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Planners are connected to NATS, but JetStream does not answer them."}

  - # Only an agent with a backlog, no ready replica and no answers is missing
    interval: 1m
    input_series:
      - {series: 'taskyard_step_backlog{agent="gone", instance="a"}', values: 4x10}
      - {series: 'taskyard_step_backlog{agent="gone", instance="b"}', values: 4x10}
      - {series: 'taskyard_steps_total{agent="gone", outcome="ok"}', values: 9x10}
      - {series: 'taskyard_step_backlog{agent="idle"}', values: 0x10}
      - {series: 'taskyard_step_backlog{agent="busy"}', values: 4x10}
      - {series: 'taskyard_ready{component="busy", instance="c"}', values: 1x10}
      - {series: 'taskyard_step_backlog{agent="unscraped"}', values: 4x10}
      - {series: 'taskyard_steps_total{agent="unscraped", outcome="ok"}', values: 0+5x10}
    alert_rule_test:
      - {alertname: TaskyardAgentMissing, eval_time: 2m}
      - alertname: TaskyardAgentMissing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, agent: gone}
            exp_annotations: {summary: "Steps wait for gone, and it has no replica."}

  - # One queue of two is slow
    interval: 1m
    input_series:
      - {series: 'taskyard_queue_wait_seconds_bucket{component="slow", le="10.0"}', values: 0+80x20}
      - {series: 'taskyard_queue_wait_seconds_bucket{component="slow", le="30.0"}', values: 0+100x20}
      - {series: 'taskyard_queue_wait_seconds_bucket{component="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'taskyard_queue_wait_seconds_bucket{component="quick", le="10.0"}', values: 0+95x20}
      - {series: 'taskyard_queue_wait_seconds_bucket{component="quick", le="30.0"}', values: 0+100x20}
      - {series: 'taskyard_queue_wait_seconds_bucket{component="quick", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: TaskyardQueueSlow, eval_time: 5m}
      - alertname: TaskyardQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, component: slow}
            exp_annotations: {summary: "Over a tenth of the work for slow is queued for more than 10 s."}

  - # Tasks and steps begin to fail, and callers to be denied
    interval: 1m
    input_series:
      - {series: 'taskyard_tasks_total{status="completed"}', values: 0+30x40}
      - {series: 'taskyard_tasks_total{status="failed"}', values: 0+1x19 20+10x20}
      - {series: 'taskyard_steps_total{agent="web", outcome="ok"}', values: 0+30x40}
      - {series: 'taskyard_tasks_total{status="rejected"}', values: 0+900x40}
      - {series: 'taskyard_tasks_total{status="planned"}', values: 0+900x40}
      - {series: 'taskyard_steps_total{agent="web", outcome="error"}', values: 0+1x19 20+30x20}
      - {series: 'taskyard_denials_total{reason="denied"}', values: 0+1x19 20+30x20}
    alert_rule_test:
      - {alertname: TaskyardTasksFailing, eval_time: 19m}
      - alertname: TaskyardTasksFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "25% of tasks fail."}
      - {alertname: TaskyardStepsFailing, eval_time: 19m}
      - alertname: TaskyardStepsFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, agent: web}
            exp_annotations: {summary: "50% of the attempts at web fail."}
      - {alertname: TaskyardDenialsHigh, eval_time: 19m}
      - alertname: TaskyardDenialsHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, reason: denied}
            exp_annotations: {summary: "More than 10 denials a minute have the reason denied."}

  - # Ages are the same from every replica, and money adds up over them
    interval: 1m
    input_series:
      - {series: 'taskyard_approval_age_seconds{instance="a"}', values: 0+60x70}
      - {series: 'taskyard_approval_age_seconds{instance="b"}', values: 0+60x70}
      - {series: 'taskyard_audit_lag_seconds{instance="a"}', values: 40x10 120x10}
      - {series: 'taskyard_audit_lag_seconds{instance="b"}', values: 40x10 120x10}
      - {series: 'taskyard_spent_usd_total{instance="a"}', values: 0+0.1x70}
      - {series: 'taskyard_spent_usd_total{instance="b"}', values: 0+0.1x70}
    alert_rule_test:
      - {alertname: TaskyardApprovalWaiting, eval_time: 59m}
      - alertname: TaskyardApprovalWaiting
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A step has waited over an hour for an operator."}
      - {alertname: TaskyardAuditBehind, eval_time: 10m}
      - alertname: TaskyardAuditBehind
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The audit is 2m 0s behind the journal."}
      - {alertname: TaskyardSpendingHigh, eval_time: 40m}
      - alertname: TaskyardSpendingHigh
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Steps cost over 10 USD in the last hour."}

  - # A rolling deploy holds a task up for two minutes, and a later one strands it
    interval: 1m
    input_series:
      - {series: 'taskyard_tasks_waiting_for_code{instance="a"}', values: 0 1 1 0x9 2x20}
    alert_rule_test:
      - {alertname: TaskyardWaitingForCode, eval_time: 12m}
      - alertname: TaskyardWaitingForCode
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "For 10 minutes, a task has waited for a replica whose workflow matches its history."}

  - # One undo fails among many that succeed, and its planner then restarts
    interval: 1m
    input_series:
      - {series: 'taskyard_undos_total{outcome="succeeded", instance="a"}', values: 0+5x80}
      - {series: 'taskyard_undos_total{outcome="failed", instance="a"}', values: 0x9 1x9 0x60}
      - {series: 'taskyard_undos_total{outcome="failed", instance="b"}', values: 0x80}
    alert_rule_test:
      - {alertname: TaskyardUndoFailed, eval_time: 9m}
      - alertname: TaskyardUndoFailed
        eval_time: 10m
        exp_alerts: &undo-failed
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "An undo failed in the last hour, so an effect that was to be taken back may stand."}
      - {alertname: TaskyardUndoFailed, eval_time: 60m, exp_alerts: *undo-failed}
      - {alertname: TaskyardUndoFailed, eval_time: 75m}

  - # A refused tick fires, and other skips do not
    interval: 1m
    input_series:
      - {series: 'taskyard_schedule_ticks_total{outcome="overlap"}', values: 0+1x80}
      - {series: 'taskyard_schedule_ticks_total{outcome="refused"}', values: 0x9 1x70}
    alert_rule_test:
      - {alertname: TaskyardScheduleRefused, eval_time: 9m}
      - alertname: TaskyardScheduleRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A schedule could not start its task in the last hour."}
      - {alertname: TaskyardScheduleRefused, eval_time: 75m}
