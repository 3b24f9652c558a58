"""The guard for tools that could do harm: a text that only talks of a deed does not ask for it."""

from taskyard_router.catalog.index import Profile
from taskyard_router.text.features import Features
from taskyard_router.text.word_lists import COURTESIES, NEGATIONS, word_set

_REVERSALS = word_set("cancel undo stop reverse revert avoid deny reject refuse")
_SUBJECT_PRONOUNS = word_set("i i've we he she they you")


def objection(profile: Profile, features: Features) -> str | None:
    """Why the text is no request for the tool, if there is a reason. Embeddings hardly tell "do" from "do not"."""
    sentence, is_high = features.sentence, any(tool.risk == "high" for tool in profile.tools)
    action = next((i for i, word in enumerate(sentence.words) if profile.is_action(word.lower)), None)
    leading = {word.lower for word in sentence.words[:action]}
    if leading & NEGATIONS or any(not profile.knows(word) for word in leading & _REVERSALS):
        return "the text says not to"
    if features.question_word and not profile.question_words:
        return "the text is a question, which none of its examples is"
    if sentence.at(0) in _SUBJECT_PRONOUNS and COURTESIES.isdisjoint(features.stems) and is_high:
        return "the text reports something, and does not ask for it"
    if action is None and (is_high or not features.question_word) and profile.actions:
        return f"the text has none of its action words ({', '.join(sorted(profile.actions)[:5])})"
    return None
