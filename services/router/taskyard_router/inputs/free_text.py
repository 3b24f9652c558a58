"""Reads inputs of free text and search queries: what a request is about, without the words that ask for the tool."""

from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.text.names import find_runs
from taskyard_router.text.sentence import QUOTED, Found, covered, distinct, name_words, stem
from taskyard_router.text.word_lists import AUXILIARIES, PREPOSITIONS, STOP_WORDS, word_set

_PROSE = word_set("text message body content title phrase sentence note comment")
_TOPIC_LINKS = word_set("about on for of regarding related to with :")


def is_prose(slot: Slot) -> bool:
    return not _PROSE.isdisjoint(name_words(slot.name))


class TextReader(Reader):
    kind = "text"

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        """What is quoted, what follows the input's name, or what is left when the request's own words are gone."""
        sentence = state.sentence
        quoted = state.untaken(sentence.search(QUOTED))
        names = find_runs(sentence, state.tool.cues, state.taken | covered(quoted))
        if labelled := [each for each in (*quoted, *names) if state.is_labelled(slot, each) and state.peers(slot)]:
            return labelled
        rivals = [peer for peer in state.peers(slot) if peer.required and peer.name not in state.given]
        if quoted and (is_prose(slot) or (slot.required and not rivals)):
            return quoted
        if not slot.required or rivals:
            return []
        start, end = _topic(state)
        if is_prose(slot) and start:
            start = _start_of_prose(state, start)
        if start == 0 or not state.taken.isdisjoint(range(start, end)):
            return names if len(distinct(names)) == 1 else []
        return [Found(sentence.cut(start, end), start, end)] if start < end else []


def _start_of_prose(state: FillState, topic: int) -> int:
    """Where a message's text starts: after a colon, or after the request and its preposition. No word is dropped."""
    sentence = state.sentence
    for index, word in enumerate(sentence.words[: topic + 2]):
        if word.text == ":":
            return index + 1
    named = (i for i in range(topic) if sentence.words[i].is_content or i in state.taken)
    start = max(named, default=topic - 1) + 1
    link = next((i for i in range(start, topic) if sentence.at(i) not in AUXILIARIES | {"there"}), start)
    return link + 1 if sentence.at(link) in PREPOSITIONS else start


class QueryReader(Reader):
    kind = "query"
    hints = ("query", "q", "search", "question", "topic", "keywords", "prompt")
    always_scored = True

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        """The topic. A question is its own best query, so the default tool gets it whole, less any "search for"."""
        sentence = state.sentence
        start, end = _topic(state)
        names_the_tool = any(stem(word.lower) in {*state.tool.title, "search"} for word in sentence.words[:start])
        if state.tool.is_default and not names_the_tool:
            return [Found(sentence.text.strip(), 0, len(sentence.words))]
        if start >= end:
            return [Found(sentence.text.strip(), 0, 0)] if slot.required else []
        # "..., can you help?" is no part of the topic.
        asides = (i for i in range(start + 1, end) if sentence.at(i) in ",.?" and sentence.at(i + 2) == "you")
        end = next(asides, end)
        for index in range(start + 1, end - 2):
            if not state.tool.is_default and _is_cue(state, index) and sentence.at(index + 1) in _TOPIC_LINKS - {"of"}:
                # "python repos for scraping" asks for python and scraping.
                return [Found(f"{sentence.cut(start, index)} {sentence.cut(index + 2, end)}", start, end)]
        return [Found(sentence.cut(start, end), start, end)]


def _topic(state: FillState) -> tuple[int, int]:
    """The topic's first position and the one after its last. The words on both sides ask for the tool."""
    sentence = state.sentence
    words = sentence.words

    def asks(index: int) -> bool:
        word = words[index]
        is_common = word.lower in STOP_WORDS and (word.text.islower() or index == 0 or word.lower[0] == "i")
        is_ranking = word.text == "top" or (word.text.isdigit() and sentence.at(index - 1) == "top")
        return index in state.taken or is_ranking or is_common or _is_cue(state, index) or word.text in ",:?.!"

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
    return start, tail if any(_is_cue(state, index) or index in state.taken for index in range(tail, end)) else end


def _is_cue(state: FillState, index: int) -> bool:
    """Whether this word asks for the tool. With a capital, it is more likely part of a name."""
    word = state.sentence.words[index]
    cues = state.tool.title if state.tool.is_default or (index and word.text.istitle()) else state.tool.cues
    return stem(word.lower) in cues
