"""The lines in which steps wait for their turn, and whose turn is next. It is pure: the limiter gives it the time.

A step waits first for its key, if its tool has an exclusive input, and then in its tool's line, for the rate.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from taskyard.contract.limits import LIMITS_FORMAT, QueueReason

_GATHER_SECONDS = 0.05
"""Tasks that were sent together start side by side. So a free key waits this long, and goes to the one sent first."""
_CATCH_UP_SECONDS = 0.1
"""How far turns may bunch up after a timer has been late, so that a high rate is still reached."""
_MARGIN = 1.04
"""Wider than the replicas' own, so that a call which was delayed does not leave all later ones waiting in a worker."""
_MOST_UNANSWERED = 256
"""Turns of one tool that are on their way. It keeps a resume from waking every parked task at once."""

ToolId = tuple[str, str]
"""An agent, and one of its tools."""


class Ticket(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """What a step needs of the limiter. If it neither waits nor holds a key, it needs nothing more."""

    format: int = 0
    id: str
    caller: str
    task_id: str
    step: str
    agent: str
    tool: str
    number: int
    arrived_at: float
    index: int = 0
    """The step's place in its plan, which orders those that arrived together."""
    is_first: bool = False
    """It arrived with its task."""
    priority: int = 0
    key: str = ""
    """Stands for the value of the tool's exclusive input."""
    waits: bool = False
    holds_key: bool = False
    reason: QueueReason = "rate"
    not_before: float = 0.0

    @property
    def tool_id(self) -> ToolId:
        return self.agent, self.tool

    @property
    def is_open(self) -> bool:
        return self.waits or (self.holds_key and bool(self.key))

    @property
    def is_known(self) -> bool:
        return self.format <= LIMITS_FORMAT


class _Line:
    """Each caller has places in the line, and fills them with its own tickets by priority."""

    def __init__(self, opens_at: float = 0.0) -> None:
        self.opens_at = opens_at
        self._tickets: dict[str, list[tuple[int, float, int, str]]] = {}
        self._places: dict[str, list[float]] = {}

    def __bool__(self) -> bool:
        return bool(self._tickets)

    def add(self, ticket: Ticket) -> None:
        bisect.insort(self._tickets.setdefault(ticket.caller, []), _rank(ticket))
        bisect.insort(self._places.setdefault(ticket.caller, []), ticket.arrived_at)

    def discard(self, ticket: Ticket) -> None:
        ranks = self._tickets.get(ticket.caller, [])
        at = bisect.bisect_left(ranks, _rank(ticket))
        if ranks[at : at + 1] == [_rank(ticket)]:
            place = bisect.bisect_left(self._places[ticket.caller], ticket.arrived_at)
            self._pop(ticket.caller, at, min(place, len(ranks) - 1))

    def pop_by_arrival(self) -> str:
        return self._pop(min(self._places, key=lambda caller: self._places[caller][0]), 0, 0)

    def next_caller(self, least: Mapping[str, int]) -> str | None:
        """Whose turn it is. It passes over a caller whose best priority is under the one in `least`."""
        best = ((caller, -ranks[0][0]) for caller, ranks in self._tickets.items())
        return next((caller for caller, priority in best if priority >= least.get(caller, priority)), None)

    def pop_for(self, caller: str) -> str:
        """The caller then goes to the back, so that its backlog does not delay another's step."""
        self._tickets[caller] = self._tickets.pop(caller)
        return self._pop(caller, 0, 0)

    def _pop(self, caller: str, rank: int, place: int) -> str:
        *_, ticket_id = self._tickets[caller].pop(rank)
        del self._places[caller][place]
        if not self._tickets[caller]:
            del self._tickets[caller], self._places[caller]
        return ticket_id


def _rank(ticket: Ticket) -> tuple[int, float, int, str]:
    return -ticket.priority, ticket.arrived_at, ticket.index, ticket.id


class Turns(NamedTuple):
    tickets: list[Ticket]
    next_at: float
    """When time alone brings more. It is infinite if it never does."""


class _Tool:
    """All that waits for one tool."""

    def __init__(self) -> None:
        self.line = _Line()
        self.last_turn = -math.inf
        self.not_before = 0.0
        self.key_lines: dict[str, _Line] = {}
        self.free_keys: dict[str, None] = {}
        """Those that have a line and no holder."""
        self.holders: dict[str, set[str]] = {}
        """By key. There is more than one only if two limiters have overlapped."""
        self.delayed: dict[str, float] = {}
        """The tickets that join `line` at a later time."""
        self.unanswered: set[str] = set()
        """The tickets that have been given a turn, and whose step has not yet said so."""


class Lines:
    def __init__(self) -> None:
        self.tickets: dict[str, Ticket] = {}
        self.served: dict[str, float] = {}
        """The tickets that have had their turn, and when."""
        self._tools: dict[ToolId, _Tool] = {}

    def put(self, ticket: Ticket, now: float) -> None:
        """Take in a ticket, or the news that it has changed. The same ticket again changes nothing."""
        before = self.tickets.get(ticket.id)
        if before == ticket:
            return
        if before and before.id not in self.served and structs.replace(before, number=ticket.number) == ticket:
            # A step renews its ticket while it waits. Leaving the line for that could cost its caller its turn.
            self.tickets[ticket.id] = ticket
            return
        tool = self._tools.setdefault(ticket.tool_id, _Tool())
        # A step keeps a key that it has just been given, though it may not have heard of that yet.
        holds = ticket.holds_key or ticket.id in tool.holders.get(ticket.key, ())
        if before:
            self._remove(before)
        if not ticket.is_open:
            return
        self.tickets[ticket.id] = ticket
        if ticket.reason == "rate":
            tool.not_before = max(tool.not_before, ticket.not_before)
        if ticket.key and not holds:
            if ticket.key not in tool.key_lines:
                tool.key_lines[ticket.key] = _Line(now + _GATHER_SECONDS * ticket.is_first)
            tool.key_lines[ticket.key].add(ticket)
        elif ticket.waits:
            tool.delayed[ticket.id] = ticket.not_before
        else:
            self.served[ticket.id] = now
        if ticket.key:
            if holds:
                tool.holders.setdefault(ticket.key, set()).add(ticket.id)
            _update_key(tool, ticket.key)

    def turns(self, now: float, interval_of: Callable[[ToolId], float], is_paused: Callable[[ToolId], bool]) -> Turns:
        """Give every turn that is due."""
        given: list[Ticket] = []
        times = [math.inf]
        for name, tool in self._tools.items():
            if (tool.free_keys or tool.delayed or tool.line) and not is_paused(name):
                times += self._hand_out_keys(tool, now)
                times += self._serve(tool, now, interval_of(name) * _MARGIN, given)
        return Turns(given, min(times))

    def waiting(self) -> Counter[ToolId]:
        return Counter(ticket.tool_id for ticket in self.tickets.values() if ticket.id not in self.served)

    def _hand_out_keys(self, tool: _Tool, now: float) -> list[float]:
        for key in [key for key in tool.free_keys if tool.key_lines[key].opens_at <= now]:
            ticket = self.tickets[tool.key_lines[key].pop_by_arrival()]
            tool.holders[key] = {ticket.id}
            tool.delayed[ticket.id] = ticket.not_before
            _update_key(tool, key)
        for ticket_id in [each for each, at in tool.delayed.items() if at <= now]:
            del tool.delayed[ticket_id]
            tool.line.add(self.tickets[ticket_id])
        return [*(tool.key_lines[key].opens_at for key in tool.free_keys), *tool.delayed.values()]

    def _serve(self, tool: _Tool, now: float, interval: float, given: list[Ticket]) -> list[float]:
        # Steps that are let go together may start in any order. So a less urgent one waits until the others are sent.
        under_way = sorted((self.tickets[each] for each in tool.unanswered), key=lambda ticket: ticket.priority)
        least = {ticket.caller: ticket.priority for ticket in under_way}
        while len(tool.unanswered) < _MOST_UNANSWERED and (caller := tool.line.next_caller(least)) is not None:
            due = max(tool.last_turn + interval, tool.not_before if interval else 0.0)
            if due > now:
                return [due]
            tool.last_turn = due if now - due <= _CATCH_UP_SECONDS else now
            given.append(ticket := self.tickets[tool.line.pop_for(caller)])
            least[caller] = ticket.priority
            tool.unanswered.add(ticket.id)
            self.served[ticket.id] = now
        return []

    def _remove(self, ticket: Ticket) -> None:
        tool = self._tools[ticket.tool_id]
        del self.tickets[ticket.id]
        self.served.pop(ticket.id, None)
        tool.delayed.pop(ticket.id, None)
        tool.unanswered.discard(ticket.id)
        tool.line.discard(ticket)
        if ticket.key:
            tool.holders.get(ticket.key, set()).discard(ticket.id)
            tool.key_lines.get(ticket.key, _Line()).discard(ticket)
            _update_key(tool, ticket.key)


def _update_key(tool: _Tool, key: str) -> None:
    if not tool.holders.get(key):
        tool.holders.pop(key, None)
    if not tool.key_lines.get(key):
        tool.key_lines.pop(key, None)
    if key in tool.key_lines and key not in tool.holders:
        tool.free_keys[key] = None
    else:
        tool.free_keys.pop(key, None)
