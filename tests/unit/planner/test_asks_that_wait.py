"""An ask is answered when its task first needs a person, and no planner keeps one for a task that is parked."""

import asyncio

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.adapters.memory.virtual_time import VirtualTimeLoop
from taskyard_planner.service import running_tasks
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, SETTINGS

HOUR = 3600


def replies_to(steps, inboxes, seconds):
    """Ask for one task from each inbox in turn. Gives the replies, and how many asks are still queued."""

    async def main():
        bus, replies = await new_mesh(SETTINGS), []
        context = await planner_context(bus, SETTINGS, router=MemoryRouter({}), scoper=MemoryScoper())
        async with running_tasks(context):
            for inbox in inboxes:
                await bus.subscribe(inbox, lambda sent: replies.append((sent.subject, msgspec.json.decode(sent.data))))
                headers = {subjects.ASK_ID: "t", subjects.REPLY_TO: inbox}
                await jetstream.store(bus, subjects.submit("me"), encode({"task_id": "t", "steps": steps}), headers)
                await asyncio.sleep(1)
            await asyncio.sleep(seconds)
            return replies, len(bus.server.streams[streams.TASKS].messages)

    return VirtualTimeLoop(EPOCH).run(main())


def statuses(replies):
    return [(inbox, result["status"]) for inbox, result in replies]


def test_an_ask_is_answered_at_its_first_question_though_it_parked_before():
    ask = {"signal": "ok", "question": "Go on?", "timeout": 100, "optional": True}

    replies, _ = replies_to([{"sleep": 100}, {"wait": ask}, {"wait": ask}], ["_INBOX.me.1"], 400)

    assert statuses(replies) == [("_INBOX.me.1", "waiting"), ("_INBOX.me.1", "completed")]


def test_a_copy_of_a_sleeping_task_is_let_go_with_the_result_so_far():
    replies, queued = replies_to([{"sleep": HOUR}], ["_INBOX.me.1", "_INBOX.me.2"], 70)

    assert (statuses(replies), queued) == ([("_INBOX.me.2", "running")], 0)


def test_a_time_that_is_too_far_off_stops_the_task_before_any_step():
    replies, _ = replies_to([{"id": "a", "task": {"steps": [{"sleep": "2999-01-01T00:00:00Z"}]}}], ["_INBOX.me.1"], 1)

    assert "steps[0].task.steps[0].sleep: it may be up to a year" in replies[0][1]["error"]["message"]
