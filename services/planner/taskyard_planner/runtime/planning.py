"""Carries out `MakePlan`: fetches what the engine needs from the router, the scoper, the catalog and the thread."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import assert_never

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import MODEL_AGENT, Filling, Offer, Role
from taskyard.contract.messages.routing import RouteReply
from taskyard.contract.task import Step, Task
from taskyard.journal.state import State
from taskyard_planner.adapters.clock import now
from taskyard_planner.engine.inputs import Concluded, Exporting, Inheritance, Planned
from taskyard_planner.engine.planning import caller_tools, first_plan, model_steps, one_call, preflight
from taskyard_planner.model import prompt, rounds
from taskyard_planner.model.prompt import Allowed, Toolbox
from taskyard_planner.runtime import threads
from taskyard_planner.runtime.context import PlannerContext

Next = Planned | Exporting | Concluded


class Planning:
    """One addition to a task's plan."""

    def __init__(self, context: PlannerContext, state: State) -> None:
        self._context = context
        self._state = state

    async def first(self, task: Task, inherited: Inheritance) -> Next:
        await self._context.threads.join(self._state)
        first = await self._first(task, inherited)
        if self._state.start.tools and isinstance(first, Planned):
            known, by_rules = (await self._context.catalog.index()).by_capability, not (task.steps or first.role)
            first.routing.warnings += caller_tools.warnings(self._state, known, by_rules=by_rules)
        return first

    async def _first(self, task: Task, inherited: Inheritance) -> Next:
        context, state = self._context, self._state
        if task.steps is not None:
            routing = await self.route(task.steps, semantic=task.semantic)
            by_model = first_plan.resumes_model(task, inherited) and await self._may_use_model()
            index, faults = await context.catalog.index(), {}
            if preflight.is_needed(state, task.steps, routing.routes):
                # The router has the last word on a name that the catalog lacks, since it waits for a mesh to start.
                unoffered = preflight.unoffered(task.steps, index)
                inner_routes = (await context.router.route_steps(state, unoffered)).routes if unoffered else {}
                own = caller_tools.offered(state).values()
                known = preflight.ToolIndex([*index.forms, *own]) if own else index
                faults = preflight.faults(task, routing.routes, inner_routes, known, now(), is_subtask=state.depth > 0)
            return first_plan.as_listed(task, routing, inherited, faults, index.catalog, by_model=by_model)
        thread = await threads.recall(context, state)
        routing = await context.router.route_text(state, task.text, thread.last)
        if first_plan.wants_model(task, routing, answers_model=thread.model_asked):
            is_one_call = first_plan.is_one_call(task, routing, answers_model=thread.model_asked)
            if is_one_call and (asking := await self._ask_to_fill(routing.shortlist)):
                return asking
            if await self._may_use_model():
                return await self._first_round()
            routing.warnings += first_plan.without_model(task, rounds.tool_for("plan", await _tools(context)))
        return await self._by_rules(routing)

    async def next_round(self) -> Next:
        return await self._make(rounds.next_move(self._state, self._context.limits.max_model_rounds))

    async def route(self, steps: list[Step], *, semantic: bool) -> RouteReply:
        if own := caller_tools.routes(self._state, steps):
            steps = [Step(capability=name) for step in steps for name in step.capabilities if name not in own]
        routing = await self._context.router.route_steps(self._state, steps, semantic=semantic)
        routing.routes |= own
        return routing

    async def _by_rules(self, routing: RouteReply) -> Next:
        to_export = []
        if routing.export:
            to_export = await threads.data(self._context, self._state, routing.extent, as_files=routing.form == "csv")
        return first_plan.by_rules(self._state, routing, to_export)

    async def _rules_again(self, *warnings: str) -> Next:
        routing = await self._route_again()
        routing.warnings[:0] = warnings
        return await self._by_rules(routing)

    async def _route_again(self) -> RouteReply:
        context, state = self._context, self._state
        return await context.router.route_text(state, state.start.text, (await threads.recall(context, state)).last)

    async def _ask_to_fill(self, shortlist: list[str]) -> Planned | None:
        context, state, ask = self._context, self._state, rounds.Ask("fill")
        if (tool := await self._model_tool("fill")) is None:
            return None
        box = await self._toolbox(set())
        allowed = await self._allowed(box.tools_for(one_call.keys(box, shortlist)))
        if not (offers := one_call.offers(box, shortlist, allowed)):
            return None
        shown = prompt.build(state, ask, box, offers, await context.threads.history(state))
        return model_steps.to_ask(state, ask, tool, shown, box, now(), context.limits)

    async def _ground(self, filling: Filling, warnings: Sequence[str]) -> Next:
        if filling.capability:
            box = await self._toolbox(set())
            allowed = await self._allowed(box.tools_for(one_call.keys(box, [filling.capability])))
            today = datetime.fromtimestamp(self._state.started_at, UTC).astimezone().date()
            if planned := one_call.planned(self._state, filling, box, allowed, today):
                if planned.routing.question and one_call.yields_to(
                    routing := await self._route_again(), planned, filling
                ):
                    return await self._by_rules(routing)
                return planned
        return await (self._first_round() if await self._may_use_model() else self._rules_again(*warnings))

    async def _first_round(self) -> Next:
        wanted = model_steps.context_tools(self._state, await _tools(self._context), self._context.limits)
        allowed = await self._allowed([tool for tools in wanted.values() for tool in tools])
        if (for_context := model_steps.for_context(self._state, wanted, allowed)).steps:
            return for_context
        if isinstance(first := await self._make(rounds.Ask("plan")), Planned):
            first.routing.warnings += for_context.routing.warnings
        return first

    async def _make(self, move: rounds.Move) -> Next:
        context, state = self._context, self._state
        match move:
            case rounds.Ask():
                return await self._ask(move)
            case rounds.Validate():
                box = await self._toolbox(prompt.followed_skills(state, but_last=True))
                allowed = await self._allowed(box.tools_for(box.used_by(move.proposal)))
                outcome = model_steps.proposed(state, move.proposal, box, allowed, context.limits)
                return outcome if isinstance(outcome, Planned) else await self._make(outcome)
            case rounds.Ground():
                return await self._ground(move.filling, move.warnings)
            case rounds.UseRules():
                return await self._rules_again(move.warning)
            case rounds.End():
                return Concluded(len(state.plans), move.text, move.error, move.question)
            case _:
                assert_never(move)

    async def _ask(self, ask: rounds.Ask) -> Next:
        context, state = self._context, self._state
        if (tool := rounds.tool_for(ask.role, await _tools(context))) is None:
            return await self._make(rounds.give_up(state, Error("no_tool", f"{MODEL_AGENT} has left the catalog.")))
        box = await self._toolbox(prompt.followed_skills(state))
        offers = await self._offers(box) if ask.role == "plan" else []
        shown = prompt.build(state, ask, box, offers, await context.threads.history(state))
        return model_steps.to_ask(state, ask, tool, shown, box, now(), context.limits)

    async def _offers(self, box: Toolbox) -> list[Offer]:
        context, state = self._context, self._state
        nearest = box.nearest(await context.router.rank(state, prompt.request(state)))
        allowed = await self._allowed(box.tools_for([*nearest, *box.required_by(box.tools_for(nearest))]))
        chosen = box.shortlist(nearest, allowed)
        troubles = await asyncio.gather(*(context.health.pattern(state.caller, tool) for tool in chosen.values()))
        return [
            prompt.offer(key, tool, needs_approval=allowed.needs_approval(tool), trouble=trouble)
            for (key, tool), trouble in zip(chosen.items(), troubles, strict=True)
        ]

    async def _toolbox(self, followed: set[str]) -> Toolbox:
        catalog = await _tools(self._context)
        skills = await self._context.scoper.allowed(self._state, prompt.skills_in(catalog))
        return caller_tools.added_to(prompt.toolbox(catalog, [tool for tool, _ in skills], followed), self._state)

    async def _may_use_model(self) -> bool:
        return await self._model_tool("plan") is not None

    async def _model_tool(self, role: Role) -> Manifest | None:
        """model-agent's tool for a role, if it has one and the task may use it."""
        tool = rounds.tool_for(role, await _tools(self._context))
        return tool if tool and await self._context.scoper.allowed(self._state, [tool]) else None

    async def _allowed(self, tools: Sequence[Manifest]) -> Allowed:
        return Allowed(await self._context.scoper.allowed(self._state, tools))


async def _tools(context: PlannerContext) -> Sequence[Manifest]:
    """The catalog's tools. Its own `tools` would fail the task during an outage, where `index` waits."""
    return (await context.catalog.index()).catalog
