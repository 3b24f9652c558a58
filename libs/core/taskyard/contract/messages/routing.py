"""What a planner asks the router: the plan for a text, and the tools for a capability."""

from typing import Literal

from msgspec import Struct, field

from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import Message
from taskyard.contract.task import Step


class Pending(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """One thing that a plan must hear from its caller before it runs."""

    kind: Literal["input", "confirm"] = "confirm"
    """`input` awaits a value for one input of one step. `confirm` awaits a yes or a no to the whole plan."""
    step: str = ""
    input: str = ""
    text: str = ""
    """The words in which it is asked. They are shown again, and never read."""


class PreviousTask(Message):
    """The last task on a thread. Inputs are as its plan had them, less any secrets."""

    text: str | None = None
    steps: list[Step] = field(default_factory=list)
    question: str | None = None
    """Its answer, if it ended in a question."""
    pending: list[Pending] = field(default_factory=list)
    """What that question asks."""
    earlier: list[Step] = field(default_factory=list)
    """The steps of the tasks before it that asked the same about other things, oldest first."""
    together: bool = False
    """Whether those were since shown beside it, in one table or chart, so that a follow-up is about them all."""
    cues: list[str] = field(default_factory=list)


Extent = Literal["last", "them", "all"]
"""How much of a thread a text means: its last data, all the subjects of that data, or all that it remembers."""
Form = Literal["csv", "table", "chart", "comparison"]


class RouteRequest(Message):
    caller: str
    task_id: str
    text: str | None = None
    capabilities: list[str] = field(default_factory=list)
    semantic: bool = False
    earlier: PreviousTask | None = None
    rank: bool = False
    """Asks for `ranked`, and no plan."""


class Candidate(Message):
    capability: str
    score: float


class Choice(Message):
    """Why a step got its capability."""

    reason: str
    candidates: list[Candidate] = field(default_factory=list)


class Route(Message):
    """A capability's tools, best first, or the reason why it has none."""

    tools: list[ToolRef] = field(default_factory=list)
    error: Error | None = None
    choice: Choice | None = None


class RouteReply(Message):
    routes: dict[str, Route] = field(default_factory=dict)
    """By capability, spelt as in the request or in `steps`."""
    steps: list[Step] = field(default_factory=list)
    """The plan for a text. The caller's words in an input are escaped, so they are never read as references."""
    choices: dict[str, Choice] = field(default_factory=dict)
    """By step id."""
    question: str | None = None
    """What to ask the caller, if a step lacks an input or the plan needs a yes."""
    pending: list[Pending] = field(default_factory=list)
    """The same as data, by which the thread's next text is read."""
    export: bool = False
    """The text asks for the thread's data again, in a `form`, and has no steps."""
    form: Form = "csv"
    extent: Extent = "last"
    resets_subjects: bool = False
    """The plan has all the subjects that its thread is now about, as after "drop Nvidia"."""
    cues: list[str] = field(default_factory=list)
    """For a follow-up: the tools' own words in the request that it goes on from, such as "dividend"."""
    units: dict[str, str] = field(default_factory=dict)
    """By step id: the unit in which the text asks for a number, if the tool does not know it: "5 miles in km"."""
    sure: bool = False
    """Whether the plan for a text is clear enough to need no model."""
    ranked: list[str] = field(default_factory=list)
    """Capabilities, nearest to the text first."""
    shortlist: list[str] = field(default_factory=list)
    """For a text that is not `sure`, the few capabilities that are nearest to it, for a model to choose from."""
    simple: bool = False
    """Whether a text that is not `sure` reads as one request, which leans on no earlier turn."""
    revision: int | None = None
    """Set if the routes are by exact name, and so hold for as long as the catalog has this revision."""
    warnings: list[str] = field(default_factory=list)
    error: Error | None = None
    """`unavailable` makes the task wait. Any other code fails it."""
