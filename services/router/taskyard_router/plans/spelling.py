"""Corrects a typo in a word that asks for a tool: "wether", "forcast"."""

from taskyard_router.catalog.index import Index
from taskyard_router.text.sentence import Sentence, stem
from taskyard_router.text.vocabulary import typo_keys

_MAX_CHARS = 400


def fix_typos(index: Index, text: str) -> str:
    """Replace each unknown word that is one typo from exactly one cue. Names and vocabulary values are kept."""
    if len(text) > _MAX_CHARS:
        return text
    sentence = Sentence(text)
    for position, word in reversed(list(enumerate(sentence.words))):
        is_plain = word.text.isalpha() and (word.text.islower() or position == 0) and 5 <= len(word.text) <= 32
        if not is_plain or any(map(index.encoder.is_word, (word.lower, stem(word.lower)))):
            continue
        near = {cue for form in typo_keys(word.lower) for cue in index.typos.get(form, ())}
        near = {cue for cue in near if any(cue in each.title for each in index.profiles)} or near
        if len(near) == 1 and not any(each.find(Sentence(word.text)) for each in index.vocabularies):
            text = text[: word.start] + near.pop() + text[word.start + len(word.text) :]
    return text
