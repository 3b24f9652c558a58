"""The scoper: applies the policy to each step, and signs a token for the first tool that it allows."""

import contextlib
from collections.abc import AsyncIterator

from taskyard import subjects, tokens
from taskyard.bus import streams
from taskyard.errors import Error
from taskyard.messages import Role, RoleRequest, ScopeReply, ScopeRequest, StepToScope, Verdict
from taskyard.policy import OPEN, load_policy
from taskyard.service import Node, Service
from taskyard_scoper.key import load_key


class Scoper:
    def __init__(self, node: Node) -> None:
        self.policy = load_policy(node.settings.policy) if node.settings.policy else OPEN
        self.key = load_key(node.settings.data)
        self._kid = tokens.key_id(self.key.public_key())

    async def scope(self, request: ScopeRequest) -> ScopeReply:
        return ScopeReply(verdicts=[self._verdict(request, step) for step in request.steps])

    async def role(self, request: RoleRequest) -> Role:
        return Role(operator=self.policy.is_operator(request.caller))

    def _verdict(self, request: ScopeRequest, step: StepToScope) -> Verdict:
        denials: list[Error] = []
        for tool in step.tools:
            if denial := self.policy.denial(request.caller, request.scopes, tool):
                denials.append(denial)
                continue
            if tool.risk == "high" and not (step.approved and not denials):
                return Verdict(denials=denials, needs_approval=tool.risk, policy=self.policy.digest)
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
            token = tokens.sign(binding, request.deadline, self.key, self._kid)
            return Verdict(denials=denials, token=token, policy=self.policy.digest)
        return Verdict(denials=denials, policy=self.policy.digest)


@contextlib.asynccontextmanager
async def _serve(node: Node) -> AsyncIterator[None]:
    scoper = Scoper(node)
    await streams.create_streams(node.bus, node.settings)
    await tokens.publish_key(node.bus, scoper.key.public_key())
    await node.respond(subjects.SCOPE, ScopeRequest, scoper.scope)
    await node.respond(subjects.ROLE, RoleRequest, scoper.role)
    yield


service = Service("scoper", _serve)
