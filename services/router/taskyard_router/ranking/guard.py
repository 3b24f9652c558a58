"""Checks that a text asks for a tool, and does not only talk of it or happen to be near it."""

from taskyard_router.catalog.index import Profile
from taskyard_router.text.deeds import is_deed_verb
from taskyard_router.text.features import Features, first_word
from taskyard_router.text.sentence import name_words, root
from taskyard_router.text.word_lists import COURTESIES, NEGATIONS, STOP_WORDS, word_set

_REVERSALS = word_set("cancel undo stop reverse revert avoid deny reject refuse")
_SUBJECT_PRONOUNS = word_set("i i've we he she they you")


def objection(profile: Profile, features: Features) -> str | None:
    """Why the text is no request for a tool that could do harm, if so. Embeddings hardly tell "do" from "do not"."""
    sentence, is_high = features.sentence, any(tool.risk == "high" for tool in profile.tools)
    action = next((i for i, word in enumerate(sentence.words) if profile.is_action(word.lower)), None)
    action = 0 if action is None and first_word(sentence) in profile.openers else action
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


def doubt(profile: Profile, features: Features) -> str:
    """Why the choice of any tool must be confirmed, if so."""
    acts = profile.takes_dictation or any(map(is_deed_verb, name_words(profile.name)[:1]))
    if acts and features.question_word and not profile.question_words:
        return "That is a question, and this tool does something."
    named = set(map(root, profile.title - STOP_WORDS))
    if not profile.examples and 2 * len(named.intersection(map(root, features.stems))) < min(len(named), 3):
        return "I am not sure that this is the right tool."
    return ""
