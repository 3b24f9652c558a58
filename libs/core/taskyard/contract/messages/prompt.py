"""The inputs and outputs of model-agent's tools: what the planner tells a model, and what the model gives back."""

from typing import Any, Literal

from msgspec import Struct, field

MODEL_AGENT = "model-agent"
"""Only its tools are asked to plan, so that a stranger's agent cannot take the job by offering them."""
SKILL_AGENTS = (MODEL_AGENT, "bridge-agent")
"""Only their skills reach a prompt."""

Role = Literal["fill", "context", "plan", "review", "escalate", "answer"]
"""The job of a step that the planner adds, which is not in the Result. All but `context` run `model-<role>`."""


class Exchange(Struct):
    """An earlier request of the thread, and its answer."""

    request: str
    answer: str


class Offer(Struct, kw_only=True, omit_defaults=True):
    """A capability that the model may use."""

    capability: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    output_fields: list[str] = []
    requires: list[str] = []
    needs_approval: bool = False
    trouble: str | None = None
    """How it has failed lately."""


class SkillOffer(Struct, kw_only=True, omit_defaults=True):
    id: str
    description: str = ""
    examples: list[str] = []
    instructions: str | None = None
    """None until a deferred skill is loaded."""


class Observation(Struct, kw_only=True, omit_defaults=True):
    """A finished step. Its input and output are JSON text, cut short and with secrets masked."""

    id: str
    capability: str
    input: str
    if_: str | None = field(default=None, name="if")
    for_each: str | None = None
    not_taken: str | None = None
    """Why it did not run, which is no failure."""
    items: str | None = None
    """For a loop: how its items ended, in words. `output` has the outputs of those that succeeded."""
    output: str | None = None
    error: str | None = None


class Prompt(Struct, kw_only=True, omit_defaults=True):
    """All that a model is told for one call."""

    request: str
    history: list[Exchange] = []
    context: list[Observation] = []
    """The finished steps that gather context. `observations` has the other steps."""
    skills: list[SkillOffer] = []
    tools: list[Offer] = []
    observations: list[Observation] = []
    criteria: list[str] = []
    """What the results must show."""
    feedback: str | None = None
    """Why the last plan was sent back, or what the reviewer found missing."""
    may_branch: bool = False
    """Whether steps may have `if` and `for_each`. A planner that does not say so would run them without."""


class ProposedStep(Struct, kw_only=True, omit_defaults=True):
    id: str = ""
    capability: str
    input: dict[str, Any] = {}
    needs: list[str] = []
    if_: str | None = field(default=None, name="if")
    for_each: list[Any] | str | None = None
    max_parallel: int | None = None


class Proposal(Struct, kw_only=True, omit_defaults=True):
    """What a model would do next. With no steps and no question, the work is done."""

    steps: list[ProposedStep] = []
    last: bool = False
    """Whether these steps finish the task, if they succeed."""
    criteria: list[str] = []
    """What the results must show. Only those that come with the first steps count."""
    skills: list[str] = []
    """The skills that it follows. Naming a deferred one loads it."""
    question: str | None = None
    """For the caller, in place of steps."""
    invalid: str | None = None
    """In place of the rest: why the model's reply is not a plan."""


class Filling(Struct, kw_only=True, omit_defaults=True):
    """One call of one tool that does all that a request asks. With no capability, the model declines."""

    capability: str | None = None
    input: dict[str, Any] = {}
    sure: bool = False
    """Whether the model is confident of both the tool and the input."""
    odds: float = 0.0
    """The probability that the model gave to calling this tool, if it can tell."""
    input_odds: dict[str, float] = {}
    """By input: the lowest probability that it gave to a token of the value."""


class Judgement(Struct, kw_only=True, omit_defaults=True):
    """A model's review of a task's results."""

    verdict: Literal["accept", "retry", "escalate"]
    reason: str = ""


class Written(Struct, kw_only=True, omit_defaults=True):
    """The answer that a model wrote."""

    text: str
