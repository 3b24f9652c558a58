"""For a mesh with a model: whether the rules' plan can be trusted without it, and which capabilities to show it."""

from collections.abc import Sequence
from datetime import date

from taskyard_router.catalog.index import Index
from taskyard_router.domains.arithmetic import expression_in
from taskyard_router.plans.parts import Part, split
from taskyard_router.ranking.choosing import similarity
from taskyard_router.ranking.guard import SURE
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import stem

_MOST_RANKED = 200


def is_sure(parts: Sequence[Part]) -> bool:
    """Whether each part is near a tool's examples, and has no word that they and its inputs leave unexplained."""
    for part in parts:
        profile, candidates = part.match.profile, part.match.choice.candidates
        if profile is None or not part.match.is_specific or candidates[0].score < SURE:
            return False
        sentence = part.features.sentence
        untaken = {stem(sentence.at(position)) for position in sentence.content - part.filled.taken}
        if untaken - profile.wording and not expression_in(part.features):
            return False
    return True


def rank(index: Index, text: str, today: date) -> list[str]:
    """Capabilities for a model to choose from: the rules' choice, then the default, then the rest by similarity."""
    features = Features(text, index.encoder, today)
    vector = features.encoded(text)
    scores = {profile.name: similarity(profile, vector) for profile in index.profiles}
    scores |= {name: float(known @ vector) for name, known in index.for_models.items() if name not in scores}
    chosen = [*(part.match.profile for part in split(index, text, today)), index.default]
    names = [*(profile.name for profile in chosen if profile), *sorted(scores, key=lambda name: -scores[name])]
    return list(dict.fromkeys(names))[:_MOST_RANKED]
