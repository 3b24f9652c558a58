"""`broken.py fencing|claims serve ...` runs the command with a safeguard cut out, for the checker to notice.

It patches the services, since no setting turns a safeguard off.
"""

import sys

from taskyard.bus import jetstream
from taskyard.bus.claims import Claim
from taskyard_cli.main import main


def break_fencing():
    """Appends to the journal expect no sequence."""
    store = jetstream.store

    async def unfenced(bus, subject, body, headers=None, *, after=None):
        return await store(
            bus, subject, body, headers, after=None if subject.startswith("taskyard.journal.") else after
        )

    jetstream.store = unfenced


def break_claims():
    """Every delivery of a step believes that it has the claim."""

    async def granted(*_):
        return True

    Claim._write = granted


BREAKS = {"fencing": break_fencing, "claims": break_claims}

if __name__ == "__main__":
    BREAKS[sys.argv.pop(1)]()
    sys.exit(main())
