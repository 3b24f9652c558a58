import threading

from taskyard_auditor.query import chain_check
from taskyard_auditor.query.chain_check import ChainCheck
from tests.mesh import eventually
from tests.unit.auditor.journal import Run, message


async def settled(own):
    async def ended():
        verdict = await own.verdict()
        return verdict.checking is None and verdict

    return await eventually(ended)


async def test_a_verdict_is_kept_and_says_how_far_it_reached(filled):
    own = ChainCheck(filled)
    first = await settled(own)
    assert (first.verified, first.events, first.sealed, first.problem) == (True, 21, 21, None)
    checked_at = first.checked_at
    filled.seal([message(Run("d", "bob", minute=3).whole())])
    second = await own.verdict()
    assert (second.checked_at, second.events, second.sealed) == (checked_at, 21, 28)


async def test_the_next_check_finds_an_old_event_that_was_changed(filled, sql, monkeypatch):
    monkeypatch.setattr(chain_check, "_REST_SECONDS", 0)
    monkeypatch.setattr(chain_check, "_REST_PER_WALK", 0)
    own = ChainCheck(filled)
    assert (await settled(own)).verified
    sql("UPDATE events SET body = replace(body, 'bob', 'eve') WHERE position = 9")
    verdict = await settled(own)
    assert (verdict.verified, verdict.events) == (False, 8)
    assert "Event 9" in verdict.problem


async def test_a_long_walk_is_shared_and_ends_with_the_service(filled, monkeypatch):
    monkeypatch.setattr(chain_check, "_WAIT_SECONDS", 0.01)
    walks = []

    def endless(engine, folder, key, reached):
        walks.append(threading.current_thread())
        while not threading.Event().wait(0.005):
            reached(5)

    monkeypatch.setattr(chain_check, "verify_database", endless)
    own = ChainCheck(filled)

    async def under_way():
        verdict = await own.verdict()
        return (verdict.verified, verdict.checking) == (None, 5)

    try:
        await eventually(under_way)
        assert await under_way()
    finally:
        await own.stop()
    assert len(walks) == 1
    assert walks[0] is not threading.current_thread()
