"""A fact as it is stored and published: a CloudEvent. A journal message is a JSON array of them."""

from datetime import datetime

from msgspec import UNSET, Raw, Struct, UnsetType

JOURNAL_FORMAT = 4
"""The newest. A plan is in format 2 if it branches, loops, waits or undoes, and in 3 if it runs a workflow. So an older
planner leaves that task, where it would otherwise run a step whose condition it cannot see. A rerun is in 4, and so is
the step in which a model chooses and fills one tool."""
CONTENT_TYPE = "application/cloudevents-batch+json"


class Event(Struct, kw_only=True):
    specversion: str = "1.0"
    id: str
    """`<run>-<seq>`, unique for good, even if the task's id is used again after it expires."""
    source: str
    type: str
    time: datetime
    subject: str
    """The task's id."""
    caller: str
    """Whose task it is."""
    seq: int
    """Counts a task's events from 1."""
    format: int = 1
    """The version of the journal that a reader needs. It is 2 for a plan that branches, loops, waits, undoes or has the
    caller's tools, 3 for one with a workflow, 4 for a rerun or for a model's choice of one tool, and otherwise 1.
    """
    salt: str | UnsetType = UNSET
    """Random. It is erased with the task, so that nobody can test guesses of the event against the audit's hashes."""
    data: Raw
    """The fact. A field that has its default is left out. One that is over 64 KiB is null, and `refs` holds a reference
    under its name. An event that masks a secret has `refs.secrets`, which only the mesh can read.
    """

    @property
    def run(self) -> str:
        return self.id.partition("-")[0]
