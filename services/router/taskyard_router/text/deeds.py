"""Tells an order to do something from a question or a topic: "email Sam", but not "email etiquette"."""

import re
from collections.abc import Container

from taskyard_router.text.sentence import Sentence, shape, stem
from taskyard_router.text.word_lists import ARTICLES, COURTESIES, word_set

_LEAD = word_set("and now first finally but so yo go ahead to quickly") | COURTESIES
_ASKS = re.compile(r"(?:(?:can|could|would|will) (?:you|we)|(?:i|we)(?:'d| would)? (?:want|need|like)(?: you)? to)\b")
_ASKING = word_set(
    "see read learn hear understand view browse google research name identify locate recall pull bring grab catch "
    "fill brief walk teach clarify outline review analyze analyse estimate count spell say talk discuss think figure "
    "work confirm verify determine indicate ask try study discover explore watch meet translate rank "
    "half twice double behind across inside within against beyond through along among beneath throughout towards"
)
"""These ask to be told something."""
_VERBS = word_set(
    "delete remove erase wipe purge send resend cancel create restart reboot deploy redeploy install uninstall notify "
    "remind assign reassign approve reject revoke invite enable disable activate deactivate rename reset restore "
    "reschedule unsubscribe subscribe publish submit upload shut unlock unblock terminate"
)
_ALSO_NOUNS = word_set(
    "email mail text message call phone ping page book order reserve schedule pay refund charge bill transfer wire "
    "ship post tweet set start stop kill close open lock block ban move copy save print play update upgrade scale run "
    "merge push roll grant archive forward reply drop clear mark turn add put buy sell"
)
_OBJECTS = (ARTICLES - {"that"}) | word_set("me us him them it all every everyone everything up down off back $ € £")
_OBJECTS |= word_set("mom mum dad home boss grandma")


def is_deed_verb(word: str) -> bool:
    return word in _VERBS or word in _ALSO_NOUNS


def ordered_deed(sentence: Sentence, verbs: Container[str] = ()) -> int | None:
    """The position of the verb, if the text orders a deed. `verbs` are more verbs, which may also be nouns."""
    at, is_asked = 0, False
    while at < min(len(sentence.words), 12):
        if match := _ASKS.match(" ".join(sentence.at(at + offset) for offset in range(6))):
            at, is_asked = at + len(match[0].split()), True
        elif sentence.at(at) in _LEAD or sentence.at(at) in ",!":
            at, is_asked = at + 1, is_asked or sentence.at(at) in ("please", "kindly")
        else:
            break
    verb = sentence.at(at)
    if verb == "tell" and sentence.at(at + 1) not in ("me", "us", "the", "a", "about", ""):
        return at
    if at not in sentence.content or not verb.isalpha() or verb in _ASKING or at + 1 == len(sentence.words):
        return None
    has_object = sentence.at(at + 1) in _OBJECTS
    if verb in _ALSO_NOUNS or stem(verb) in verbs:
        is_specific = any(shape(word.text) not in ("word", "name", "number") for word in sentence.words[at + 1 :])
        is_deed = is_asked or has_object or is_specific or shape(sentence.words[at + 1].text) != "word"
        return at if is_deed or sentence.at(at + 2) in ("to", "that", "saying", "a", "the") else None
    # Any word is a verb between "please" and an object, or before "my".
    is_verb = has_object and (is_asked or sentence.at(at + 1) in ("my", "our", "me", "all", "the", "this"))
    is_title = sentence.words[at].text.istitle() and sentence.cut(at + 2, min(at + 3, len(sentence.words))).istitle()
    return at if verb in _VERBS or (is_verb and not is_title and not verb.endswith(("ing", "ed", "s"))) else None
