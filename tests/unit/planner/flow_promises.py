"""What must hold of a plan with every kind of step.

What happened is read from the agents' and the senders' own records. It is held against the plan, and against what the
Results say. The journal gives only the times of things, and which task is whose.
"""

import itertools
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from taskyard.contract.result import Outcome
from taskyard.journal import facts
from taskyard.journal.result import result_of

_WRITES = ("write", "put")
_LATEST_WAKE = 120
"""Seconds. Crashes and lost messages may delay a timer, each by a lease or two."""


def check(run):
    if not run.roots:
        raise AssertionError(f"the plan was rejected: {run.rejections['task'].error}")
    seen = _Seen(run)
    for promise in (_branches, _loops, _undos, _undo_order, _effects_accounted_for, _retries, _signals, _clocks):
        promise(seen)


class _Wait(NamedTuple):
    task_id: str
    fact: facts.WaitBegan
    began: float
    ended: float
    timed_out: bool
    number: int | None
    """That of the signal which it took."""


class _Seen:
    def __init__(self, run):
        self.run, self.scenario, self.work, self.undos = run, run.scenario, run.world.work, run.world.undos
        self.states = {task_id: run.state(task_id) for task_id in run.journals}
        self.results = {task_id: result_of(state, secrets=True) for task_id, state in self.states.items()}
        self.waits = list(self._waits())

    def node(self, step):
        return self.scenario.nodes[step.partition("[")[0]]

    def ended_at(self, task_id):
        return self.run.journals[task_id][-1].at

    def succeeded(self, task_id, step):
        return self.states[task_id].steps[step].succeeded

    def holders(self, task_id, step):
        """A step, and then each step that holds it, outwards, with their tasks."""
        yield task_id, step
        if parent := self.states[task_id].start.parent:
            yield from self.holders(parent.task_id, parent.step)

    def names(self, task_id, step):
        """What the topmost task's Result calls a step, and each step that holds it, outermost first."""
        parent = self.states[task_id].start.parent
        if parent is None:
            return [step]
        above = self.names(parent.task_id, parent.step)
        between = [task_id] if self.node(parent.step).kind == "spawn" else []
        return [*above, ".".join([above[-1], *between, step])]

    def receipt(self, task_id, step):
        """That of a step which succeeded."""
        output = self.states[task_id].outputs[step]
        return output.get("receipt") or output["task_id"]

    def origin(self, undo):
        """The step whose success an undo takes back."""
        root = self.run.root_of(undo.steps[0][0])
        for task_id in (each for each in self.states if self.run.root_of(each) == root):
            for step in self.states[task_id].steps.values():
                has_run = step.succeeded and step.attempts and not step.undoes
                if has_run and self.receipt(task_id, step.id) == undo.receipt:
                    return task_id, step.id
        raise AssertionError("an undo ran for a step that did not succeed")

    def undos_of(self, work):
        """Its own undo, and those of the steps that hold it, which stand in for it."""
        receipts = {work.receipt}
        tasks = {task_id for call in work.steps for task_id, _ in self.holders(*call)}
        for task_id, state in self.states.items():  # In a retry, a tool may hold a sub-task of the task before.
            holders = (step for step in state.steps.values() if step.succeeded and tasks.intersection(step.subtasks))
            receipts |= {self.receipt(task_id, step.id) for step in holders}
        return [undo for undo in self.undos if undo.receipt in receipts]

    def _waits(self):
        for task_id, journal in self.run.journals.items():
            for began, fact in journal:
                if isinstance(fact, facts.WaitBegan):
                    result = self.results[task_id].results[fact.step]
                    ends = facts.WaitEnded | facts.Fail
                    own = [at for at, each in journal if isinstance(each, ends) and each.step == fact.step]
                    data = (result.output or {}).get("data")
                    stops = (at for at, each in journal if isinstance(each, facts.Stop | facts.Finish))
                    ended = own[0] if own else next(stops)
                    yield _Wait(task_id, fact, began, ended, bool(own) and not data, data and data["number"])


def _branches(seen):
    wanted = set(seen.scenario.runs)
    for work in seen.work:
        assert (work.node, work.at) in wanted, "a step ran that is not taken"
        assert not any(node.is_undo_denied for node in work.node.lineage), "a step ran whose undo is denied"
    for result in seen.results.values():
        for name, step in result.results.items():
            if step.outcome is not Outcome.FAILED:
                assert step.success == seen.node(name).is_taken, "a step has the wrong outcome"


