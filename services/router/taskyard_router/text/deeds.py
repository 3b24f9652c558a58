"""Tells an order from a topic, a question or a report: "email Sam", but not "email etiquette" or "I emailed Sam"."""

from collections.abc import Container
from typing import Literal

from taskyard_router.text.features import Features
from taskyard_router.text.meanings import PERSON
from taskyard_router.text.sentence import covered, root, shape, stem
from taskyard_router.text.word_lists import ARTICLES, AUXILIARIES, PREPOSITIONS, REQUEST_VERBS, word_set

_ASKING = word_set(
    "see read learn hear understand view browse google research name identify locate recall pull bring grab catch "
    "fill brief walk teach clarify outline review analyze analyse estimate count spell say talk discuss think figure "
    "work confirm verify determine indicate ask try study discover explore watch meet rank "
    "half twice double behind across inside within against beyond through along among beneath throughout towards"
)
"""These ask to be told something."""
_VERBS = word_set(
    "delete remove erase wipe purge send resend cancel create restart reboot deploy redeploy install notify "
    "remind assign reassign approve reject revoke invite enable disable activate deactivate rename reset restore "
    "translate reorder reschedule subscribe publish submit upload shut terminate"
)
_CONTACTING = word_set("email mail text message call phone ping page")
_SELDOM_NOUNS = word_set("book order reserve pay refund play buy sell turn put kill")
_ALSO_NOUNS = word_set(
    "schedule charge bill transfer wire ship post tweet set start stop close open lock block ban move copy save print "
    "update upgrade scale run merge push roll grant archive forward reply drop clear mark add request"
).union(_CONTACTING, _SELDOM_NOUNS)
_TOPICS = word_set("reviews recommendation summary idea tip history status policy meaning scale gap signal club sell")
"""After a word that may be a noun, these show that it is one: "book reviews"."""
_LOOKING_UP = REQUEST_VERBS - word_set("give get provide tell")
_WANTING = word_set("want like need needs should must")
_PAST = word_set("sent paid wrote written made gave given took taken got bought sold ran went been")
_BEING = word_set("is are was were been got")
_DOERS = word_set("i we he she they i've we've")
_SUBJECTS = _DOERS | word_set("the you i'll we'll i'm we're")
_OBJECTS = (ARTICLES - {"that"}) | word_set("me us him them it all every everyone everything up down off back $ € £")
_OBJECTS |= word_set("mom mum dad home boss grandma")

Mood = Literal["order", "question", "report"]


def is_deed_verb(word: str) -> bool:
    return word.removeprefix("un") in _VERBS or word.removeprefix("un") in _ALSO_NOUNS


def ordered_deed(features: Features, verbs: Container[str] = ()) -> int | None:
    """The position of the verb, if the text orders a deed. `verbs` are more verbs, which may also be nouns."""
    sentence = features.sentence
    at, is_asked = features.start, features.is_asked
    verb, after = sentence.at(at), sentence.at(at + 1)
    if verb == "tell" and after not in ("me", "us", "the", "a", "about", ""):
        return at
    if at not in sentence.content or not verb.isalpha() or verb in _ASKING or not after:
        return None
    if verb.startswith("un") and is_deed_verb(verb):
        return at
    if verb in _ALSO_NOUNS or stem(verb) in verbs:
        return at if is_asked or _has_an_object(features, at) else None
    # Any word is a verb between "please" and an object, or before "my".
    is_verb = after in _OBJECTS and (is_asked or after in ("my", "our", "me", "all", "the", "this"))
    is_title = sentence.words[at].text.istitle() and sentence.cut(at + 2, min(at + 3, len(sentence.words))).istitle()
    return at if verb in _VERBS or (is_verb and not is_title and not verb.endswith(("ing", "ed", "s"))) else None


def _has_an_object(features: Features, at: int) -> bool:
    """Whether the words after one that may be a noun show it to be a verb."""
    sentence = features.sentence
    verb, after, shapes = sentence.at(at), sentence.at(at + 1), [shape(word.text) for word in sentence.words[at + 1 :]]
    if after in _OBJECTS or shapes[0] != "word" or set(shapes) - {"word", "name", "number"}:
        return True
    if sentence.at(at + 2) in ("to", "that", "saying", "a", "the"):
        return True
    if after in PREPOSITIONS or features.stems & _TOPICS:
        return False
    return verb in _SELDOM_NOUNS or (verb in _CONTACTING and features.nearness(after, PERSON) > 0)


def mood(features: Features, verbs: Container[str]) -> Mood:
    """Whether the text asks for the deed that `verbs` name, asks about it, or says what was, is or may be done."""
    sentence = features.sentence
    at, is_asked = features.start, features.is_asked
    if features.question_word:
        return "question"
    clauses = [at, *(i + 1 for i, word in enumerate(sentence.words) if word.lower in (",", ".", "so", "please"))]
    if any(stem(sentence.at(start)) in verbs and sentence.at(start + 1) not in AUXILIARIES for start in clauses):
        return "order"
    opening = {sentence.at(at), sentence.at(at + 2) if sentence.at(at) == "tell" else ""}
    if opening & (_LOOKING_UP | {"about", "if", "whether"}):
        return "order" if any(verb in verbs for verb in _LOOKING_UP) else "question"
    if is_asked or ordered_deed(features) is not None or not _WANTING.isdisjoint(map(sentence.at, range(4))):
        return "order"
    end = next((index for index, word in enumerate(sentence.words) if word.lower in (":", "saying")), 40)
    words = [sentence.at(index) for index in range(at, end) if index not in covered(features.quoted)]
    return "report" if sentence.at(at) in _SUBJECTS or any(map(_states, words)) else "order"


def reported_deed(features: Features, verbs: Container[str]) -> int | None:
    """The position of the verb, if the text says what was done: "closed the incident", "INC-7 is resolved".

    `verbs` are the roots of known verbs. Any other needs an object, since "closed incidents" reports nothing.
    """
    sentence = features.sentence
    at = features.start + (sentence.at(features.start) in _DOERS)
    word = sentence.at(at)
    if root(word) in verbs and word.endswith(("ed", "ing")) and sentence.at(at + 1) not in PREPOSITIONS:
        return at  # "Pricing for AAPL" has a noun.
    if at in sentence.content and _states(word) and sentence.at(at + 1) in ARTICLES | {"it", "them"}:
        return at
    passive = (i for i, each in enumerate(sentence.words) if each.lower.endswith("ed") and sentence.at(i - 1) in _BEING)
    return None if features.question_word else next((i for i in passive if root(sentence.at(i)) in verbs), None)


def _states(word: str) -> bool:
    """Whether it is the verb of a statement. May is also a month."""
    is_past = word in _PAST or (word.endswith("ed") and not word.endswith("eed") and len(word) > 4)
    return (is_past or word in AUXILIARIES) and word not in ("may", "called", "named", "titled")
