"""How a request or an example is phrased: how it opens, what kind of question it is, and its form for an encoder."""

import re

from taskyard_router.text.sentence import Found, Sentence, stem
from taskyard_router.text.word_lists import AUXILIARIES, COURTESIES, QUESTION_WORDS, REQUEST_VERBS

MAX_PHRASE_CHARS = 400
_MAX_TOPIC_WORDS = 4


def question_word(sentence: Sentence) -> str:
    """A question's first word. It is empty for a command, even a polite one such as "Can you refund it?"."""
    first = next(
        (i for i, word in enumerate(sentence.words) if word.text[0].isalpha() and word.lower not in COURTESIES), 0
    )
    word = sentence.at(first)
    polite = word in ("can", "could", "would", "will") and sentence.at(first + 1) == "you"
    return word if word in QUESTION_WORDS or (word in AUXILIARIES and not polite) else ""


def first_word(sentence: Sentence) -> str:
    """The stem of the first word, after any "please" or "could you"."""
    words = [word.lower for word in sentence.words if word.text[0].isalpha() and word.lower not in COURTESIES]
    is_polite = words[:1] in (["can"], ["could"], ["would"], ["will"]) and words[1:2] == ["you"]
    return next(map(stem, words[2 * is_polite :]), "")


def frame(sentence: Sentence) -> str:
    """The words before a bare topic, such as "who was" or "tell me about". It is empty if the text says more."""
    words = [word for word in sentence.words if word.text not in "?.!" and word.lower != "please"]
    start = next((i for i, word in enumerate(words) if word.is_content), 0)
    topic = words[start:]
    is_bare = all((w.is_content or w.text in "()+#") and w.end - w.start == len(w.text) for w in topic)
    if start and is_bare and len(topic) <= _MAX_TOPIC_WORDS and words[0].lower in QUESTION_WORDS | REQUEST_VERBS:
        return " ".join(word.lower for word in words[:start])
    return ""


def asks_how_to(text: str) -> bool:
    """Whether it asks how a thing is done or works. "How to refund this" is about a real case, and does not."""
    return bool(
        re.search(
            r"^how to\b(?!.*\b(?:this|these)\b)|^how do(?:es)? .* work$|\b(?:explained|tutorial)$", normalize(text)
        )
    )


def is_code(sentence: Sentence, found: Found) -> bool:
    written = sentence.cut(found.start, found.end)
    return written.isupper() or written.startswith("$")


def normalize(phrase: str) -> str:
    """A phrase as it is encoded: without case, closing marks or numbers' values, which do not change the tool."""
    plain = re.sub(r"\w(?:[\w,.-]*\w)?", _without_value, phrase[:MAX_PHRASE_CHARS].casefold())
    return plain.strip(" \t\n?.!,;")


def _without_value(word: re.Match[str]) -> str:
    """One stand-in for all numbers and codes such as A-17. A name such as "ps5" is kept."""
    return "12" if re.search(r"^\d|-\d|\d\d", word[0]) else word[0]
