"""Mends a slip in a word that asks for a tool: "wether", "forcast"."""

from taskyard_router.catalog.index import Index
from taskyard_router.text.sentence import Sentence, stem
from taskyard_router.text.vocabulary import shortenings

_MAX_CHARS = 400


def respelt(index: Index, text: str) -> str:
    """Only what is not a word, a name or a vocabulary's value is changed, and only to the one nearest cue."""
    if len(text) > _MAX_CHARS:
        return text
    sentence = Sentence(text)
    for position, word in reversed(list(enumerate(sentence.words))):
        is_plain = word.text.isalpha() and (word.text.islower() or position == 0) and 5 <= len(word.text) <= 32
        if not is_plain or any(map(index.encoder.is_word, (word.lower, stem(word.lower)))):
            continue
        near = {cue for form in shortenings(word.lower) for cue in index.slips.get(form, ())}
        near = {cue for cue in near if any(cue in each.title for each in index.profiles)} or near
        if len(near) == 1 and not any(each.find(Sentence(word.text)) for each in index.vocabularies):
            text = text[: word.start] + near.pop() + text[word.start + len(word.text) :]
    return text
