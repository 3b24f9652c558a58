"""The guard for tools that write: the extra checks that a text must pass to run a tool that could do harm."""

from taskyard_router.catalog.index import Profile
from taskyard_router.domains.currency import currencies_in
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, name_words, stem
from taskyard_router.text.word_lists import COURTESIES, REQUEST_VERBS, TIME_WORDS, word_set

SURE = 0.55
_LEAD = 0.05
"""Such a tool needs a score of `SURE`, and this lead over every other capability."""
_FAIRLY_SURE = 0.48
_CLEAR_LEAD = 0.12
"""A lower score with a larger lead is enough for a tool that is not high risk."""

_REVERSALS = word_set("cancel undo stop reverse revert avoid deny reject refuse")
_SUBJECT_PRONOUNS = word_set("i i've we he she they you")
_QUALIFIERS = (TIME_WORDS - word_set("now today right")) | word_set("each all when but up over around than")
"""Stop words that change what is to be done, or when."""
_ASKING_VERBS = REQUEST_VERBS - word_set("give get provide")
"""Stop words that ask about an action, and not for it: "explain the refund"."""
_LIGHT_VERBS = word_set("issue make process")
"""Verbs that add nothing to the action that follows them: "issue a refund"."""


def objection(profile: Profile, features: Features, score: float, runner_up: float) -> str | None:
    """Why the tool must not run, if there is a reason. Embeddings hardly tell "do" from "do not"."""
    is_high, lead = _is_high_risk(profile), score - runner_up
    is_clear = score >= _FAIRLY_SURE and lead >= _CLEAR_LEAD and not profile.words.isdisjoint(features.content)
    if not (score >= SURE and lead >= _LEAD) and (is_high or not is_clear):
        return "the match is not sure"
    if features.is_hedged or not (_REVERSALS - profile.words).isdisjoint(features.content):
        return "the text holds a negation or a condition"
    if features.question_word and not profile.question_words:
        return "the text is a question, which none of its examples is"
    if is_high and features.sentence.at(0) in _SUBJECT_PRONOUNS and COURTESIES.isdisjoint(features.stems):
        return "the text reports something, and does not ask for it"
    if profile.actions.isdisjoint(features.stems) and not _is_a_look_up(profile, features):
        return f"the text has none of its action words ({', '.join(sorted(profile.actions)[:5])})"
    return None


def left_over(profile: Profile, features: Features, taken: set[int]) -> list[Found]:
    """The words that fill no input and are not in the tool's manifest. They may change what is meant."""
    if _is_a_look_up(profile, features):
        return []
    known = _LIGHT_VERBS | profile.wording | {stem(word) for slot in profile.slots for word in name_words(slot.name)}
    taken = taken | covered(currencies_in(features))
    reads = not _is_high_risk(profile) and (profile.question_words or _ASKING_VERBS & profile.wording)
    significant = _QUALIFIERS if reads else _QUALIFIERS | _ASKING_VERBS
    found = features.sentence.select(lambda w: w.is_content or w.text[0].isdigit() or w.lower in significant)
    return [each for each in found if each.start not in taken and stem(each.value.casefold()) not in known]


def _is_high_risk(profile: Profile) -> bool:
    return any(tool.risk == "high" for tool in profile.tools)


def _is_a_look_up(profile: Profile, features: Features) -> bool:
    """Whether a question is put to a tool whose examples include questions. That asks for no action."""
    return bool(features.question_word and profile.question_words) and not _is_high_risk(profile)
