"""No order of reservations and settlements spends more than any budget."""

from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract.metering import Meter, Rate
from taskyard.contract.result import Spent
from taskyard.contract.task import Budget
from taskyard.journal.facts import Account
from taskyard_planner.engine.budget import Charge, Ledger, lowest

TOP = Account("top", Budget(usd=1.0, steps=8))
PATHS = [[TOP], [TOP, Account("left", Budget(usd=0.3))], [TOP, Account("right", Budget(usd=5, tokens=20))]]
MOVES = st.lists(st.tuples(st.integers(0, 14), st.integers(0, 4), st.booleans()), max_size=60)


@given(MOVES)
def test_a_reservation_is_refused_exactly_when_it_would_overspend(moves):
    ledger, held = Ledger(), {}
    for attempt, tenths, settling in moves:
        accounts = PATHS[attempt % 3]
        if settling:
            if attempt in held:
                held[attempt] = min(tenths, held[attempt])
                ledger.settle(accounts, str(attempt), Spent(usd=held[attempt] / 10, steps=1, tokens=held[attempt] * 5))
            continue
        held[attempt] = tenths
        left, right = (sum(cost for key, cost in held.items() if key % 3 == side) for side in (1, 2))
        fits = sum(held.values()) <= 10 and len(held) <= 8 and left <= 3 and right * 5 <= 20

        error = ledger.reserve(accounts, str(attempt), Spent(usd=tenths / 10, steps=1, tokens=tenths * 5))

        assert (error is None) == fits
        if error:
            del held[attempt]
    assert ledger.totals.get("top", (0, 0, 0))[:2] == (sum(held.values()) * 10**8, len(held))


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(1, 3000)), max_size=12), st.integers(0, 400), st.integers(0, 9000)
)
def test_a_model_gets_the_longest_reply_that_every_budget_allows(calls, cents, tokens):
    meter = Meter(rates=[Rate(100, 300), Rate(200, 700, above=2000)], fixed_tokens=0, max_reply=1000)
    top, inner = Account("top", Budget(usd=cents / 100)), Account("inner", Budget(tokens=tokens))
    ledger, millionths_left, tokens_left = Ledger(), cents * 10**4, tokens
    for attempt, (nested, prompt) in enumerate(calls):
        usd_in, usd_out = (200, 700) if prompt > 2000 else (100, 300)
        reply = min(1000, (millionths_left - prompt * usd_in) // usd_out, tokens_left - prompt if nested else 1000)
        charge = Charge([top, inner][: 1 + nested], str(attempt), Spent(tokens=prompt), meter)

        granted = ledger.grant(charge)

        assert ledger.grant(charge) == granted, "asking twice took twice"
        if reply < 64:
            assert granted.code == "over_budget"
        else:
            assert granted.tokens == prompt + reply
            millionths_left -= prompt * usd_in + reply * usd_out
            tokens_left -= nested * granted.tokens


def test_a_ceiling_lowers_a_budget_and_never_raises_one():
    assert lowest(Budget(usd=5, seconds=10), Budget(usd=1, seconds=60, steps=0)) == Budget(usd=1, seconds=10, steps=0)
