"""The index: for each capability that text can reach, the words and vectors that its manifests give."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date

import msgspec
import numpy as np

from taskyard.contract.manifest import Manifest
from taskyard_embeddings.minilm import Vector, unit
from taskyard_router.catalog.capabilities import Capability, group
from taskyard_router.catalog.phrasings import learn
from taskyard_router.inputs.reader import Signature, Slot
from taskyard_router.inputs.subjects import SubjectReader
from taskyard_router.readers import read_fields, read_slots
from taskyard_router.text.deeds import Mood, mood, reported_deed
from taskyard_router.text.encoders import Encoder
from taskyard_router.text.features import MAX_PHRASE_CHARS, Features, normalize
from taskyard_router.text.names import find_runs
from taskyard_router.text.sentence import QUOTED, Sentence, name_words, stem
from taskyard_router.text.vocabulary import Vocabulary, strongest, typo_keys

_ANY_DAY = date(2026, 1, 1)
"""Examples are read only for where their days stand."""
_MAX_EXAMPLES = 150
"""Any further examples are not read."""


def is_harmless(tool: Manifest) -> bool:
    """Whether running it by mistake costs nothing."""
    return tool.risk == "low" and tool.idempotent


@dataclass(eq=False, kw_only=True)
class Profile(Signature):
    """A capability that text can reach, with all that it is scored by."""

    name: str
    tools: tuple[Manifest, ...]
    words: frozenset[str]
    """The stems of the content words in its examples and descriptions."""
    frames: frozenset[str]
    """If it takes a query, the words with which its examples ask about a bare topic: "who was"."""
    question_words: frozenset[str]
    """The first words of those of its examples that are questions."""
    moods: frozenset[Mood]
    """Those of its examples."""
    takes_dictation: bool
    """Whether it takes any text, and most of its examples are its name followed by that text: "note buy milk"."""
    takes_reports: bool
    """Whether any of its examples says what was done: "I walked the dog"."""
    answers_how_to: bool
    """Whether any of its examples asks how a thing is done."""
    vectors: Vector
    """A row for each example and description, without its subjects and places."""
    centre: Vector

    @property
    def is_harmless(self) -> bool:
        return all(map(is_harmless, self.tools))

    def is_action(self, word: str) -> bool:
        return stem(word) in self.actions


class Index:
    def __init__(
        self, tools: Sequence[Manifest], encoder: Encoder, encode_phrase: Callable[[str], Vector] | None = None
    ) -> None:
        """`encode_phrase` stands in for the encoder on the catalog's own phrases, so that they can be cached."""
        self.encoder = encoder
        self._encode_phrase = encode_phrase or encoder.encode
        self._vocabularies: dict[bytes, Vocabulary] = {}
        self._model_only = {each.name: each for each in group(tool for tool in tools if tool.text == "model")}
        self.for_models = {
            each.name: self._encode_phrase(normalize(" ".join([*name_words(each.name), each.tools[0].description])))
            for each in self._model_only.values()
        }
        """The capabilities that only a model may choose."""
        tools = [tool for tool in tools if tool.text in ("match", "default")]
        # The default comes last, since it reads its examples with the cues of the others.
        capabilities = sorted(group(tools), key=lambda each: each.is_default)
        self.profiles = []
        for capability in capabilities:
            self.profiles.append(profile := self._profile(capability))
            for vocabulary in profile.vocabularies:
                vocabulary.cues |= profile.cues
        self.deeds = {action for profile in self.profiles if not profile.is_harmless for action in profile.actions}
        self.frames = {frame for profile in self.profiles for frame in profile.frames}
        self.typos: dict[str, set[str]] = {}
        """The cues of harmless tools, by their `typo_keys`. Short words are left out, as too many others are near."""
        tolerant = [each for each in self.profiles if each.is_harmless and not each.takes("query")]
        for cue in {cue for each in tolerant for cue in each.cues if len(cue) > 6}:
            for form in typo_keys(cue):
                self.typos.setdefault(form, set()).add(cue)
        self.centres = np.array([profile.centre for profile in self.profiles])
        self.always_scored = {each for each in self.profiles if any(s.reader.is_distinctive for s in each.slots)}
        defaults = (profile for profile in self.profiles if profile.is_default)
        self.default = max(defaults, key=lambda profile: profile.tools[0].priority, default=None)

    @property
    def vocabularies(self) -> tuple[Vocabulary, ...]:
        return tuple(self._vocabularies.values())

    def chosen_by_a_model(self, name: str) -> Profile | None:
        """The profile of a capability that only a model may choose, by which to read the reply to its question."""
        if name not in self._model_only:
            return None
        # An index of its own, since its vocabularies must not reach other texts.
        tools = [
            msgspec.structs.replace(each, text="match", capabilities=[name]) for each in self._model_only[name].tools
        ]
        return Index(tools, self.encoder).profiles[0]

    def topic_fallbacks(self, profile: Profile) -> list[Manifest]:
        """The default tools, if they take the same input. They stand behind a tool that may not know a topic."""
        if self.default is None or [s.name for s in profile.slots] != [s.name for s in self.default.slots]:
            return []
        return [tool for tool in self.default.tools if tool.text == "default"]

    def _profile(self, capability: Capability) -> Profile:
        first = capability.tools[0]
        written = dict.fromkeys(text[:MAX_PHRASE_CHARS] for tool in capability.tools for text in tool.examples)
        examples = [Features(text, self.encoder, _ANY_DAY) for text in list(written)[:_MAX_EXAMPLES] if text.strip()]
        entries = {name: values for tool in reversed(capability.tools) for name, values in tool.vocabulary.items()}
        slots = [self._with_vocabulary(s, entries) for s in read_slots(first.input_schema, examples, list(entries))]
        title = " ".join(name_words(capability.name))
        descriptions = [title, *(tool.description for tool in capability.tools if tool.description)]
        tool = Signature(
            tuple(slots),
            read_fields(first.output_schema),
            tuple(example.text for example in examples),
            capability.is_default,
            frozenset(_stems([title])),
            acts=not all(map(is_harmless, capability.tools)),
        )
        learn(tool, descriptions, examples)
        # The default's examples show when a name from any vocabulary asks for no other tool: "is Spotify down".
        others = self.vocabularies if capability.is_default else ()
        bare = [Sentence(_without_subjects(example, tool.vocabularies, others)) for example in examples]
        phrases = [*(without_values(example, tool) for example in bare), *map(_first_sentence, descriptions)]
        vectors = np.stack([self._encode_phrase(text) for text in dict.fromkeys(map(normalize, phrases))])
        needed = [slot.kind for slot in slots if slot.required]
        takes_topics = not tool.is_default and needed == ["query"]
        dictated = sum(example.first_word == stem(title) for example in examples)
        return Profile(
            **{each.name: getattr(tool, each.name) for each in fields(tool)},
            name=capability.name,
            tools=capability.tools,
            words=frozenset(_stems(phrases)),
            frames=frozenset(e.frame for e in examples if takes_topics and tool.cues.isdisjoint(e.content)) - {""},
            question_words=frozenset(example.question_word for example in examples) - {""},
            moods=frozenset(mood(example, tool.verbs) for example in examples),
            takes_dictation=needed in (["prose"], ["text"]) and 2 * dictated > len(examples),
            takes_reports=any(reported_deed(example, tool.action_roots) is not None for example in examples),
            answers_how_to=any(example.asks_how_to for example in examples),
            vectors=vectors,
            centre=unit(vectors.sum(axis=0)),
        )

    def _with_vocabulary(self, slot: Slot, entries: dict[str, dict[str, list[str]]]) -> Slot:
        """Tools that list the same values share one vocabulary, so that a text is searched for them once."""
        reader = slot.reader
        if slot.name not in entries or not isinstance(reader, SubjectReader):
            return slot
        key = msgspec.json.encode(entries[slot.name])
        if key not in self._vocabularies:
            self._vocabularies[key] = Vocabulary(
                entries[slot.name], self.encoder.is_word, reader.suffixes, reader.nouns
            )
        return replace(slot, vocabulary=self._vocabularies[key])


def _first_sentence(description: str) -> str:
    return re.split(r"(?<=[a-z)])\.\s|\n\n", description.strip(), maxsplit=1)[0][:MAX_PHRASE_CHARS]


def _without_subjects(example: Features, own: Sequence[Vocabulary], others: Sequence[Vocabulary]) -> str:
    found = [found for each in own for found in strongest(example.sentence, example.mentions(each))]
    return example.sentence.without([*found, *example.subjects(*others)])


def _stems(phrases: Sequence[str]) -> set[str]:
    return {stem(word.lower) for phrase in phrases for word in Sentence(phrase).words if word.is_content}


def without_values(sentence: Sentence, tool: Signature) -> str:
    """The text without the places and quotations that the tool would take as inputs."""
    if tool.takes("text", "prose") and (quoted := sentence.search(QUOTED)):
        return sentence.without(quoted)
    names = find_runs(sentence, tool.knows, ()) if tool.takes("place", "timezone") else []
    places = [name for name in names if sentence.before(name.start) in ("in", "for", "at", "near")]
    return sentence.without(places) if places else sentence.text
