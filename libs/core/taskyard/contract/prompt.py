"""What the planner tells a model, and what it takes back. Each is the input or the output of a journaled step."""

from typing import Any, Literal

from msgspec import Struct

MODEL_AGENT = "model-agent"
"""Only its tools are asked to plan, so that a stranger's agent cannot take the job by offering them."""
SKILL_AGENTS = (MODEL_AGENT, "bridge-agent")
"""Only their skills reach a prompt."""

Role = Literal["context", "plan", "review", "escalate", "answer"]
"""Of a step that serves the planner and is not part of the Result. All but `context` run the tool `model-<role>`."""


class Exchange(Struct):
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
    output: str | None = None
    error: str | None = None


class Prompt(Struct, kw_only=True, omit_defaults=True):
    request: str
    history: list[Exchange] = []
    context: list[Observation] = []
    skills: list[SkillOffer] = []
    tools: list[Offer] = []
    observations: list[Observation] = []
    criteria: list[str] = []
    feedback: str | None = None
    """Why the last plan was sent back, or what the reviewer found missing."""


class ProposedStep(Struct, kw_only=True, omit_defaults=True):
    id: str = ""
    capability: str
    input: dict[str, Any] = {}
    needs: list[str] = []


class Proposal(Struct, kw_only=True, omit_defaults=True):
    """With no steps and no question, the work is done."""

    steps: list[ProposedStep] = []
    last: bool = False
    """Whether these steps finish the task, if they succeed."""
    criteria: list[str] = []
    """What the results must show. Only those that come with the first steps count."""
    skills: list[str] = []
    """The skills that it follows. Naming a deferred one loads it."""
    question: str | None = None
    invalid: str | None = None
    """In place of the rest: why the model's reply is not a plan."""


class Judgement(Struct, kw_only=True, omit_defaults=True):
    verdict: Literal["accept", "retry", "escalate"]
    reason: str = ""


class Written(Struct, kw_only=True, omit_defaults=True):
    text: str
