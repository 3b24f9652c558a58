"""Reads strings of no other kind: names, prose and search queries. A value must stand where the tool's values do."""

from taskyard_router.inputs.reader import HINTED, LABELLED, MARKED, OPENERS, FillState, Reader, Slot
from taskyard_router.text.features import Features
from taskyard_router.text.meanings import PERSON, QUALITY
from taskyard_router.text.sentence import Found, covered, shape, stem
from taskyard_router.text.word_lists import (
    ARTICLES,
    AUXILIARIES,
    CONDITIONS,
    FUNCTION_WORDS,
    PREPOSITIONS,
    REQUEST_VERBS,
    STOP_WORDS,
    word_set,
)

_TOPIC_LINKS = word_set("about on for regarding related to with :")
_OWNING = word_set("for of from on in")
"""Any of these may stand for another before a name."""
_POSTPONING = CONDITIONS | word_set("when once after until")
_NO_NAMES = word_set("other same another whichever whatever nobody none somebody anybody else thing things stuff")
_DESCRIBING = 0.055
"""How much nearer in meaning to qualities than to names a word must be, to be taken for one."""
_ADDRESSES = ("url", "email", "path", "handle")


class TextReader(Reader):
    """A name, a code or a short phrase."""

    kind = "text"
    is_evident = False

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence = state.sentence
        shown = {value.casefold(): value for value in (*slot.phrasing.values, *slot.samples)}
        quoted = [each for each in state.features.quoted if each.start not in state.taken]
        if state.tool.takes("prose"):
            quoted = [each for each in quoted if state.mark(slot, each) >= LABELLED]
        runs = state.runs()
        # An everyday word is a name just after the input's own: "service search".
        runs += [
            each
            for each in sentence.select(lambda word: word.lower in shown or word.lower in REQUEST_VERBS)
            if each.start not in state.taken | covered([*runs, *quoted]) and each.start
            if each.value.casefold() in shown.keys() - STOP_WORDS.difference(["all"])
            or _is_beside_its_label(state, slot, each)
        ]
        runs = sorted([*quoted, *(run for run in runs if not _is_anothers(state, slot, run))], key=lambda r: r.start)
        runs = state.untaken(runs, slot)
        seen = [run for run in runs if run.value.casefold() in shown]
        found = state.assign(slot, runs) or (seen if not _is_shared(state, slot, seen) else [])
        fitting = [run for run in runs if _looks_right(slot, run)]
        if not found and slot.required and len(fitting) == 1 and state.mark(slot, fitting[0]) < LABELLED:
            waiting = [peer for peer in state.peers(slot) if not state.found.get(peer.name)]
            found = [] if any(_looks_right(peer, fitting[0]) for peer in waiting) else fitting
        found = found or (quoted if not state.peers(slot) else [])
        if not found:
            return []
        # Of several lists of values, the best marked is the input's, and the others are left over.
        best = max(
            found,
            key=lambda run: (
                run in quoted,
                run in seen,
                _looks_right(slot, run),
                run.value[0].isupper(),
                state.mark(slot, run) >= LABELLED,
                state.neighbours(run)[0] in PREPOSITIONS,
                state.mark(slot, run),
            ),
        )
        found = _listed_with(state, best, found)
        if state.tool.acts and "to" in slot.phrasing.directions and sentence.words[best.end - 1].is_possessive:
            return state.guess(slot, found)  # In "Dana's ticket", Dana has it, and is not the one to get it.
        if best in quoted or all(run in seen or self._is_sure(state, slot, best, run) for run in found):
            return found
        return state.guess(slot, found) if slot.required or state.mark(slot, best) > HINTED or state.is_example else []

    def _is_sure(self, state: FillState, slot: Slot, best: Found, run: Found) -> bool:
        if _is_no_name(state, slot, run):
            return False
        before, _ = state.neighbours(best)
        if before in ("up", "out", "down", "back") and state.tool.knows(before):
            before, _ = state.neighbours(Found(None, best.start - 1, best.end))
        mark, learnt = max(state.mark(slot, best), state.mark(slot, run)), slot.phrasing.before
        if not _looks_right(slot, run) and (mark < LABELLED or run.end - run.start > 1 or _is_an_address(slot)):
            return False
        if not slot.required and before not in learnt and mark < LABELLED and not _is_an_address(slot):
            return False
        is_slug = "-" in run.value and any("-" in value for value in slot.phrasing.values)
        if is_slug or (shape(run.value.split()[0]) != "word" and (run.start or run.end > 1)):
            return (slot.required and bool(learnt or mark or " " in run.value)) or mark > HINTED or _is_an_address(slot)
        is_alike = any(before in group and not learnt.isdisjoint(group) for group in (_OWNING, state.tool.actions))
        is_placed = before in learnt or mark >= LABELLED or (is_alike and slot.required)
        return is_placed or (slot.required and state.neighbours(run)[1] in slot.phrasing.after - {"$"})