def _loops(seen):
    for result in seen.results.values():
        for name, step in result.results.items():
            if step.success and (loop := seen.node(name)).indexes is not None:
                assert len(step.output["items"]) == len(loop.indexes), "a loop lacks an item"
                if loop.kind != "task":
                    indexes = [int(item["at"].rpartition("_")[2]) for item in step.output["items"]]
                    assert indexes == loop.indexes, "a loop's outputs are out of order"
    busy = defaultdict(lambda: defaultdict(list))
    for work in seen.work:
        for task_id, step in seen.holders(*work.steps[0]):
            if not seen.succeeded(task_id, step):
                break  # It may have been given up, and have run on.
            if "[" in step:
                busy[task_id, seen.node(step)][step] += [work.began, work.replied or work.began]
    for (_, loop), items in busy.items():
        spans = [(min(times), max(times)) for times in items.values()]
        most = max(sum(start <= moment <= end for start, end in spans) for moment, _ in spans)
        assert most <= loop.wire["max_parallel"], "too many items ran at once"


def _undos(seen):
    assert len({undo.receipt for undo in seen.undos}) == len(seen.undos), "an undo ran twice"
    for undo in seen.undos:
        task_id, _ = undo.steps[0]
        assert seen.node(seen.origin(undo)[1]) is undo.node, "an undo got another step's output"
        assert seen.results[task_id].status != "completed", "a task that completed ran an undo"
        assert undo.began <= seen.ended_at(task_id), "an undo ran after its task had finished"
        # A task cannot know of undos that lie only in what its sub-task's tool goes on to ask for.
        if seen.results[root := seen.run.root_of(task_id)].status != "completed" and seen.states[root].has_undo:
            assert undo.began <= seen.ended_at(root), "a sub-task was undone after its parent had finished"
    for work in seen.work:
        if all(
            seen.results[task_id].status == "completed" for task_id, _ in work.steps if task_id not in seen.run.roots
        ):
            assert len(seen.undos_of(work)) <= 1, "an effect was undone by its own undo and by its parent's"
    done = {seen.names(*seen.origin(undo))[-1] + seen.run.root_of(undo.steps[0][0]) for undo in seen.undos}
    for root in seen.run.roots:
        for name, result in seen.results[root].undone.items():
            assert not result.success or name + root in done, "a Result tells of an undo that never ran"
    for task_id, result in seen.results.items():
        assert not result.undone or result.status in ("failed", "cancelled"), f"{task_id} was undone, and did not fail"


