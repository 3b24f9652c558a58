"""The checker of rates and keys finds what it is there to find."""

from tests.chaos.limits import check_limits

DONE = {"status": "completed", "error": None}


def rules(ledger, results=None, struck=()):
    results = results or {line["mark"]: DONE for line in ledger}
    return {each.rule for each in check_limits(results, [{"pid": 1} | line for line in ledger], struck)}


def calls(gap):
    return [{"what": "metered", "mark": f"q{n}", "at": 100 + n * gap} for n in range(40)]


def tally(mark, account, at):
    return [
        {"what": "tallying", "mark": mark, "account": account, "at": at},
        {"what": "tallied", "mark": mark, "at": at + 1},
    ]


def test_calls_within_the_limits_pass():
    assert rules([*calls(0.25), *tally("a", 1, 0), *tally("b", 1, 1), *tally("c", 2, 0.5)]) == set()


def test_each_breach_is_found():
    late = {"status": "failed", "error": {"code": "timeout"}}

    assert rules(calls(0.2)) == {"over the rate"}
    assert rules([*tally("a", 1, 0), *tally("b", 1, 0.5)]) == {"key held twice"}
    assert rules([*tally("a", 1, 0), *tally("a", 1, 5)]) >= {"effect twice"}
    assert rules([], {"a": None, "b": DONE, "c": late}) == {"lost", "not in the ledger", "failure"}
