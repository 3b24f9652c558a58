"""For a mesh with a model: whether the rules' plan can be trusted without it, and which capabilities to show it."""

from collections.abc import Sequence
from datetime import date

from taskyard_router.catalog.index import Index
from taskyard_router.plans.parts import Part, split
from taskyard_router.ranking.choosing import similarity
from taskyard_router.ranking.guard import SURE
from taskyard_router.text.features import Clues
from taskyard_router.text.sentence import stem

_MOST_RANKED = 200


def is_sure(parts: Sequence[Part]) -> bool:
    """Each part is near a tool's examples, and says no more than they and the tool's inputs account for."""
    for part in parts:
        profile, candidates = part.decision.profile, part.decision.choice.candidates
        if profile is None or not part.decision.matched or candidates[0].score < SURE:
            return False
        unexplained = [
            word
            for position, word in enumerate(part.clues.sentence.words)
            if word.names_something and position not in part.filled.taken and stem(word.lower) not in profile.wording
        ]
        if unexplained and not part.clues.expression:
            return False
    return True


def rank(index: Index, text: str, today: date) -> list[str]:
    """What the rules would choose, then the default, then the rest by nearness."""
    clues = Clues(text, index.encoder, today)
    vector = clues.encoded(text)
    scores = {profile.name: similarity(profile, vector) for profile in index.profiles}
    scores |= {name: float(known @ vector) for name, known in index.for_models.items() if name not in scores}
    chosen = [*(part.decision.profile for part in split(index, text, today)), index.default]
    names = [*(profile.name for profile in chosen if profile), *sorted(scores, key=lambda name: -scores[name])]
    return list(dict.fromkeys(names))[:_MOST_RANKED]