def _undo_order(seen):
    """Of two steps of which one had to wait for the other, the later is undone first."""
    for first, second in itertools.combinations(seen.undos, 2):
        one, other = (list(seen.holders(*seen.origin(undo)))[::-1] for undo in (first, second))
        depth = next((n for n, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
        if depth is not None and one[depth][0] == other[depth][0] and _follows(seen, other[depth][1], one[depth][1]):
            # A sub-task that fails undoes itself at once, and its parent may then go on.
            assert first.steps[0][0] in dict(one[depth + 1 :]), "undos ran oldest first"


def _follows(seen, step, other):
    node = seen.node(step)
    if node is seen.node(other):
        return node.wire["max_parallel"] == 1 and step > other
    return seen.node(other) in node.follows


def _effects_accounted_for(seen):
    """In a task that has undos and did not complete, each effect is undone, or the Result names it."""
    for work in seen.work:
        task_id, step = work.steps[0]
        result = seen.results[seen.run.root_of(task_id)]
        has_undo = any("undo" in each.wire for each in seen.scenario.nodes.values() if _is_declared(each))
        is_owed = "undo" in work.node.wire and seen.succeeded(task_id, step)
        if result.status == "completed" or work.node.kind not in _WRITES or not (has_undo or is_owed):
            continue
        if any(seen.run.root_of(undo.steps[0][0]) == result.task_id for undo in seen.undos_of(work)):
            continue
        words = set(re.findall(r"[\w\[\]-]+(?:\.[\w\[\]-]+)*", " ".join(result.warnings)))
        names = seen.names(task_id, step)
        assert words.intersection(names), "an effect is neither undone nor named"
        if is_owed and seen.states[result.task_id].has_undo:
            # A tool's sub-task that fails tells of its undos in its own Result alone.
            tasks = dict(seen.holders(task_id, step))
            tried = [seen.names(each, name)[-1] for each in tasks for name in seen.results[each].undone]
            assert set(names) & set(tried), "an undo that was owed was never tried"


def _is_declared(node):
    return all(holder.kind != "spawn" for holder in node.lineage[:-1])


def _retries(seen):
    standing = [work for work in seen.work if work.node.kind in _WRITES and not seen.undos_of(work)]
    counts = Counter((work.node, work.at) for work in standing)
    assert seen.scenario.force or max(counts.values(), default=0) <= 1, "an effect was repeated"
    for work in seen.work:
        for undo in seen.undos_of(work) if work.node.kind == "put" else ():
            roots = [seen.run.roots.index(seen.run.root_of(task_id)) for task_id, _ in (undo.steps[0], *work.steps)]
            assert max(roots) == roots[0], "a step that was undone ran again under its old key"
    if seen.results[seen.run.roots[-1]].status == "completed":
        for node, at in seen.scenario.runs:
            if node.kind in _WRITES and _is_declared(node):  # A tool may go on after its sub-task has failed.
                assert counts[node, at], "a task completed, and an effect of it is missing"
    for rejection in seen.run.rejections.values():
        code = "invalid_task" if not any(seen.states[root].plan for root in seen.run.roots) else "outcome_unknown"
        assert rejection.error.code == code, f"a retry was refused: {rejection.error}"
        assert not (seen.scenario.force and code == "outcome_unknown"), "a forced retry was refused"


def _signals(seen):
    waits = [wait for wait in seen.waits if wait.fact.signal]
    taken = {wait.number: wait for wait in waits if wait.number is not None}
    assert len(taken) == sum(wait.number is not None for wait in waits), "a signal was taken twice"
    for number, sent in enumerate(seen.run.signals):
        if not sent.told:
            continue  # The run ended as it was sent.
        if wait := taken.get(number):
            assert _is_for(seen, sent, wait), "a signal went to the wrong wait"
            assert sent.told[-1] == "stored", "a signal that was refused was taken"
        if sent.told[0] != "stored":
            continue
        assert set(sent.told) == {"stored"} or not wait, "a signal's repeat was refused"
        if not wait:
            _check_untaken(seen, sent, [each for each in waits if _is_for(seen, sent, each)])


def _check_untaken(seen, sent, waits):
    """A sub-task's wait may end before its parent hears of it. The signal is then kept for another wait, or named."""
    was_passed, own = _was_passed(seen, sent), sent.request.task_id
    for wait in (each for each in waits if each.task_id == own and not was_passed):
        assert not (wait.timed_out and sent.told_at < wait.ended), "a wait timed out, though its signal was stored"
        if wait.number is not None:
            assert seen.run.signals[wait.number].sent_at < sent.told_at, "a signal was passed over for a later one"
    is_named = any("no step took them" in each and sent.request.name in each for each in seen.results[own].warnings)
    holders = [holder for wait in waits for holder in list(seen.holders(wait.task_id, wait.fact.step))[1:]]
    is_given_up = was_passed and not all(seen.succeeded(*holder) for holder in holders)
    assert is_named or is_given_up, "a signal was stored, and is neither taken nor named"


def _is_for(seen, sent, wait):
    request, schema = sent.request, wait.fact.schema
    if request.task_id not in seen.states or request.name != wait.fact.signal or (schema and not request.data["fits"]):
        return False
    roots = [seen.run.roots.index(seen.run.root_of(each)) for each in (request.task_id, wait.task_id)]
    if roots[0] < roots[1]:
        return wait.number == request.data["number"]  # A retry takes over the signals that are unread.
    if request.step:
        return (request.task_id, request.step) == (wait.task_id, wait.fact.step)
    return any(task_id == request.task_id for task_id, _ in seen.holders(wait.task_id, wait.fact.step))


def _was_passed(seen, sent):
    journal = seen.run.journals[sent.request.task_id]
    return any(isinstance(fact, facts.SignalPassed) and fact.signal_id == sent.request.signal_id for _, fact in journal)


def _clocks(seen):
    for wait in seen.waits:
        assert wait.ended <= max(wait.began, wait.fact.expires_at) + _LATEST_WAKE, "a wait outlasted its time"
        assert not wait.timed_out or wait.ended >= wait.fact.expires_at - 1e-5, "a wait ended early"
    if seen.scenario.budget is None:
        for root in seen.run.roots:
            assert seen.results[root].spent.seconds < 3600, "waiting spent the task's budget"
