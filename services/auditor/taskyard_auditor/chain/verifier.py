"""Walks the chain an event at a time, and names the first place where it is broken."""

from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from taskyard_auditor.chain.erasures import Place, proof_in
from taskyard_auditor.chain.lines import read_line
from taskyard_auditor.chain.seals import ORIGIN, BrokenError, Seal, check_signature, link, read_seal

_ON_FIRST_LINE = "The head on the first line"
_SIGNATURE_EVERY = 256
"""One signature in this many is checked. It covers the seals before it, which are checked only if it is wrong."""


class Verified(NamedTuple):
    head: Seal
    cut: Seal | None
    erased: int
    """How many of the events are erased."""

    @property
    def position(self) -> int:
        return self.head.position

    @property
    def events(self) -> int:
        return self.position - (self.cut.position if self.cut else 0)

    @property
    def blocks(self) -> int:
        return self.head.block - (self.cut.block if self.cut else 0)


class Verifier:
    def __init__(self, key: Ed25519PublicKey, cut: Seal | None = None) -> None:
        if cut:
            check_signature(cut, key, "The seal of the retention's cut")
        self.position = cut.position if cut else 0
        self._key = key
        self._cut = cut
        self._erased = 0
        self._hash = cut.hash if cut else ORIGIN
        self._block = cut.block if cut else 0
        self._awaited: dict[int, tuple[str, int]] = {}
        """For each record of an erasure that is yet to come, by position: its hash, and the first event it erased."""
        self._unchecked: list[tuple[int, Seal]] = []
        """Seals whose signatures are yet to be checked, each with the position of its block's first event."""
        self._first = self.position + 1

    def add(self, position: int, body: str, stated_hash: str, seal: str | None) -> None:
        expected = self.position + 1
        if position > expected:
            self._fail(f"Event {expected} was removed or moved: event {position} stands in its place.", expected)
        if position < expected:
            self._fail(f"Event {position} was repeated or moved: it stands where event {expected} should.", expected)
        if link(self._hash, body) != stated_hash and not self._is_erased(body, Place(position, stated_hash)):
            # A seal is part of the chain, so the event after a lost one does not match either.
            self._fail(
                f"Event {position}, in block {self._block + 1}, does not match the chain: "
                "it was changed or moved, or the seal before it was.",
                position,
            )
        self.position, self._hash = position, stated_hash
        if self._awaited and (awaited := self._awaited.pop(position, None)) and awaited[0] != stated_hash:
            self._fail(f"Event {awaited[1]} was erased, but event {position} is not the record of that.", awaited[1])
        if seal is not None:
            self._close_block(seal)

    def finish(self, head: Seal) -> Verified:
        """Check that the chain ends at `head`, whose signature the caller has checked."""
        self._check_signatures()
        if self.position > head.position:
            beyond = head.position + 1
            raise BrokenError(f"Event {beyond} lies beyond the head, which is at event {head.position}.", beyond)
        if self._hash != head.hash:
            events = f"Events {min(self._first, self.position)} to {self.position}"
            raise BrokenError(f"{events} do not lead to the head: they or their seal were changed.", self.position)
        for record, (_, erased) in self._awaited.items():
            raise BrokenError(f"Event {erased} was erased, but the record of that, event {record}, is gone.", erased)
        return Verified(head, self._cut, self._erased)

    def finish_at(self, cut: Seal) -> None:
        """Check that the chain has come to where it is about to be cut."""
        self._awaited = {}  # Their records stay.
        self.finish(cut)

    def _is_erased(self, body: str, event: Place) -> bool:
        if (proof := proof_in(body)) is None:
            return False
        record, position = proof.record, event.position
        known = self._awaited.setdefault(record.position, (record.hash, position))[0]
        if known != record.hash or not proof.holds(self._key, self._hash, event):
            self._fail(f"Event {position} was changed: it is marked as erased, but its signature is wrong.", position)
        self._erased += 1
        return True

    def _close_block(self, text: str) -> None:
        try:
            seal = read_seal(text, "block", f"The seal at event {self.position}")
        except BrokenError as error:
            self._fail(error.message, self.position)
        if (seal.block, seal.position, seal.hash) != (self._block + 1, self.position, self._hash):
            block = f"Block {self._block + 1} (events {self._first} to {self.position})"
            self._fail(f"{block} does not match its seal: one of them was changed.", self._first)
        self._unchecked.append((self._first, seal))
        self._hash = link(self._hash, text)
        self._block, self._first = seal.block, self.position + 1
        if len(self._unchecked) >= _SIGNATURE_EVERY:
            self._check_signatures()

    def _check_signatures(self) -> None:
        seals, self._unchecked = self._unchecked, []
        if seals and not seals[-1][1].is_signed_by(self._key):
            first, seal = next(entry for entry in seals if not entry[1].is_signed_by(self._key))
            block = f"Block {seal.block} (events {first} to {seal.position})"
            raise BrokenError(f"{block} was changed: its signature is wrong.", first)

    def _fail(self, message: str, position: int) -> NoReturn:
        self._check_signatures()  # If an earlier seal is forged, that is the first break, and the one to report.
        raise BrokenError(message, position)


def verify_lines(lines: Iterable[str], key: Ed25519PublicKey) -> Verified:
    """Verify an export."""
    verifier = Verifier(key)
    head = None
    for number, text in enumerate(lines, 1):
        if not (text := text.rstrip("\r\n")):
            continue
        line = read_line(text, number)
        if head is None and line.head is not None:
            head = read_seal(line.head, "head", _ON_FIRST_LINE)
            check_signature(head, key, _ON_FIRST_LINE)
            if line.cut is not None:
                verifier = Verifier(key, read_seal(line.cut, "cut", "The cut on the first line"))
        elif line.head is not None or (head and line.cut is not None):
            raise BrokenError(f"Line {number} has a head, which only the first line of an export has.", line.position)
        try:
            verifier.add(line.position, line.body, line.hash, line.seal)
        except BrokenError as error:
            raise BrokenError(f"{error} Found at line {number}.", error.position) from None
        if head is None:
            raise BrokenError(f"Line {number} has lost its head, so the tail may have been cut off.", line.position)
    if head is None:
        raise BrokenError("There are no events, so there is nothing to verify.")
    if verifier.position < head.position:
        raise tail_cut_off(verifier.position, head, _ON_FIRST_LINE)
    return verifier.finish(head)


def tail_cut_off(last: int, head: Seal, place: str) -> BrokenError:
    sealed = f"{place} shows that {head.position} events were sealed, in {head.block} blocks."
    return BrokenError(f"The tail was cut off after event {last}. {sealed}", last + 1)
