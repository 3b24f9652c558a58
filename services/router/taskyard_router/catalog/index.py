"""The index: for each capability that text can reach, the words and vectors that its manifests give."""

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from taskyard.contract.manifest import Manifest
from taskyard_embeddings.minilm import Vector, unit
from taskyard_router.catalog.capabilities import Capability, group
from taskyard_router.domains.ticker import COMPANY_SUFFIXES, SHARE_WORDS
from taskyard_router.inputs.addresses import PlaceReader
from taskyard_router.inputs.reader import Signature, Slot
from taskyard_router.readers import read_fields, read_slots
from taskyard_router.text.encoders import Encoder
from taskyard_router.text.features import MAX_PHRASE_CHARS, asks_how_to, first_word, frame, normalize, question_word
from taskyard_router.text.names import LOCATIVES, find_names
from taskyard_router.text.sentence import QUOTED, Sentence, name_words, stem
from taskyard_router.text.vocabulary import Vocabulary, strongest, typo_keys
from taskyard_router.text.word_lists import PREPOSITIONS

_MAX_EXAMPLES = 150


def is_harmless(tool: Manifest) -> bool:
    """Whether running it by mistake costs nothing."""
    return tool.risk == "low" and tool.idempotent


@dataclass(frozen=True, eq=False)
class Profile(Signature):
    """A capability that text can reach, with all that it is scored by."""

    name: str
    tools: tuple[Manifest, ...]
    words: frozenset[str]
    """The stems of the content words in its examples and descriptions."""
    actions: frozenset[str]
    """The stems of the words that its name, descriptions and examples start with."""
    frames: frozenset[str]
    """If it takes a query, the words with which its examples ask about a bare topic: "who was"."""
    question_words: frozenset[str]
    """The first words of those of its examples that are questions."""
    takes_dictation: bool
    """Whether it takes any text, and most of its examples are its name followed by that text: "note buy milk"."""
    answers_how_to: bool
    """Whether any of its examples asks how a thing is done."""
    vectors: Vector
    """A row for each example and description, without its subjects and places."""
    centre: Vector

    @property
    def is_harmless(self) -> bool:
        return all(map(is_harmless, self.tools))


class Index:
    def __init__(
        self, tools: Sequence[Manifest], encoder: Encoder, encode_phrase: Callable[[str], Vector] | None = None
    ) -> None:
        """`encode_phrase` stands in for the encoder on the catalog's own phrases, so that they can be cached."""
        self.encoder = encoder
        self._encode_phrase = encode_phrase or encoder.encode
        self._vocabularies: dict[bytes, Vocabulary] = {}
        self.for_models = {
            each.name: self._encode_phrase(normalize(" ".join([*name_words(each.name), each.tools[0].description])))
            for each in group(tool for tool in tools if tool.text == "model")
        }
        """The capabilities that only a model may choose."""
        tools = [tool for tool in tools if tool.text in ("match", "default")]
        self.vocabularies = tuple(dict.fromkeys(self._vocabulary(v) for t in tools for v in t.vocabulary.values()))
        # The default comes last, since it reads its examples with the cues of the others.
        capabilities = sorted(group(tools), key=lambda each: each.is_default)
        self.profiles = []
        for capability in capabilities:
            self.profiles.append(profile := self._profile(capability))
            for vocabulary in profile.vocabularies:
                vocabulary.cues |= profile.cues
        self.frames = {frame for profile in self.profiles for frame in profile.frames}
        self.typos: dict[str, set[str]] = {}
        """The cues of harmless tools, by their `typo_keys`. Short words are left out, as too many others are near."""
        tolerant = [each for each in self.profiles if each.is_harmless and not each.takes("query")]
        for cue in {cue for each in tolerant for cue in each.cues if len(cue) > 6}:
            for form in typo_keys(cue):
                self.typos.setdefault(form, set()).add(cue)
        self.centres = np.array([profile.centre for profile in self.profiles])
        self.always_scored = {each for each in self.profiles if _is_always_scored(each)}
        defaults = (profile for profile in self.profiles if profile.is_default)
        self.default = max(defaults, key=lambda profile: profile.tools[0].priority, default=None)

    def topic_fallbacks(self, profile: Profile) -> list[Manifest]:
        """The default tools, if they take the same input. They stand behind a tool that may not know a topic."""
        if self.default is None or [s.name for s in profile.slots] != [s.name for s in self.default.slots]:
            return []
        return [tool for tool in self.default.tools if tool.text == "default"]

    def _profile(self, capability: Capability) -> Profile:
        first = capability.tools[0]
        entries = {name: values for tool in reversed(capability.tools) for name, values in tool.vocabulary.items()}
        slots = read_slots(first.input_schema, {name: self._vocabulary(values) for name, values in entries.items()})
        vocabularies = tuple(dict.fromkeys(slot.vocabulary for slot in slots if slot.vocabulary))
        written = dict.fromkeys(text[:MAX_PHRASE_CHARS] for tool in capability.tools for text in tool.examples)
        examples = [Sentence(text) for text in list(written)[:_MAX_EXAMPLES] if text.strip()]
        # The default's examples show when a name from any vocabulary asks for no other tool: "is Spotify down".
        all_vocabularies = self.vocabularies if capability.is_default else ()
        bare = [_without_subjects(example, vocabularies, all_vocabularies) for example in examples]
        title = " ".join(name_words(capability.name))
        summaries = [title, *(_first_sentence(tool.description) for tool in capability.tools if tool.description)]
        cues = _cues(summaries, bare, slots)
        phrases = [*(without_values(Sentence(example), slots, cues) for example in bare), *summaries]
        vectors = np.stack([self._encode_phrase(text) for text in dict.fromkeys(map(normalize, phrases))])
        needed = [slot.kind for slot in slots if slot.required]
        takes_topics = not all_vocabularies and needed == ["query"]
        topical = [example for example in examples if takes_topics and cues.isdisjoint(_stems([example.text]))]
        dictated = sum(first_word(example) == stem(title) for example in examples)
        return Profile(
            name=capability.name,
            tools=capability.tools,
            slots=tuple(slots),
            vocabularies=vocabularies,
            outputs=read_fields(first.output_schema),
            examples=tuple(example.text for example in examples),
            is_default=capability.is_default,
            title=frozenset(_stems([title])),
            cues=cues,
            words=frozenset(_stems(phrases)),
            wording=frozenset(stem(word.lower) for phrase in phrases for word in Sentence(phrase).words),
            actions=_actions(title, phrases, slots),
            frames=frozenset(map(frame, topical)) - {""},
            question_words=frozenset(map(question_word, examples)) - {""},
            takes_dictation=needed == ["text"] and 2 * dictated > len(examples),
            answers_how_to=any(map(asks_how_to, written)),
            vectors=vectors,
            centre=unit(vectors.sum(axis=0)),
        )

    def _vocabulary(self, entries: dict[str, list[str]]) -> Vocabulary:
        """Tools that list the same values share one, so that a text is searched for them once."""
        key = msgspec.json.encode(entries)
        if key not in self._vocabularies:
            self._vocabularies[key] = Vocabulary(entries, self.encoder.is_word, COMPANY_SUFFIXES, SHARE_WORDS)
        return self._vocabularies[key]


