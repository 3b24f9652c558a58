"""Suggests a wider query for a search that found nothing."""

import re

from taskyard import ToolError

FILLER = re.compile(
    "an?|the|of|on|in|at|to|for|from|with|about|and|or|me|my|i|you|it|s|is|are|was|were|do|does|did|can|could|should"
    "|who|what|whats|which|when|where|why|how|that|this|there|some|any|please|tell|says?|look|up|search|find|give|show"
)
VAGUE = re.compile(
    "best|top|good|great|latest|newest|new|recent|current|today|now|simple|easy|quick|free|full|complete|detailed"
    "|exact|really|very|info|information|details|overview|guide|tutorials?|examples?|articles?|pages?|news|headlines"
    "|repos?|repositor(y|ies)|projects?|librar(y|ies)"
)
OPERATOR = re.compile(r"""(?<!\S)(?:-?[a-z]+:(?!//)(?:"[^"]*"|\S+)|(?:-|NOT\s+)(?:"[^"]*"|[^\W\d]\S*)|AND\b|OR\b)""")
_QUOTES = re.compile(r"""["“”«»()*]|(?<!\S)[+']|'(?!\w)""")
# One word out of two is another subject, not a wider one: "Monty Python" and "Python".
_FEWEST_WORDS = 2


def found_nothing(message: str, query: str, suggestion: str | None = None) -> ToolError:
    """`no_data`, with the provider's own suggestion or a wider query to try, if there is one."""
    if other := suggestion or wider(query):
        return ToolError("no_data", message, instead={"query": other})
    return ToolError("no_data", f"{message} Try other words.")


def wider(query: str) -> str | None:
    """Drop quotes and operators. If there are none, drop filler and the less specific half of the words."""
    words = _QUOTES.sub(" ", OPERATOR.sub(" ", query)).split()
    if words != query.split():
        return " ".join(words) or None
    words = [bare for word in words if (bare := word.strip("?!,;:"))]
    terms = [term for term in _terms(words) if len(term) > 1 or not _is(FILLER, term[0])]
    specific = [term for term in terms if len(term) > 1 or not _is(VAGUE, term[0])] or terms
    wanted = max(_FEWEST_WORDS, (sum(map(len, terms)) + 1) // 2)
    kept: list[int] = []
    # Among equals the first is kept, since people put the subject first.
    for n in sorted(range(len(specific)), key=lambda n: _vagueness(specific[n])):
        if sum(len(specific[k]) for k in kept) < wanted:
            kept.append(n)
    shorter = [word for n in sorted(kept) for word in specific[n]]
    return " ".join(shorter) if 0 < len(shorter) < len(words) else None


def _terms(words: list[str]) -> list[list[str]]:
    """Each word, but a run of capitalised ones is a name and stays whole."""
    terms: list[list[str]] = []
    for n, word in enumerate(words):
        opens_sentence = n == 1 and _is(FILLER, words[0])
        if n and word[0].isupper() and words[n - 1][0].isupper() and not opens_sentence:
            terms[-1].append(word)
        else:
            terms.append([word])
    return terms


def _is(kind: re.Pattern[str], word: str) -> bool:
    """Whether a word is of this kind. One in capitals never is: IT and WHO are names."""
    return bool(kind.fullmatch(word.lower().replace("'", ""))) and not (len(word) > 1 and word.isupper())


def _vagueness(term: list[str]) -> int:
    """Names say the most, and numbers the least."""
    return 2 if term[0].isdecimal() else int(term[0].islower())
