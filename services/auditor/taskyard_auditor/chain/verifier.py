"""Walks the chain an event at a time, in constant memory, and names the first place where it is broken."""

from typing import NoReturn

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from taskyard_auditor.chain.seals import ORIGIN, BrokenError, Seal, link, read_seal

_SIGNATURE_EVERY = 256
"""A signature vouches for every seal before it, so most are checked only to find the first that is wrong."""


class Verifier:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self.position = 0
        self._key = key
        self._tip = ORIGIN
        self._block = 0
        self._unchecked: list[tuple[int, Seal]] = []
        """Each with the position of its block's first event."""
        self._first = 1

    def add(self, position: int, body: str, stated_hash: str, seal: str | None) -> None:
        expected = self.position + 1
        if position > expected:
            self._fail(f"Event {expected} was removed or moved: event {position} stands in its place.", expected)
        if position < expected:
            self._fail(f"Event {position} was repeated or moved: it stands where event {expected} should.", expected)
        self._tip = link(self._tip, body)
        if self._tip != stated_hash:
            # A seal is part of the chain, so the event after a lost one does not match either.
            self._fail(
                f"Event {position}, in block {self._block + 1}, does not match the chain: "
                "it was changed or moved, or the seal before it was.",
                position,
            )
        self.position = position
        if seal is not None:
            self._close_block(seal)

    def finish(self, head: Seal) -> None:
        """The chain must end at `head`, whose signature the caller has checked."""
        self._check_signatures()
        if self.position > head.position:
            beyond = head.position + 1
            raise BrokenError(f"Event {beyond} lies beyond the head, which is at event {head.position}.", beyond)
        if self._tip != head.hash:
            events = f"Events {min(self._first, self.position)} to {self.position}"
            raise BrokenError(f"{events} do not lead to the head: they or their seal were changed.", self.position)

    def _close_block(self, text: str) -> None:
        try:
            seal = read_seal(text, "block", f"The seal at event {self.position}")
        except BrokenError as error:
            self._fail(error.message, self.position)
        if (seal.block, seal.position, seal.hash) != (self._block + 1, self.position, self._tip):
            block = f"Block {self._block + 1} (events {self._first} to {self.position})"
            self._fail(f"{block} does not match its seal: one of them was changed.", self._first)
        self._unchecked.append((self._first, seal))
        self._tip = link(self._tip, text)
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
        self._check_signatures()  # A forged seal would be an earlier place.
        raise BrokenError(message, position)
