"""An agent built with a2a-sdk, on both protocol versions."""

import asyncio
import re

import pytest

from taskyard import ToolError
from tests.mesh import eventually
from tests.unit.bridge.remotes import serving, travel_agent


@pytest.mark.parametrize(("version", "binding"), [("1.0", "JSONRPC"), ("0.3", "JSONRPC"), ("1.0", "HTTP+JSON")])
async def test_each_ending(bridge, version, binding):
    with serving(travel_agent(seen := [], version, binding)) as url:
        async with bridge([{"name": "travel", "url": url, "taskyard": {"auth": {"token": "sesame"}}}]) as opened:

            def book(text, **more):
                return opened.call("travel-book_trip", {"text": text, **more})

            tool = opened.tools()["travel-book-trip"]
            assert (tool.risk, tool.idempotent, tool.examples) == ("high", False, ["Book Oslo"])
            assert repr(await book("Oslo", data={"a": 1})) == "{'text': 'Booked Oslo', 'seats': 2}"
            assert seen[0][1]["authorization"] == "Bearer sesame"
            assert await book("five") == {"text": "Booked five", "seats": 2, "status_text": "Only 2 of 5 seats"}
            assert await book("chat") == {"text": "Hello there"}
            for text, code in {"fail": "tool_failed", "reject": "denied", "ask": "invalid_input"}.items():
                with pytest.raises(ToolError, match="Which city") as raised:
                    await book(text)
                assert raised.value.code == code
            task_id = re.search(r'"task_id": "(.*?)"', raised.value.message)[1]
            assert (await book("Rome", task_id=task_id))["text"] == "Booked Rome"

            hanging = asyncio.create_task(book("hang"))
            await eventually(lambda: seen[-1][0] == "hang")
            hanging.cancel()
            await eventually(lambda: seen[-1][0] == "cancelled")
            await asyncio.wait([hanging])


async def test_only_the_caller_who_was_asked_may_answer_and_on_any_replica(bridge):
    with serving(travel_agent(seen := [])) as url:

        async def book(caller, **input):
            async with bridge([{"name": "travel", "url": url}], caller=caller) as opened:
                return await opened.call("travel-book_trip", input)

        with pytest.raises(ToolError) as asked:
            await book("alice", text="ask")
        task_id = re.search(r'"task_id": "(.*?)"', asked.value.message)[1]
        with pytest.raises(ToolError) as refused:
            await book("bob", text="Lima", task_id=task_id)

        assert refused.value.code == "denied"
        assert (await book("alice", text="Rome", task_id=task_id))["text"] == "Booked Rome"
    assert [text for text, _ in seen] == ["ask", "Rome"]
