"""Checks that a text asks for a tool, and does not only talk of it or happen to be near it."""

from collections.abc import Container

from taskyard_router.catalog.index import Profile
from taskyard_router.text.deeds import mood, reported_deed
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import root, stem
from taskyard_router.text.word_lists import NEGATIONS, STOP_WORDS, word_set

_OVER = word_set("done was were been")
_REVERSALS = word_set("remove delete cancel undo stop reverse revert avoid deny reject refuse")


def objection(profile: Profile, features: Features) -> str | None:
    """Why the text is no request for a tool that could do harm, if so. Embeddings hardly tell "do" from "do not".

    A text is no request if it has none of the words with which the tool's name, description and examples start, if
    it says not to do the deed or to cancel it, or if it asks about the deed or reports it and none of the examples
    does.
    """
    sentence, is_high = features.sentence, any(tool.risk == "high" for tool in profile.tools)
    action = next((i for i, word in enumerate(sentence.words) if profile.is_action(word.lower)), None)
    action = 0 if action is None and features.first_word in profile.openers else action
    leading = {word.lower for word in sentence.words[:action]}
    if leading & NEGATIONS or any(not profile.knows(word) for word in leading & _REVERSALS):
        return "the text says not to"
    if why := _other_mood(profile, features):
        return why
    if action is None and (is_high or not features.question_word) and profile.actions:
        return f"the text has none of its action words ({', '.join(sorted(profile.actions)[:5])})"
    return None


def doubt(profile: Profile, features: Features, taken: Container[int]) -> str:
    """Why the choice of any tool must be confirmed, if so. `taken` are the words that gave its inputs."""
    if (profile.acts or profile.takes_dictation) and (why := _other_mood(profile, features)):
        return f"This tool does something, but {why}."
    if _is_a_report(profile, features, taken):
        return "The text reports something, and does not ask for it."
    if profile.acts and features.sentence.at(0) in profile.actions and features.text.rstrip().endswith("?"):
        return "This tool does something, but the text ends in a question mark."
    named = set(map(root, profile.title - STOP_WORDS))
    if not profile.examples and 2 * len(named.intersection(map(root, features.stems))) < min(len(named), 3):
        return "I am not sure that this is the right tool."
    return ""


def _is_a_report(profile: Profile, features: Features, taken: Container[int]) -> bool:
    """Whether it says what was done, and no example does. A tool may write, and yet be declared harmless."""
    if profile.takes_reports or profile.takes("query"):
        return False
    sentence, verbs = features.sentence, profile.action_roots
    at = reported_deed(features, verbs)
    if at is not None and (at <= features.start + 1 or at not in taken):
        return stem(sentence.at(at)) not in profile.actions | profile.openers
    # For a deed, such a word may stand anywhere: "refund of $20 issued", "the restart is done".
    words = {word.lower for index, word in enumerate(sentence.words) if profile.acts and index not in taken}
    words -= profile.example_words | profile.actions
    return any(word in _OVER or (word.endswith(("ed", "ing")) and root(word) in verbs) for word in words)


def _other_mood(profile: Profile, features: Features) -> str | None:
    """Why the text is no order, unless the tool's examples are worded so too."""
    own = mood(features, profile.verbs)
    if own == "order" or own in profile.moods:
        return None
    if own == "question":
        return f"a text that starts with “{features.sentence.at(0)}” asks about it"
    return "the text reports something, and does not ask for it"
