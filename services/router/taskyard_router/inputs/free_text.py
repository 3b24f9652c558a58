"""Inputs of free text: what a request is about, without the words that ask."""

from taskyard_router.inputs.reader import Form
from taskyard_router.inputs.schema import Slot
from taskyard_router.text.names import find_runs
from taskyard_router.text.sentence import (
    AUXILIARIES,
    COMMON,
    PREPOSITIONS,
    QUOTED,
    Found,
    covered,
    distinct,
    name_words,
    stem,
    word_set,
)

_PROSE = word_set("text message body content title phrase sentence note comment")
_TOPIC_LINKS = word_set("about on for of regarding related to with :")


def is_prose(slot: Slot) -> bool:
    return not _PROSE.isdisjoint(name_words(slot.name))


def text(form: Form, slot: Slot) -> list[Found]:
    """Free text: what is quoted, what follows the input's name, or what is left when the request is taken away."""
    sentence = form.sentence
    quoted = form.free(sentence.search(QUOTED))
    names = find_runs(sentence, form.profile.cues, form.taken | covered(quoted))
    if labelled := [each for each in (*quoted, *names) if form.is_labelled(slot, each) and form.peers(slot)]:
        return labelled
    rivals = [peer for peer in form.peers(slot) if peer.required and peer.name not in form.done]
    if quoted and (is_prose(slot) or (slot.required and not rivals)):
        return quoted
    if not slot.required or rivals:
        return []
    start, end = _topic(form)
    if is_prose(slot) and start:
        start = _start_of_prose(form, start)
    if start == 0 or not form.taken.isdisjoint(range(start, end)):
        return names if len(distinct(names)) == 1 else []
    return [Found(sentence.cut(start, end), start, end)] if start < end else []


def _start_of_prose(form: Form, topic: int) -> int:
    """Every word of prose counts, so it starts right after a colon, or after the request and its preposition."""
    sentence = form.sentence
    for index, word in enumerate(sentence.words[: topic + 2]):
        if word.text == ":":
            return index + 1
    named = (i for i in range(topic) if sentence.words[i].names_something or i in form.taken)
    start = max(named, default=topic - 1) + 1
    link = next((i for i in range(start, topic) if sentence.at(i) not in AUXILIARIES | {"there"}), start)
    return link + 1 if sentence.at(link) in PREPOSITIONS else start


def query(form: Form, slot: Slot) -> list[Found]:
    """A question is its own best query, so the default tool gets it whole unless it opens as "search for" does."""
    sentence = form.sentence
    start, end = _topic(form)
    names_the_tool = any(stem(word.lower) in {*form.profile.title, "search"} for word in sentence.words[:start])
    if form.profile.is_default and not names_the_tool:
        return [Found(sentence.text.strip(), 0, len(sentence.words))]
    if start >= end:
        return [Found(sentence.text.strip(), 0, 0)] if slot.required else []
    # "..., can you help?" is no part of the topic.
    pleas = (i for i in range(start + 1, end) if sentence.at(i) in ",.?" and sentence.at(i + 2) == "you")
    end = next(pleas, end)
    for index in range(start + 1, end - 2):
        if not form.profile.is_default and _is_cue(form, index) and sentence.at(index + 1) in _TOPIC_LINKS - {"of"}:
            # "python repos for scraping" asks for python and scraping.
            return [Found(f"{sentence.cut(start, index)} {sentence.cut(index + 2, end)}", start, end)]
    return [Found(sentence.cut(start, end), start, end)]


def _topic(form: Form) -> tuple[int, int]:
    """Where the words that ask for the tool end, and where they begin again."""
    sentence = form.sentence
    words = sentence.words

    def asks(index: int) -> bool:
        word = words[index]
        is_common = word.lower in COMMON and (word.text.islower() or index == 0 or word.lower[0] == "i")
        is_ranking = word.text == "top" or (word.text.isdigit() and sentence.at(index - 1) == "top")
        return index in form.taken or is_ranking or is_common or _is_cue(form, index) or word.text in ",:?.!"

    start = next((index for index in range(len(words)) if not asks(index)), len(words))
    # What follows "about" or a colon is the topic, even if it opens with a word that could ask.
    for index in range(start):
        if sentence.at(index) in (":", "about", "regarding") and index + 1 < len(words):
            start = index + 1 + (sentence.at(index) != ":" and words[index + 1].text == "the")
            break
    end = len(words)
    while end > start and (words[end - 1].text in "?.!,;" or sentence.at(end - 1) == "please"):
        end -= 1
    # A tail goes only if it names the tool or gave an input, as in "pydantic on GitHub".
    tail = end
    while tail > start + 1 and asks(tail - 1):
        tail -= 1
    return start, tail if any(_is_cue(form, index) or index in form.taken for index in range(tail, end)) else end


def _is_cue(form: Form, index: int) -> bool:
    """With a capital, a word is more likely part of a name."""
    word = form.sentence.words[index]
    cues = form.profile.title if form.profile.is_default or (index and word.text.istitle()) else form.profile.cues
    return stem(word.lower) in cues
