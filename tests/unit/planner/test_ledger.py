"""No order of reservations and settlements spends more than any budget."""

from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract import Budget, Spent
from taskyard.journal.facts import Account
from taskyard_planner.core.ledger import Ledger, lowest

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


def test_a_ceiling_lowers_a_budget_and_never_raises_one():
    assert lowest(Budget(usd=5, seconds=10), Budget(usd=1, seconds=60, steps=0)) == Budget(usd=1, seconds=10, steps=0)
