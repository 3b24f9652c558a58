# The grants of taskyard_cli/admin/identity/accounts.py. tests/deploy/test_chart.py holds the two equal.
services:
  planner:
    publish:
      deny:
      - $KV.taskyard_keys.>
  router:
    publish:
      allow:
      - $JS.API.STREAM.MSG.GET.KV_taskyard_catalog
      - _TASKYARD.planner.>
      - taskyard.reply.router.*.*
      - $JS.API.STREAM.CREATE.*
    subscribe:
      allow:
      - taskyard.route
      - taskyard.catalog.>
      - taskyard.rollcall
      - _TASKYARD.router.>
  scoper:
    publish:
      allow:
      - $KV.taskyard_keys.*
      - $KV.taskyard_catalog.policy.pins
      - $JS.API.DIRECT.GET.TASKYARD_BLOBS.taskyard.blob.scoper.>
      - _TASKYARD.planner.>
      - taskyard.reply.scoper.*.*
      - $JS.API.STREAM.CREATE.*
    subscribe:
      allow:
      - taskyard.scope.*
      - taskyard.rollcall
      - _TASKYARD.scoper.>
  auditor:
    publish:
      allow:
      - $JS.API.STREAM.INFO.*
      - $JS.API.CONSUMER.DURABLE.CREATE.TASKYARD_JOURNAL.auditor
      - $JS.API.CONSUMER.CREATE.*.auditor.taskyard.journal.>
      - $JS.API.CONSUMER.INFO.*.auditor
      - $JS.API.CONSUMER.DELETE.*.auditor
      - $JS.API.CONSUMER.RESET.*.auditor
      - $JS.API.CONSUMER.MSG.NEXT.*.auditor
      - $JS.ACK.*.auditor.>
      - $JS.ACK.*.*.*.auditor.*.*.*.*.>
      - _TASKYARD.planner.>
      - taskyard.reply.auditor.*.*
      - $JS.API.STREAM.CREATE.*
    subscribe:
      allow:
      - taskyard.audit.*
      - taskyard.rollcall
      - _TASKYARD.auditor.>
caller:
  sends:
  - taskyard.ask.<name>
  - taskyard.control.<name>.>
  hears:
  - _INBOX.<name>.>
  - taskyard.events.<name>.>
  - taskyard.text.<name>.>
  calls:
  - taskyard.submit.<name>
  - $JS.API.DIRECT.GET.TASKYARD_BLOBS.taskyard.blob.caller-<name>.>
  pulls: []
agent:
  sends:
  - taskyard.reply.<name>.*.*
  hears:
  - _TASKYARD.<name>.>
  - taskyard.cancel.<name>
  - taskyard.rollcall
  calls:
  - $JS.ACK.TASKYARD_STEPS.<name>.>
  - $JS.ACK.*.*.TASKYARD_STEPS.<name>.*.*.*.*.>
  - $JS.ACK.TASKYARD_STEPS_<name>.<name>.>
  - $JS.ACK.*.*.TASKYARD_STEPS_<name>.<name>.*.*.*.*.>
  - $KV.taskyard_catalog.<name>
  - taskyard.dead.<name>
  - $KV.taskyard_claims.<name>.*
  - $KV.taskyard_paces.<name>.*
  - $KV.taskyard_memory.<name>.*
  - taskyard.blob.agent-<name>.>
  - $JS.API.DIRECT.GET.KV_taskyard_claims.$KV.taskyard_claims.<name>.*
  - $JS.API.DIRECT.GET.KV_taskyard_paces.$KV.taskyard_paces.<name>.*
  - $JS.API.DIRECT.GET.KV_taskyard_memory.$KV.taskyard_memory.<name>.*
  - $JS.API.DIRECT.GET.KV_taskyard_keys.$KV.taskyard_keys.*
  - $JS.API.DIRECT.GET.TASKYARD_BLOBS.taskyard.blob.agent-<name>.>
  pulls:
  - $JS.API.CONSUMER.MSG.NEXT.TASKYARD_STEPS.<name>
  - $JS.API.CONSUMER.MSG.NEXT.TASKYARD_STEPS_<name>.<name>
gateway:
  sends:
  - taskyard.ask.*
  - taskyard.control.*.>
  - taskyard.reply.gateway.*.*
  hears:
  - _INBOX.*.>
  - taskyard.events.*.>
  - taskyard.text.*.>
  - _TASKYARD.gateway.>
  - taskyard.rollcall
  calls:
  - taskyard.submit.*
  pulls: []
# The calls that one account may make beyond those of its kind.
extra:
  agent-knowledge-agent:
  - $KV.taskyard_memory.*
  - $JS.API.DIRECT.GET.KV_taskyard_memory.$KV.taskyard_memory.*
