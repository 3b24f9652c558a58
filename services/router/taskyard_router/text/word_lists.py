"""The short lists of English words that the rules rest on."""


def word_set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


QUESTION_WORDS = word_set("what whats which who whom whose when where why how hows")
AUXILIARIES = word_set("is are was were am do does did has have had will would can could should shall may might must")
REQUEST_VERBS = word_set(
    "tell show give get find fetch search look check list share summarize summarise provide explain describe define "
    "compare display retrieve calculate compute evaluate solve convert recommend suggest return"
)
ARTICLES = word_set("a an the my our your their his her its some any this that these those")
PRONOUNS = word_set("i me we us you he she it they them one ones there here i'm i'd i'll i've you're")
PREPOSITIONS = word_set("in at for near of on about to from with by around regarding into over as during between")
JOINERS = word_set("and or vs versus , & ;")
NEGATIONS = word_set("not no never don't dont doesn't didn't won't shouldn't can't cannot without unless if")
COURTESIES = word_set("please pls kindly thanks thank hi hello hey ok okay just also then help let know want need like")
TIME_WORDS = word_set(
    "now today todays tonight tomorrow yesterday currently current right latest recent recently next last past "
    "morning afternoon evening night day days week weeks weekend month months year years"
)
_OTHERS = word_set(
    "be been being doing going gonna looking much many more most very so but than up down out outside all both each "
    "good bad nice well really still general specific info information details detail celsius fahrenheit degrees"
)
_GRAMMAR = QUESTION_WORDS | AUXILIARIES | ARTICLES | PRONOUNS | PREPOSITIONS | JOINERS | NEGATIONS
STOP_WORDS = _GRAMMAR | REQUEST_VERBS | COURTESIES | TIME_WORDS | _OTHERS
"""The words that name nothing. All others are content words."""
SCALES = word_set("celsius centigrade fahrenheit kelvin metric imperial")
"""These follow "in" as a place does, and are never part of a name."""
