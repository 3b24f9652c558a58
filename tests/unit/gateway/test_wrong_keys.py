"""The limit on wrong keys."""

from taskyard_gateway.auth.wrong_keys import WrongKeys


def test_one_address_is_limited_alone():
    wrong = WrongKeys(2)

    assert any(wrong.count("a") for _ in range(2_500))
    assert not wrong.count("b")


def test_a_new_address_for_each_guess_is_limited_too_and_fills_neither_memory_nor_the_log(caplog):
    wrong = WrongKeys(2)

    assert sum(bool(wrong.count(str(number))) for number in range(30_000)) > 25_000
    assert len(wrong._by_address._buckets) <= 10_000
    assert 1 <= len(caplog.records) < 10