def _is_no_name(state: FillState, slot: Slot, run: Found) -> bool:
    """Whether it describes a thing ("the slow service"), or is a thing of another kind ("scale the image")."""
    sentence, word = state.sentence, state.sentence.words[run.start].text
    if state.is_example or not (word.isalpha() and word.islower()):
        return False
    if word in _NO_NAMES:
        return True
    has_article = sentence.at(run.start - 1) in ARTICLES
    is_for_names = bool(slot.phrasing.values) and all(value.istitle() for value in slot.phrasing.values)
    # A name has an article only before the word for its kind, "the billing service", or as a place, "in the hall".
    is_named = stem(sentence.at(run.end)) in state.tool.cues - state.tool.actions | slot.labels
    is_named |= state.neighbours(run)[0] in slot.phrasing.before & {"in", "at"}
    if has_article and state.tool.acts and (is_for_names or not is_named):
        return True
    if is_for_names:
        return state.features.encoder.is_word(word) and state.features.nearness(word, PERSON) < 0
    is_modifier = has_article or (bool(state.tool.examples) and stem(sentence.at(run.end)) in slot.labels)
    return is_modifier and run.end == run.start + 1 and state.features.nearness(word, QUALITY) > _DESCRIBING


def _is_beside_its_label(state: FillState, slot: Slot, found: Found) -> bool:
    before, after = state.neighbours(found)
    is_alone = after in ("$", ",") or after in PREPOSITIONS or after in state.tool.cues
    return is_alone and (after in slot.labels or before in slot.labels | slot.phrasing.before - {"to"})


def _is_an_address(slot: Slot) -> bool:
    return bool(slot.phrasing.values) and all(shape(value) in _ADDRESSES for value in slot.phrasing.values)


def _looks_right(slot: Slot, run: Found) -> bool:
    """Whether it is written as the input's values in the examples are. With none, it must look like a name."""
    first, shown = shape(run.value.split()[0]), [*slot.phrasing.values, *slot.samples]
    shapes = {shape(value.split()[0]) for value in shown}
    if first == "word" and run.end - run.start > 1:
        return any(" " in value and value.islower() for value in shown)
    if first in ("word", "name", "code"):
        is_versioned = first == "code" and run.value.lstrip("v")[:1].isdigit()
        alike = {first} if is_versioned else {"word", first} if first == "code" else {"word", "name"}
        return bool(shapes & alike) if shown else first != "word"
    return first in shapes or (not shown and first != "number")


def _is_anothers(state: FillState, slot: Slot, run: Found) -> bool:
    """Whether it looks like a value of another input, and not of this one."""
    shown = {shape(value) for value in (*slot.phrasing.values, *slot.samples)}
    if shown == {"code"} and shape(run.value) in ("name", "word") and state.peers(slot):
        return True
    if shape(run.value) == "number" and not _looks_right(slot, run):
        return state.mark(slot, run) < LABELLED + 2
    others = [
        peer for peer in state.peers(slot) if not state.found.get(peer.name) and (peer.phrasing.values or peer.samples)
    ]
    return not _looks_right(slot, run) and any(_looks_right(peer, run) for peer in others)


def _is_shared(state: FillState, slot: Slot, found: list[Found]) -> bool:
    return any(each.value in (*peer.phrasing.values, *peer.samples) for each in found for peer in state.peers(slot))


def _listed_with(state: FillState, best: Found, found: list[Found]) -> list[Found]:
    first = last = found.index(best)
    while first and state.sentence.is_listed(found[first - 1], found[first]):
        first -= 1
    while last + 1 < len(found) and state.sentence.is_listed(found[last], found[last + 1]):
        last += 1
    return found[first : last + 1]


