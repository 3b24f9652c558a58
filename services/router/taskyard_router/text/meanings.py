"""Tells what kind of thing a word is by its meaning, where no list could hold them all."""

from dataclasses import dataclass
from functools import cache

from taskyard_embeddings.minilm import Vector, unit
from taskyard_router.text.encoders import Encoder


@dataclass(frozen=True)
class Contrast:
    """Some words of a kind, and some that stand in the same places and are not of it."""

    like: str
    unlike: str

    @cache  # noqa: B019 - Contrasts are constants.
    def direction(self, encoder: Encoder) -> Vector:
        """A word's vector times this is how much nearer it is to the first than to the others."""
        like, unlike = (
            unit(sum(map(encoder.encode, words.split()), start=0 * encoder.encode("")))
            for words in (self.like, self.unlike)
        )
        return like - unlike


PLACE = Contrast(
    "paris denver leeds osaka texas nairobi peru springfield", "local highest usual daily effect using work trip"
)
PERSON = Contrast(
    "sam john maria dave priya ahmed lee anna", "etiquette reviews prices editor center tips server number"
)
QUALITY = Contrast(
    "slow broken big old failing busy wrong usual unhealthy idle stuck main",
    "checkout gateway payments search billing kitchen inventory cache database sales api",
)
