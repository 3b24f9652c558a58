"""The short lists of English words that the rules rest on. None is about any one tool."""


def word_set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


THE_ANSWER = r"(?:it|that|this|them|each|the (?:result|answer|price|total))"
"""A pattern for the words that refer to a step's answer."""
QUESTION_WORDS = word_set("what whats which who whom whose when where why how hows")
AUXILIARIES = word_set("is are was were am do does did has have had will would can could should shall may might must")
REQUEST_VERBS = word_set(
    "tell show give get find fetch search look check list share summarize summarise provide explain describe define "
    "compare display retrieve calculate compute evaluate solve convert recommend suggest return"
)
ARTICLES = word_set("a an the my our your their his her its some any this that these those")
PRONOUNS = word_set("i me we us you he she it they them one ones there here i'm i'd i'll i've you're we're we'd we've")
PREPOSITIONS = word_set("in at for near of on about to from with by around regarding into over as during between")
JOINERS = word_set("and or vs versus , & ;")
NEGATIONS = word_set(
    "not no never don't dont doesn't didn't won't shouldn't can't cannot isn't aren't wasn't weren't hasn't haven't "
    "without except excluding"
)
CONDITIONS = word_set("if unless whenever provided assuming otherwise")
COURTESIES = word_set(
    "please pls kindly thanks thank hi hello hey alexa siri ok okay just also then help let know want need like"
)
_NOW = word_set("now today todays currently current right latest recent recently moment present fresh")
TIME_WORDS = _NOW | word_set(
    "tonight tomorrow yesterday next last past morning afternoon evening night day days week weeks weekend month "
    "months year years"
)
_FILLERS = word_set(
    "be been being doing done going gonna looking much many very so well really still general specific info "
    "information details detail both given using via whether got gotta wanna wondering curious interested mind ahead "
    "quick quickly kind sort exactly actually thx ta cheers sorry yo asap able possible named called titled "
    "following overview regard related terms situation complete full detailed comprehensive indicate sure far "
    "breakdown rundown lot brief briefly exact"
)
_QUALIFIERS = word_set(
    "more most less fewer least but than up down out off outside all each every only good bad nice under above below "
    "after before since until till again everything everyone everybody anything anyone something someone nothing "
    "rather"
)
_GRAMMAR = QUESTION_WORDS | AUXILIARIES | ARTICLES | PRONOUNS | PREPOSITIONS | JOINERS
FUNCTION_WORDS = (_GRAMMAR | REQUEST_VERBS | COURTESIES | _NOW | _FILLERS) - word_set("why over near")
"""The words that a request for any tool may hold, and that change nothing in it."""
STOP_WORDS = _GRAMMAR | FUNCTION_WORDS | NEGATIONS | CONDITIONS | TIME_WORDS | _QUALIFIERS
"""The words that name nothing. All others are content words."""
