"""The policy in force. It is reloaded when its file changes, and a broken edit leaves the last good one in place."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard.security.keys import write_whole
from taskyard_scoper.policy import Policy, default_policy, load_policy

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class LivePolicy:
    current: Policy

    def __init__(self, node: Node) -> None:
        self.on_change: set[Callable[[], None]] = set()
        self._node = node
        self._path = node.settings.policy
        self._loaded = _content(self._path)
        self._apply(load_policy(self._path) if self._path else default_policy(secure=node.settings.is_secure))

    async def watch_file(self) -> None:
        seen = self._loaded
        while self._path:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, _content(self._path)
            # Half of a file that is being saved can be a valid policy, so wait until it holds still.
            if seen == self._loaded or seen != before:
                continue
            self._loaded = seen
            try:
                self._apply(load_policy(self._path))
            except TaskyardError as error:
                self._node.notes["warning"] = f"{error} The last good policy, {self.current.digest}, stays in force."
                log.error("%s", self._node.notes["warning"])

    def _apply(self, policy: Policy) -> None:
        # The audit names a policy by its digest, and this copy says what it was.
        copy = self._node.settings.data / "policies" / f"{policy.digest}.json"
        try:
            if not copy.exists():
                write_whole(copy, policy.document.encode())
        except OSError as error:
            log.warning("Cannot keep a copy of the policy in %s: %s.", copy.parent, error.strerror)
        self.current = policy
        for listener in self.on_change:
            listener()
        self._node.notes.pop("warning", None)
        self._node.notes["policy"] = policy.digest
        self._node.notes["policy_file"] = str(self._path or "")
        self._node.notes["policy_tools"] = list(policy.tools)
        source = self._path or f"the default: every scope for everyone, and the operators {policy.operators}"
        log.info("The policy %s is in force, from %s.", policy.digest, source)


def _content(path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError:
        return None