class ProseReader(Reader):
    """A message or a title: what is quoted, or what follows the words that lead to it in the examples."""

    kind = "prose"
    wording = word_set("say saying says sentence phrase text")
    names = tuple(word_set("text message body content title phrase sentence note comment subject summary reason task"))
    possible_names = ("description",)
    is_evident = False

    def find(self, features: Features) -> list[Found]:
        return features.sentence.select(lambda word: word.is_content)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence = state.sentence
        if quoted := [each for each in state.features.quoted if each.start not in state.taken]:
            found = state.assign(slot, quoted)
            if found or len(quoted) > len(state.peers(slot)):
                return found
        spans = _stretches(state, slot)
        found = [each for each in spans if each.start == state.dictation and not state.peers(slot)]
        found = found or state.assign(slot, spans)
        if not found:
            return []
        best = max(
            found,
            key=lambda each: (each.start == state.dictation, state.mark(slot, each) > HINTED, each.end - each.start),
        )
        before = state.neighbours(best)[0]
        is_led = (
            before in OPENERS
            or state.mark(slot, Found(None, best.start, best.start)) >= MARKED
            or (before in state.tool.actions and not state.tool.actions.isdisjoint(slot.phrasing.before))
        )
        is_led |= slot.required and (best.start - 1 in state.taken or before in state.tool.title | {"that"})
        state.taken |= {best.start - 1} if before in OPENERS else set()
        # In "text Sam hello if it rains", the condition may be no part of the message.
        is_open = not state.harmless and any(sentence.at(i) in _POSTPONING for i in range(best.start, best.end))
        # In "charge $20 for 3 nights" or "for parking tomorrow", the count or the day may be no part of a note.
        if state.tool.acts and not slot.required and before not in OPENERS:
            counts = [*state.features.numbers, *state.features.days, *sentence.search(r"\b(?:each|every|per)\b")]
            is_open |= not covered(counts).isdisjoint(covered([best]))
        return [best] if is_led and not is_open else state.guess(slot, [best])


def _stretches(state: FillState, slot: Slot) -> list[Found]:
    """Each stretch of words between other inputs' values, less the words at its ends that ask for the tool."""
    sentence, size, opened = state.sentence, len(state.sentence.words), state.dictation
    leads = (slot.phrasing.before | slot.labels | {"that", "about", "titled", "called", "say", "because"}) - {"^"}
    labels = {label for peer in state.peers(slot) for label in peer.labels}
    breaks = [
        i for i in range(size) if i in state.taken or i == opened - 1 or (i < opened and stem(sentence.at(i)) in labels)
    ]
    found = []
    for start, end in zip([0, *(i + 1 for i in breaks)], [*breaks, size], strict=True):
        if start != opened:
            new = (i for i in range(start, end) if sentence.at(i) not in FUNCTION_WORDS and sentence.at(i)[0].isalnum())
            first = next((i for i in new if not state.tool.knows(sentence.at(i)) and sentence.at(i) not in leads), end)
            # It starts after the last word that leads to such a value, or else after the request's own words.
            led = [
                i
                for i in range(start, first)
                if stem(sentence.at(i)) in leads and (i or sentence.at(i) not in STOP_WORDS)
            ]
            own = [i for i in range(start, first) if i in sentence.content or sentence.at(i) in PREPOSITIONS | {","}]
            start = first if first == end else max(led or own or [start - 1]) + 1
            start += sentence.at(start) in PREPOSITIONS and start < first
        while end > start and (sentence.at(end - 1) in ",.;" or _is_trailing(state, end - 1, is_last=end == size)):
            end -= 1
        if start < end and (start or state.is_example):
            found.append(Found(sentence.cut(start, end), start, end))
    return found


def _is_trailing(state: FillState, index: int, *, is_last: bool) -> bool:
    """Whether a word at the end of a stretch belongs to the request, or leads to the next value."""
    word = state.sentence.at(index)
    if is_last or word == "please":
        return word == "please" or (word == "?" and state.sentence.at(0) in AUXILIARIES)
    others = {each for slot in state.tool.slots if slot.kind != "prose" for each in slot.labels | slot.phrasing.before}
    return word in PREPOSITIONS | ARTICLES | {"and"} or stem(word) in others


class QueryReader(Reader):
    kind = "query"
    names = ("query", "q", "search", "question", "topic", "keywords", "prompt")
    is_distinctive = True
    finds_all = False

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        """The topic. A question is its own best query, so the default tool gets it whole, less any "search for"."""
        sentence = state.sentence
        start, end = _topic(state)
        names_the_tool = any(stem(word.lower) in {*state.tool.title, "search"} for word in sentence.words[:start])
        if state.tool.is_default and not names_the_tool:
            return [Found(sentence.text.strip(), 0, len(sentence.words))]
        if start >= end:
            return [Found(sentence.text.strip(), 0, len(sentence.words))] if slot.required else []
        # "..., can you help?" is no part of the topic.
        asides = (i for i in range(start + 1, end) if sentence.at(i) in ",.?" and sentence.at(i + 2) == "you")
        end = next(asides, end)
        for index in range(start + 1, end - 2):
            if not state.tool.is_default and _is_cue(state, index) and sentence.at(index + 1) in _TOPIC_LINKS:
                # "python repos for scraping" asks for python and scraping.
                return [Found(f"{sentence.cut(start, index)} {sentence.cut(index + 2, end)}", start, end)]
        if not state.tool.examples and any(_is_cue(state, index) for index in range(start, end)):
            state.guessed.append(slot)  # Nothing shows where its request ends and its topic begins.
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
