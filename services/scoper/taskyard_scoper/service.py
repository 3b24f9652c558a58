"""The scoper: applies the policy to each step, and signs a token for the first tool that it allows."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec

from taskyard.bus import blobs, streams
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import Payload
from taskyard.contract.messages.scoping import (
    ExplainReply,
    ExplainRequest,
    PolicyDecision,
    Role,
    RoleRequest,
    ScopeReplies,
    ScopeReply,
    ScopeRequest,
    ScopeRequests,
    StepToScope,
    UndoToScope,
)
from taskyard.runtime.requests import respond
from taskyard.runtime.service import Node, Service
from taskyard.security import tokens
from taskyard_scoper import decisions
from taskyard_scoper.live_policy import LivePolicy
from taskyard_scoper.pins import PinPublisher
from taskyard_scoper.policy import Policy, default_policy
from taskyard_scoper.signer import Signer


class Scoper:
    def __init__(self, node: Node) -> None:
        self.policy = LivePolicy(node)
        self.signer = Signer(node)
        self._node = node
        self._has_no_policy = node.settings.policy is None

    async def scope(self, request: ScopeRequest) -> ScopeReply:
        await self.signer.publish_key()
        return ScopeReply(verdicts=[await self._decide(self.policy.current, request, step) for step in request.steps])

    async def scope_many(self, many: ScopeRequests) -> ScopeReplies:
        replies = [await self.scope(request) for request in many.requests]
        self._node.handled += len(replies)
        return ScopeReplies(replies=replies)

    async def role(self, request: RoleRequest) -> Role:
        policy = self.policy.current
        if request.logged_in and self._has_no_policy:
            # The gateway vouches for this caller's name, as NATS does on a secure mesh, so the same default holds.
            policy = default_policy(secure=True)
        has_scope = request.scope is not None and decisions.has_scope(policy, request.caller, request.scope)
        return Role(operator=policy.is_operator(request.caller), has_scope=has_scope)

    async def explain(self, request: ExplainRequest) -> ExplainReply:
        policy = self.policy.current
        caller, given, scopes = request.caller, request.input, request.scopes
        return ExplainReply(tools=[decisions.explain(policy, caller, tool, given, scopes) for tool in request.tools])

    async def _decide(self, policy: Policy, request: ScopeRequest, step: StepToScope) -> PolicyDecision:
        ceiling = policy.rule_for(request.caller).budget
        decision = PolicyDecision(policy=policy.digest, ceiling=ceiling.as_budget if ceiling else None)
        if step.undo and (denial := await self._undo_denial(policy, request, step.undo)):
            decision.undo_denial = denial
            return decision
        given = await self._read_input(policy, step.tools, step.input)
        for tool in step.tools:
            found = decisions.decide(policy, request.caller, request.scopes, tool, given)
            if found.denial:
                decision.denials.append(found.denial)
                continue
            # An operator approved the first tool alone, so a fallback needs its own approval.
            if found.needs_approval and (decision.denials or not step.approved):
                decision.needs_approval = found.risk
                break
            binding = tokens.Binding(
                request.caller,
                request.task_id,
                request.run,
                step.step,
                step.attempt,
                tool.agent,
                tool.name,
                tool.scope,
                tokens.input_digest(step.input),
            )
            over_ceiling = max(0.0, request.seconds - ceiling.seconds) if ceiling and ceiling.seconds else 0.0
            decision.token = self.signer.sign(binding, request.deadline - over_ceiling)
            break
        return decision

    async def _undo_denial(self, policy: Policy, request: ScopeRequest, undo: UndoToScope) -> Error | None:
        given = await self._read_input(policy, undo.tools, undo.input)
        return decisions.undo_denial(policy, request.caller, request.scopes, undo.tools, given, undo.unknown)

    async def _read_input(self, policy: Policy, tools: Sequence[ToolRef], input: Payload) -> Any:
        """The input, or None if no decision depends on it, since a large one has to be fetched."""
        if not any(decisions.reads_input(policy, tool) for tool in tools):
            return None
        return msgspec.json.decode(await blobs.unpack(self._node.bus, input))


@contextlib.asynccontextmanager
async def _serve(node: Node) -> AsyncIterator[None]:
    scoper = Scoper(node)
    await streams.create_streams(node.bus, node.settings)
    await scoper.signer.publish_key()
    pins = PinPublisher(node, scoper.policy)
    await pins.publish()
    node.spawn(pins.keep_published())
    node.spawn(scoper.signer.watch_file())
    node.spawn(scoper.policy.watch_file())
    await respond(node, subjects.SCOPE, ScopeRequest, scoper.scope, hot=True)
    await respond(node, subjects.SCOPE_MANY, ScopeRequests, scoper.scope_many, hot=True, counted=False)
    await respond(node, subjects.ROLE, RoleRequest, scoper.role)
    await respond(node, subjects.EXPLAIN, ExplainRequest, scoper.explain)
    yield


service = Service("scoper", _serve)
