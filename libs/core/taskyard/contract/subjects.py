"""Every subject and header, in one place."""

import functools
import re
from urllib.parse import quote, unquote

CORRELATION_ID = "Correlation-Id"
TRACEPARENT = "traceparent"
TRACESTATE = "tracestate"
BAGGAGE = "baggage"
LOGGED_IN = "Taskyard-Logged-In"
"""On a control request: the caller logged in at the gateway, so it need not be the mesh's owner."""
REPLY_TO = "Reply-To"
"""Where to send the reply to a stored message, whose own reply subject is for its acknowledgement."""
OFFSET = "Taskyard-Offset"
"""On a piece of a model's answer: how many characters came before it."""
ASK_ID = "Taskyard-Ask"
"""Marks a queued task as an ask, and holds the id that it gets if its body has none."""

JOURNAL_PREFIX = "taskyard.journal."
JOURNALS = f"{JOURNAL_PREFIX}>"
STEP_PREFIX = "taskyard.step."
OWN_STEP_PREFIX = "taskyard.own-step."
"""Where steps are sent for an agent that has a queue of its own, which stores them under `STEP_PREFIX`."""
ROUTE = "taskyard.route"
SCOPE = "taskyard.scope.steps"
SCOPE_MANY = "taskyard.scope.many"
ROLE = "taskyard.scope.role"
EXPLAIN = "taskyard.scope.explain"
AUDIT_LIST = "taskyard.audit.list"
AUDIT_QUERY = "taskyard.audit.query"
AUDIT_WORKFLOWS = "taskyard.audit.workflows"
AUDIT_EXPIRED = "taskyard.audit.expired"
AUDIT_FIND = "taskyard.audit.find"
AUDIT_SURVEY = "taskyard.audit.survey"
AUDIT_ERASE = "taskyard.audit.erase"
HELD_BACK = "taskyard.held-back"
NUDGE = "taskyard.nudge"
ROSTER_CHANGED = "taskyard.roster-changed"
SCHEDULE_CHANGED = "taskyard.schedule-changed"
ROLL_CALL = "taskyard.rollcall"
CATALOG_CHANGED = "taskyard.catalog"
LIMITS_CHANGED = "taskyard.limits"

MESH_SERVICES = ("planner", "router", "scoper", "auditor")
LOCAL_CALLER = "local"
"""The caller that the owner of a mesh speaks as."""

_CALLER = re.compile(r"[^\s.*>]{1,128}")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
"""An agent's name, which also names its consumer and its account."""


def is_caller(name: str) -> bool:
    return _CALLER.fullmatch(name) is not None and name.isprintable()


@functools.lru_cache(maxsize=1024)
def encode_id(task_id: str) -> str:
    return quote(task_id, safe="").replace(".", "%2E").replace("~", "%7E")


def decode_id(token: str) -> str:
    return unquote(token)


def ask(caller: str) -> str:
    return f"taskyard.ask.{caller}"


def submit(caller: str) -> str:
    return f"taskyard.submit.{caller}"


def control(caller: str, verb: str) -> str:
    return f"taskyard.control.{caller}.{verb}"


def events(caller: str, task_id: str) -> str:
    return f"taskyard.events.{caller}.{encode_id(task_id)}"


def text(caller: str, task_id: str) -> str:
    return f"taskyard.text.{caller}.{encode_id(task_id)}"


def progress(caller: str, task_id: str) -> str:
    """It is below the subject for text, which every caller's credentials may hear."""
    return f"{text(caller, task_id)}.progress"


def all_progress(caller: str) -> str:
    return f"taskyard.text.{caller}.*.progress"


def journal(caller: str, task_id: str) -> str:
    return f"{JOURNAL_PREFIX}{caller}.{encode_id(task_id)}"


def wake(caller: str) -> str:
    return f"taskyard.wake.{caller}"


def step(agent: str, run: str, key: str) -> str:
    """An attempt's own subject in the step queue, by which any planner can find it."""
    return f"{STEP_PREFIX}{agent}.{run}.{key}"


def reply(service: str, inbox: str, key: str) -> str:
    return f"taskyard.reply.{service}.{inbox}.{key}"


def still_out(agent: str) -> str:
    """Where an agent asks whether an attempt is still wanted.

    This and the next four look like reply subjects, since an agent's account may publish to no others.
    """
    return reply(agent, "any", "step")


def tool_names(agent: str) -> str:
    """Where an agent asks for the names in the catalog, which its account cannot read."""
    return reply(agent, "any", "tools")


def kept_out(agent: str) -> str:
    """Where an agent asks which of its tools are kept out of the catalog."""
    return reply(agent, "any", "kept-out")


def join(agent: str) -> str:
    """Where a replica has a planner put its version in the catalog, beside the others that are up."""
    return reply(agent, "any", "join")


def notes(agent: str) -> str:
    """Where an agent tells all planners how far its tools have come."""
    return reply(agent, "any", "notes")


def version(agent: str, id: str) -> str:
    """Where the replicas of one version hear from planners. Nobody listens there once they have all gone."""
    return f"{service_inbox(agent)}.version.{id}"


def planner(instance: str) -> str:
    """Where one planner hears from the others. Nobody listens there once its connection has closed."""
    return f"{service_inbox('planner')}.instance.{instance}"


def step_queue(agent: str) -> str:
    """Where an agent's replicas hear which stream holds their steps. Only a grown mesh's planners send here."""
    return f"{service_inbox(agent)}.step-queue"


def cancel(agent: str) -> str:
    return f"taskyard.cancel.{agent}"


def dead(service: str) -> str:
    return f"taskyard.dead.{service}"


def caller_inbox(caller: str) -> str:
    return f"_INBOX.{caller}"


def service_inbox(service: str) -> str:
    """A service's inbox prefix. It is not under `_INBOX`, so that no caller's name gets its replies."""
    return f"_TASKYARD.{service}"
