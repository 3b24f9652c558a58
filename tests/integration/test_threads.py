"""Conversations on a real mesh."""

import asyncio
import json
import uuid

import pytest

VOUCHERS = '''
from taskyard import Agent

agent = Agent("vouchers")


@agent.tool(scope="vouchers:write", examples=["Recharge voucher V-17 with $20"])
def recharge_voucher(voucher_id: str, amount: float) -> dict[str, str]:
    """Recharge a voucher."""
    return {"recharged": voucher_id}
'''


@pytest.fixture
def say(mesh):
    thread = f"a thread.{uuid.uuid4().hex}"

    async def on_the_thread(text, caller="tester"):
        async with mesh.client(caller) as client:
            return await client.ask({"text": text, "thread_id": thread})

    return on_the_thread


def ran(result):
    assert result.status == "completed", result.answer
    return [(step.capability, *step.input.values()) for step in result.plan]


@pytest.mark.parametrize(
    ("first", "reply", "step"),
    [
        ("what's the stock price?", "for Apple please", ("stock-quote", "AAPL")),
        ("what's the weather", "Paris", ("weather", "Paris")),
        ("convert 100 dollars", "euros", ("exchange-rate", "USD", 100, "EUR")),
        ("what's the weather", "AMD stock price", ("stock-quote", "AMD")),
    ],
)
async def test_a_reply_completes_the_task(say, first, reply, step):
    asked = await say(first)
    assert asked.status == "needs_input"
    assert (await say("I don't know")).answer == asked.answer
    assert [set(each) for each in ran(await say(reply))] == [set(step)]


async def test_a_chain_survives_a_question_and_follow_ups(say):
    assert (await say("what are 25 shares worth in euros")).status == "needs_input"
    for text, symbol, currency in [("apple", "AAPL", "EUR"), ("and for AMD?", "AMD", "EUR"), ("in yen?", "AMD", "JPY")]:
        result = await say(text)
        assert len(ran(result)) == 3
        quote, _, money = (result.results[step.id].output for step in result.plan)
        assert (quote["symbol"], money["quote"]) == (symbol, currency)
        assert money["converted"] == pytest.approx(quote["price"] * 25 * money["rate"], rel=1e-3)


async def test_follow_ups_change_the_value_or_the_capability(say):
    await say("price and news for Nvidia")
    assert ran(await say("and for AMD?")) == [("stock-quote", "AMD"), ("company-news", "AMD")]
    assert ran(await say("what do analysts say about it")) == [("analyst-ratings", "AMD")]
    assert ran(await say("weather in London")) == [("weather", "London")]
    assert ran(await say("and in Paris?")) == [("weather", "Paris")]
    assert [set(each) for each in ran(await say("and tomorrow?"))] == [{"weather", "Paris", "tomorrow"}]


async def test_an_export_holds_the_earlier_numbers(say):
    assert (await say("export that")).status == "needs_input"
    quotes = await say("price of Nvidia and AMD")
    for text in ("export that", "download this as a spreadsheet"):
        exported = await say(text)
        assert (ran(exported), {each.kind for each in exported.artifacts}) == ([], {"export"})
        assert [str(each.output["price"]) in exported.answer for each in quotes.results.values()] == [True, True]
    assert ran(await say("and Apple?")) == [("stock-quote", symbol) for symbol in ("NVDA", "AMD", "AAPL")]


async def test_an_answer_begins_with_the_figure_that_the_thread_asked_for(say):
    await say("what is the market cap?")
    for text, name in (("Apple", "Apple"), ("and Microsoft?", "Microsoft")):
        assert (await say(text)).answer.startswith(f"The market cap of {name} is $")
    assert (await say("5 miles in km")).answer.startswith("That is 8.04672 km.")


async def test_another_caller_shares_nothing(say):
    await say("price and news for Nvidia")
    assert (await say("export that", caller="me")).status == "needs_input"
    assert "company-news" not in [step.capability for step in (await say("and for AMD?", caller="me")).plan]
    assert ran(await say("and the analyst ratings?")) == [("analyst-ratings", "NVDA")]


async def test_a_harmful_call_is_filled_reply_by_reply_and_repeated_only_on_a_yes(mesh, say, tmp_path):
    (tmp_path / "vouchers.py").write_text(VOUCHERS)
    mesh.admit("agent", "vouchers")
    mesh.serve(tmp_path / "vouchers.py")
    assert "voucher id" in (await say("recharge a voucher")).answer
    assert "amount" in (await say("V-1")).answer
    assert ran(await say("$35")) == [("recharge-voucher", "V-1", 35)]
    asked = await say("and voucher V-2?")
    assert (asked.status, asked.results) == ("needs_input", {})
    assert [set(each) for each in ran(await say("yes"))] == [{"recharge-voucher", "V-2", 35}]
    await say("and voucher V-4?")
    replies = await asyncio.gather(*(say("yes") for _ in range(4)))
    assert ["recharge-voucher" in each.results for each in replies].count(True) == 1
    for interruption in ("no", "export that"):
        await say("recharge voucher V-3 with $5 next week")
        await say(interruption)
        assert "recharge-voucher" not in [step.capability for step in (await say("yes")).plan]


def test_the_command_takes_a_thread(mesh):
    thread = uuid.uuid4().hex
    assert "Which company" in mesh.command("run", "--thread", thread, "what do analysts say?").stdout
    result = json.loads(mesh.command("run", "--thread", thread, "--json", "apple").stdout)
    assert (result["status"], list(result["results"])) == ("completed", ["analyst-ratings"])


async def test_a_question_that_is_sent_again_is_still_open(mesh):
    thread = uuid.uuid4().hex
    async with mesh.client() as client:
        for _ in range(2):
            asked = await client.ask({"text": "what do analysts say?", "thread_id": thread}, task_id=thread)
            assert asked.status == "needs_input", asked.answer

        assert ran(await client.ask({"text": "apple", "thread_id": thread})) == [("analyst-ratings", "AAPL")]