def _is_always_scored(profile: Profile) -> bool:
    """Whether it can match a text that is far in meaning from its examples."""
    by_input = any(slot.vocabulary or slot.reader.always_scored for slot in profile.slots)
    return by_input or profile.is_default or profile.takes_dictation


def _first_sentence(description: str) -> str:
    return re.split(r"(?<=[a-z)])\.\s|\n\n", description.strip(), maxsplit=1)[0][:MAX_PHRASE_CHARS]


def _cues(summaries: Sequence[str], examples: Sequence[str], slots: Sequence[Slot]) -> frozenset[str]:
    """The words that ask for a tool. Examples do not mark their values, so a word in a value's place is left out."""
    title = _stems(summaries[:1])
    # Where any word may be part of a value, one sighting is not enough, unless it opens the request.
    enough = 2 if any(slot.is_free_text for slot in slots) else 1
    marks_values = any(slot.vocabulary for slot in slots)
    counts = Counter(_stems(summaries[1:]))
    values = set()
    for example in map(Sentence, examples):
        link = next((i for i, word in enumerate(example.words) if word.lower in PREPOSITIONS or word.text in ':"'), 0)
        for index, word in enumerate(example.words):
            if not word.is_content or any(map(str.isdigit, word.text)):
                continue
            is_terse = index == 0 and stem(example.at(1)) in title and len(example.words) == 2  # "oslo weather"
            is_placed = example.before(index) in LOCATIVES - {"of"} or is_terse
            if (index and word.text.istitle()) or (is_placed and not marks_values):
                values.add(stem(word.lower))
            else:
                counts[stem(word.lower)] += 2 if index < link <= 2 else 1
    described = _stems(summaries[1:]) if enough == 1 else set()
    return frozenset(title | described | {word for word, count in counts.items() if count >= enough} - values)


def _actions(title: str, phrases: Sequence[str], slots: Sequence[Slot]) -> frozenset[str]:
    """The first content word of each command. An input's name is not one: "order" in `refund(order_id)`."""
    leads = {stem(word) for word in title.split()[:1]}
    for sentence in map(Sentence, phrases):
        if not question_word(sentence):
            leads.update([stem(word.lower) for word in sentence.words if word.is_content][:1])
    return frozenset(leads - {stem(word) for slot in slots for word in name_words(slot.name)} or leads)


def _without_subjects(example: Sentence, own: Sequence[Vocabulary], all_vocabularies: Sequence[Vocabulary]) -> str:
    found = [found for each in own for found in strongest(example, each.find(example))]
    found += [found for each in all_vocabularies for found in each.subjects(example, each.find(example))]
    return example.without(found)


def _stems(phrases: Sequence[str]) -> set[str]:
    return {stem(word.lower) for phrase in phrases for word in Sentence(phrase).words if word.is_content}


def without_values(sentence: Sentence, slots: Sequence[Slot], cues: Container[str]) -> str:
    """The text without the places and quotations that the tool would take as inputs."""
    if any(slot.kind == "text" for slot in slots) and (quoted := sentence.search(QUOTED)):
        return sentence.without(quoted)
    if not any(isinstance(slot.reader, PlaceReader) for slot in slots):
        return sentence.text
    names = find_names(sentence, cues, ())
    places = [name for name in names if sentence.before(name.start) in ("in", "for", "at", "near")]
    return sentence.without(places) if places else sentence.text
