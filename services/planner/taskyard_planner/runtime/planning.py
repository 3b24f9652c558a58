"""Gets a task its steps: as it lists them, by the router's rules, or round by round from a model."""

import asyncio
from collections.abc import Sequence

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest, expression_inputs
from taskyard.contract.messages import Choice, Route, RouteReply
from taskyard.contract.prompt import MODEL_AGENT, Offer, Prompt, Role
from taskyard.contract.references import escape
from taskyard.contract.spelling import squash
from taskyard.contract.task import Budget, Step, Task
from taskyard.journal.state import State
from taskyard.telemetry.masking import scrub
from taskyard_planner.adapters.clock import now
from taskyard_planner.engine.inputs import Concluded, Exporting, Inheritance, Planned
from taskyard_planner.engine.planning import preflight
from taskyard_planner.engine.planning.plan import subtask_capabilities
from taskyard_planner.model import prompt, rounds
from taskyard_planner.model.validation import vet
from taskyard_planner.runtime.context import PlannerContext

_SHORTLIST = 20
_BY_MODEL = Choice(reason="The model chose it.")
_FOR_MODEL = Choice(reason="The task is planned by a model.")

Next = Planned | Exporting | Concluded


async def first_plan(context: PlannerContext, state: State, task: Task, inherited: Inheritance) -> Next:
    if task.steps is not None:
        routing = await context.router.route_steps(state, task.steps, semantic=task.semantic)
        # A retry takes up the model's work too, or a task that was cut short would pass for a whole one.
        steered = inherited.by_model and task.planner != "rules" and await _may_plan(context, state)
        faults = {}
        if state.start.dry_run or preflight.is_needed(task.steps, routing.routes):
            faults = await _faults(context, state, task.steps, routing)
        inner = set(subtask_capabilities(task.steps))
        expressions = expression_inputs(sorted(inner), await context.catalog.tools()) if inner else {}
        return Planned(
            task.steps,
            task.parallel,
            routing,
            inherited,
            by_model=steered,
            expressions=expressions,
            on_failure=task.on_failure,
            faults={name: fault for name, fault in faults.items() if name not in inherited.reused},
        )
    thread = await context.threads.recall(state)
    routing = await context.router.route_text(state, task.text, thread.last)
    if task.planner == "model" or (task.planner == "auto" and (thread.model_asked or not routing.sure)):
        if await _may_plan(context, state):
            return await _Round(context, state, await context.catalog.tools()).begin()
        if task.planner == "model":
            model = _model_tool(await context.catalog.tools(), "plan")
            cause = f"it lacks the scope {model.scope}" if model else "this mesh has no model"
            routing.warnings.append(f"The task asked for a model's plan, but {cause}, so rules made the plan.")
    return await _by_rules(context, state, routing, 0)


async def _faults(context: PlannerContext, state: State, steps: list[Step], routing: RouteReply) -> dict[str, Error]:
    index = await context.catalog.index()
    faults = preflight.faults(steps, routing.routes, index)
    if unoffered := list(preflight.unoffered(steps, index)):
        # The router has the last word, since it waits for a mesh that is still starting, and suggests a name.
        routes = (await context.router.route_steps(state, [inner for _, inner in unoffered])).routes
        for name, inner in unoffered:
            if (route := routes.get(inner.capability or "")) and route.error:
                faults.setdefault(
                    name, Error(route.error.code, f"In step {inner.id!r} of its sub-task: {route.error.message}")
                )
    return faults


async def steer(context: PlannerContext, state: State, move: rounds.Move) -> Next:
    return await _Round(context, state, await context.catalog.tools()).make(move)


async def _may_plan(context: PlannerContext, state: State) -> bool:
    model = _model_tool(await context.catalog.tools(), "plan")
    return model is not None and bool(await context.scoper.allowed(state, [model]))


