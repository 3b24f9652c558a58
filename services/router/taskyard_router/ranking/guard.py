"""What more is asked of a text before it may run a tool that could do harm."""

from taskyard_router.catalog.index import Profile
from taskyard_router.inputs.reader import Form
from taskyard_router.text.features import Clues
from taskyard_router.text.sentence import (
    COURTESIES,
    REQUEST_VERBS,
    TIME_WORDS,
    Found,
    covered,
    name_words,
    stem,
    word_set,
)

SURE = 0.55
_LEAD = 0.05
"""It needs that score, and this lead over every other capability."""
_FAIRLY_SURE = 0.48
_CLEAR_LEAD = 0.12
"""Or else these, if it is not high risk."""

_REVERSALS = word_set("cancel undo stop reverse revert avoid deny reject refuse")
_NARRATORS = word_set("i i've we he she they you")
_QUALIFIERS = (TIME_WORDS - word_set("now today right")) | word_set("each all when but up over around than")
"""Common words that change what is to be done, or when."""
_ERRANDS = REQUEST_VERBS - word_set("give get provide")
"""Common words that ask about a deed, and not for it: "explain the refund"."""
_LIGHT_VERBS = word_set("issue make process")
"""They add nothing to the deed that they go with: "issue a refund"."""


def objection(profile: Profile, clues: Clues, score: float, runner_up: float) -> str | None:
    """Why the text is too doubtful. Embeddings hardly see a "not", or tell a refund from a charge."""
    is_high = _is_high(profile)
    is_clear = score >= _FAIRLY_SURE and score - runner_up >= _CLEAR_LEAD and not profile.words.isdisjoint(clues.named)
    if not (score >= SURE and score - runner_up >= _LEAD) and (is_high or not is_clear):
        return "the match is not sure"
    if clues.is_hedged or not (_REVERSALS - profile.words).isdisjoint(clues.named):
        return "the text holds a negation or a condition"
    if clues.opening and profile.openings <= {""}:
        return "the text is a question, which none of its examples is"
    if is_high and clues.sentence.at(0) in _NARRATORS and COURTESIES.isdisjoint(clues.stems):
        return "the text reports something, and does not ask for it"
    if profile.actions.isdisjoint(clues.stems) and not _is_a_look_up(profile, clues):
        return f"the text has none of its action words ({', '.join(sorted(profile.actions)[:5])})"
    return None


def left_over(form: Form) -> list[Found]:
    """The words that fill no input, and that the tool's manifest does not use. They may change what is meant."""
    profile, clues = form.profile, form.clues
    if _is_a_look_up(profile, clues):
        return []
    known = _LIGHT_VERBS | profile.wording | {stem(word) for slot in profile.slots for word in name_words(slot.name)}
    taken = form.taken | covered(clues.currencies)
    reads = not _is_high(profile) and not (profile.openings <= {""} and _ERRANDS.isdisjoint(profile.wording))
    errands = frozenset() if reads else _ERRANDS
    return [
        Found(word.text, index, index + 1)
        for index, word in enumerate(clues.sentence.words)
        if (word.names_something or word.text[0].isdigit() or word.lower in _QUALIFIERS or word.lower in errands)
        and index not in taken
        and stem(word.lower) not in known
    ]


def _is_high(profile: Profile) -> bool:
    return any(tool.risk == "high" for tool in profile.tools)


def _is_a_look_up(profile: Profile, clues: Clues) -> bool:
    """A question, put to a tool whose own examples are questions, names no deed."""
    return bool(clues.opening) and not profile.openings <= {""} and not _is_high(profile)
