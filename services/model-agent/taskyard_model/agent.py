"""The tools of model-agent. Each of fill, plan, review and answer is one request to a language model.

It calls nobody but the provider and its identity service, and makes no check for new versions.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from taskyard import Agent, Context, TaskyardError, ToolError
from taskyard.providers import Filling, Judgement, Prompt, Proposal, Written
from taskyard_model.prompting import ChatMessages, chat_messages
from taskyard_model.replies import (
    PLAIN_PLAN,
    SCHEMAS,
    AnswerText,
    read_filling,
    read_judgement,
    read_plan,
    without_reasoning,
)
from taskyard_model.settings import ModelSettings

if TYPE_CHECKING:
    from taskyard_model.calls import LanguageModel
    from taskyard_model.local.model import LocalModel

log = logging.getLogger(__name__)

NAME = "model-agent"
"""The planner asks the agent of this name, and no other, to plan."""
_SCOPE = "model:read"


def build() -> Agent:
    settings = ModelSettings.load()
    models = _connect(settings) if settings.choices else {}
    local = _local_model(settings)

    async def lifespan() -> AsyncIterator[None]:
        guessed = {
            settings.choices[role]: each.prices.rates[0] for role, each in models.items() if each.prices.is_guess
        }
        for choice, rate in guessed.items():
            log.warning(
                "No price is known for %s, so it is charged its provider's highest: %g USD for a million tokens in, "
                "and %g out. Give its own with TASKYARD_MODEL_PRICES=%s=IN/OUT.",
                *(choice, rate.input, rate.output, choice.name),
            )
        if settings.skills:
            from taskyard_skills.offering import check_tools

            await check_tools(agent)
        async with contextlib.AsyncExitStack() as stack:
            for each in set(models.values()):
                await stack.enter_async_context(each.model)
            if local:
                await stack.enter_async_context(local.loaded())
            yield

    # The local model makes one call at a time, so a replica leaves the queue to the others.
    agent = Agent(NAME, concurrency=32 if models else 2, lifespan=lifespan)
    if local:
        _offer_local(agent, local, settings)
    if models:
        _offer_hosted(agent, models, settings)
    if settings.skills:
        from taskyard_skills.offering import offer_folder

        offer_folder(agent, settings.skills.expanduser())
    return agent


def _offer_local(agent: Agent, model: "LocalModel", settings: ModelSettings) -> None:
    # It costs no money and always gives the same reply, so another replica may repeat a call that a crash cut short.
    @agent.tool(
        scope=_SCOPE,
        risk="low",
        text="never",
        idempotent=True,
        retries=0,
        timeout=settings.seconds * 1.05,
        meter=model.meter,
    )
    async def model_fill(brief: dict[str, Any], ctx: Context) -> Filling:
        """Ask the local model for the one call that does what a request asks."""
        return await model.fill(_prompt("fill", brief, ctx), ctx)


def _offer_hosted(agent: Agent, models: dict[str, "LanguageModel"], settings: ModelSettings) -> None:
    def model_tool(role: str) -> Callable[[Callable[..., Any]], object]:
        """Declare the tool for a role. It is not idempotent, so that a call is claimed, and is never paid for twice."""
        meter = models[role].meter(
            chat_messages(role, Prompt(request="", may_branch=role == "plan"), settings), SCHEMAS.get(role)
        )
        seconds = settings.seconds * 1.05
        return agent.tool(name=f"model-{role}", scope=_SCOPE, risk="low", text="never", timeout=seconds, meter=meter)

    def messages(role: str, brief: dict[str, Any], ctx: Context) -> ChatMessages:
        return chat_messages(role, _prompt(role, brief, ctx), settings)

    if "fill" in models:

        @model_tool("fill")
        async def model_fill(brief: dict[str, Any], ctx: Context) -> Filling:
            """Ask the model for the one call that does what a request asks."""
            reply = await models["fill"].ask(messages("fill", brief, ctx), "fill", SCHEMAS["fill"], ctx)
            if reply.cut and reply.by_budget:
                raise ToolError("over_budget", f"The model's reply was cut at {reply.limit}.")
            return Filling() if reply.cut else read_filling(reply.response)

    @model_tool("plan")
    async def model_plan(brief: dict[str, Any], ctx: Context) -> Proposal:
        """Ask the model for a task's next steps."""
        may_branch = brief.get("may_branch") is True
        schema = SCHEMAS["plan"] if may_branch else PLAIN_PLAN
        reply = await models["plan"].ask(messages("plan", brief, ctx), "plan", schema, ctx)
        if reply.cut and reply.by_budget:
            raise ToolError("over_budget", f"The model's plan was cut at {reply.limit}.")
        if reply.cut:
            return Proposal(invalid=f"The reply was cut at {reply.limit}. Give a shorter plan.")
        return read_plan(reply.response, may_branch=may_branch)

    @model_tool("review")
    async def model_review(brief: dict[str, Any], ctx: Context) -> Judgement:
        """Ask the model whether a task's results meet its criteria."""
        reply = await models["review"].ask(messages("review", brief, ctx), "review", SCHEMAS["review"], ctx)
        if reply.cut:
            raise ToolError(reply.failure, f"The model's review was cut at {reply.limit}.")
        return read_judgement(reply.response)

    @model_tool("answer")
    async def model_answer(brief: dict[str, Any], ctx: Context) -> Written:
        """Ask the model to write a task's answer."""
        answer = AnswerText()

        async def write(piece: str) -> None:
            if added := answer.add(piece):
                await ctx.stream(added)

        reply = await models["answer"].stream(messages("answer", brief, ctx), write, ctx)
        # Only now can it be known that a model which never did so before opened with its reasoning.
        if (text := without_reasoning(reply.response.text or "")) != reply.response.text:
            answer = AnswerText()
            answer.add(text)
        if not answer.text:
            raise ToolError(reply.failure, f"The model wrote nothing{f' within {reply.limit}' if reply.cut else ''}.")
        if reply.cut:
            await write(f"…\n\nThe answer was cut at {reply.limit}.")
        return Written(text=answer.text)

    @agent.tool(scope=_SCOPE, risk="high", text="never", idempotent=True, timeout=30)
    async def model_escalate(request: str, reason: str, criteria: list[str]) -> dict[str, bool]:
        """The reviewer left a task's results to an operator. Approve this to have them answered."""
        return {"approved": True}


def _prompt(role: str, brief: dict[str, Any], ctx: Context) -> Prompt:
    """The tools' input field `brief` holds a Prompt. Journals store it under that name."""
    try:
        return msgspec.convert(brief, Prompt)
    except msgspec.ValidationError as error:
        ctx.charge()
        raise ToolError("invalid_input", f"model-{role} cannot take this brief: {error}.") from None


def _local_model(settings: ModelSettings) -> "LocalModel | None":
    if settings.local is None:
        return None
    try:
        from taskyard_model.local.model import LocalModel
    except ImportError as error:
        raise _lacks("local", error) from None
    return LocalModel(settings.local, settings)


def _lacks(extra: str, error: ImportError) -> TaskyardError:
    message = f"{NAME} needs the {extra} extra: pip install 'taskyard[{extra}]'. {str(error).rstrip('.')}."
    return TaskyardError("unavailable", message)


def _connect(settings: ModelSettings) -> dict[str, "LanguageModel"]:
    """The model for each role. Roles with one model share its connections."""
    try:
        from taskyard_model.calls import LanguageModel

        models = {choice: LanguageModel(choice, settings) for choice in set(settings.choices.values())}
    except ImportError as error:
        raise _lacks("model", error) from None
    return {role: models[choice] for role, choice in settings.choices.items()}