async def _by_rules(context: PlannerContext, state: State, routing: RouteReply, number: int) -> Next:
    if routing.error:
        raise TaskyardError(routing.error.code, " ".join([*routing.warnings, routing.error.message]))
    if routing.export:
        if earlier := await context.threads.last_answered(state):
            return Exporting(earlier)
        routing.question = "What should be exported? Ask for the data first, and then export it on the same thread."
    return Planned(routing.steps, True, routing, number=number)


def _model_tool(catalog: Sequence[Manifest], role: Role) -> Manifest | None:
    return next((tool for tool in catalog if tool.agent == MODEL_AGENT and tool.name == f"model-{role}"), None)


class _Round:
    """One addition to the plan of a task that a model steers."""

    def __init__(self, context: PlannerContext, state: State, catalog: list[Manifest]) -> None:
        self._context = context
        self._state = state
        self._catalog = catalog
        self._number = len(state.plans)
        self._rounds = context.settings.max_model_rounds
        self._request = scrub(state.start.text or "", state.known_secrets)
        self._warnings: list[str] = []

    async def begin(self) -> Next:
        """Context providers come first. Each gets the request as its one required input, if it has one."""
        steps: list[Step] = []
        routes = {}
        for name in () if self._state.start.dry_run else self._context.settings.context_tools:
            tools = prompt.by_capability(self._catalog).get(squash(name), [])
            if not tools:
                self._warnings.append(f"No tool offers the context provider {name!r} (TASKYARD_CONTEXT_TOOLS).")
            elif await self._context.scoper.allowed(self._state, tools):
                fields = dict.fromkeys(tools[0].input_schema.get("required", [])[:1], escape(self._request))
                steps.append(Step(id=f"context:{len(steps) + 1}", capability=name, input=fields))
                routes[name] = Route(tools=[tool.ref() for tool in tools], choice=_FOR_MODEL)
        if not steps:
            return await self.make(rounds.Ask("plan"))
        return Planned(steps, True, RouteReply(routes=routes, warnings=self._warnings), role="context")

    async def make(self, move: rounds.Move) -> Next:
        match move:
            case rounds.Ask():
                return await self._ask(move)
            case rounds.Vet():
                return await self._adopt(move)
            case rounds.UseRules():
                earlier = (await self._context.threads.recall(self._state)).last
                routing = await self._context.router.route_text(self._state, self._state.start.text, earlier)
                routing.warnings.insert(0, move.warning)
                return await _by_rules(self._context, self._state, routing, self._number)
        return Concluded(self._number, move.text, move.error, move.question)

    async def _adopt(self, move: rounds.Vet) -> Next:
        state = self._state
        before = {name for proposal in rounds.proposals(state)[:-1] for name in proposal.skills}
        shelf = await self._shelf(before)
        if unknown := next((name for name in move.proposal.skills if name not in shelf.skills), None):
            return await self.make(rounds.send_back(state, self._rounds, f"There is no skill {unknown[:80]!r}."))
        if not shelf.loaded.issuperset(move.proposal.skills):
            loaded = (
                "The skills that you named are loaded, and none of your steps has run. Plan with their instructions."
            )
            return await self.make(rounds.plan_again(state, self._rounds, loaded))
        # The model saw the first tool that the policy allows. A step with none goes on, to be denied on the record.
        keys = sorted({squash(step.capability) for step in move.proposal.steps} & shelf.tools.keys())
        tools = {key: shelf.tools[key][0] for key in keys}
        tools |= {key: tool for key, (tool, _) in (await self._first_allowed(shelf, keys)).items()}
        try:
            steps = vet(move.proposal, state, tools)
        except TaskyardError as error:
            return await self.make(rounds.send_back(state, self._rounds, error.message))
        if len(state.work) + len(steps) > (most := self._context.settings.max_steps):
            limit = Error("over_budget", f"The model's plan passes {most:,} steps (TASKYARD_MAX_STEPS).")
            return await self.make(rounds.give_up(state, limit))
        if not steps and not state.start.dry_run:
            return await self.make(rounds.Ask("review" if state.work else "answer"))
        routes = {
            name: Route(tools=[tool.ref() for tool in shelf.tools[squash(name)]], choice=_BY_MODEL)
            for step in steps
            if (name := step.capability)
        }
        return Planned(steps, True, RouteReply(routes=routes), number=self._number, by_model=True)

    async def _ask(self, ask: rounds.Ask) -> Next:
        state = self._state
        if (tool := _model_tool(self._catalog, ask.role)) is None:
            return await self.make(rounds.give_up(state, Error("no_tool", f"{MODEL_AGENT} has left the catalog.")))
        followed = prompt.followed_skills(state)
        shelf = await self._shelf(followed)
        if ask.role == "escalate":
            given = {"request": self._request, "reason": ask.feedback, "criteria": rounds.criteria_of(state)}
        else:
            brief = Prompt(
                request=self._request,
                history=await self._context.threads.history(state),
                context=prompt.observations(state, "context"),
                skills=[each for each in shelf.skill_offers() if ask.role == "plan" or each.id in followed],
                tools=await self._offers(shelf) if ask.role == "plan" else [],
                observations=prompt.observations(state, None),
                criteria=rounds.criteria_of(state),
                feedback=ask.feedback,
            )
            given = {"brief": msgspec.to_builtins(brief)}
        count = 1 + sum(step.role == ask.role for step in state.steps.values())
        budget = None if ask.role == "escalate" else self._share_of_time()
        return Planned(
            [Step(id=f"{ask.role}:{count}", capability=tool.name, input=escape(given), budget=budget)],
            True,
            RouteReply(routes={tool.name: Route(tools=[tool.ref()], choice=_FOR_MODEL)}, warnings=self._warnings),
            number=self._number,
            role=ask.role,
            rejected=ask.feedback if ask.rejected else None,
            artifacts=shelf.artifacts(followed) if ask.role == "answer" else {},
        )

    def _share_of_time(self) -> Budget | None:
        """Half of what is left, so that the task can go on without a model that hangs."""
        half = round((self._state.deadline - now()) / 2, 1)
        return Budget(seconds=half) if 0 < half < self._context.settings.model_wait_seconds else None

    async def _shelf(self, followed: set[str]) -> prompt.Shelf:
        skills = await self._context.scoper.allowed(self._state, prompt.skills_in(self._catalog))
        return prompt.shelf(self._catalog, [tool for tool, _ in skills], followed)

    async def _offers(self, shelf: prompt.Shelf) -> list[Offer]:
        """What the router finds nearest, what loaded skills name, and what those require, if the policy allows it."""
        ranked = map(squash, await self._context.router.rank(self._state, self._request))
        keys = [key for key in dict.fromkeys([*shelf.owned, *ranked]) if key in shelf.tools]
        allowed = await self._first_allowed(shelf, keys)
        chosen = dict(list(allowed.items())[: len(shelf.owned) + _SHORTLIST])
        required = {squash(name) for tool, _ in chosen.values() for name in tool.requires} & shelf.tools.keys()
        chosen |= await self._first_allowed(shelf, sorted(required - chosen.keys()))
        caller = self._state.caller
        troubles = await asyncio.gather(*(self._context.health.pattern(caller, tool) for tool, _ in chosen.values()))
        return [
            prompt.offer(key, tool, needs_approval=waits, trouble=trouble)
            for (key, (tool, waits)), trouble in zip(chosen.items(), troubles, strict=True)
        ]

    async def _first_allowed(self, shelf: prompt.Shelf, keys: list[str]) -> dict[str, tuple[Manifest, bool]]:
        found = await self._context.scoper.allowed(self._state, [tool for key in keys for tool in shelf.tools[key]])
        waits = {id(tool): needs_approval for tool, needs_approval in found}
        first = {key: next((tool for tool in shelf.tools[key] if id(tool) in waits), None) for key in keys}
        return {key: (tool, waits[id(tool)]) for key, tool in first.items() if tool}
