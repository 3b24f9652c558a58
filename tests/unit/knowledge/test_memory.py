"""Notes on a cluster. A real server cannot be made to lag on cue, so the bucket is a stand-in."""

from types import SimpleNamespace

from taskyard.bus import jetstream
from taskyard.runtime.service import current_node
from taskyard_knowledge import memory


async def test_an_erased_note_does_not_come_back_from_a_server_that_lags(monkeypatch):
    written, lagging = [], []

    async def get_direct(bus, stream, subject):
        return lagging.pop() if lagging else written[-1] if written else None

    async def store(bus, subject, body, after):
        if after != len(written):
            raise jetstream.ConflictError
        written.append(jetstream.Stored(subject, after + 1, body))

    monkeypatch.setattr(jetstream, "get_direct", get_direct)
    monkeypatch.setattr(jetstream, "store", store)
    current_node.set(SimpleNamespace(name="knowledge-agent", bus=None, settings=SimpleNamespace(stream_replicas=3)))
    await memory.add("ann", "I prefer euros")
    await memory.erase("ann", None)
    lagging.append(written[0])

    assert await memory.notes("ann") == []
