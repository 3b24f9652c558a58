"""Currencies, by code, sign or name."""

from taskyard_router.text.sentence import Found, Sentence, stem, word_set

# The code, the unit, and the words that say whose it is.
_TABLE = """
USD dollar us u.s american usa, CAD dollar canadian canada, AUD dollar australian australia aussie,
NZD dollar zealand nz, SGD dollar singapore, HKD dollar kong hk, TWD dollar taiwan, JMD dollar jamaican,
GBP pound british uk english, EGP pound egyptian, EUR euro, JPY yen japanese, CNY yuan chinese, CNY renminbi chinese,
CHF franc swiss, INR rupee indian, PKR rupee pakistani, LKR rupee lankan, NPR rupee nepalese, IDR rupiah indonesian,
MXN peso mexican, ARS peso argentine argentinian, CLP peso chilean, COP peso colombian, PHP peso philippine filipino,
SEK krona swedish, ISK krona icelandic, NOK krona norwegian, DKK krona danish, CZK koruna czech, PLN zloty polish,
HUF forint hungarian, RON leu romanian, BGN lev bulgarian, TRY lira turkish, RUB ruble russian, UAH hryvnia ukrainian,
BRL real brazilian, ZAR rand african, KRW won korean, THB baht thai, MYR ringgit malaysian, VND dong vietnamese,
ILS shekel israeli, AED dirham emirati uae, MAD dirham moroccan, SAR riyal saudi, QAR riyal qatari,
KWD dinar kuwaiti, NGN naira nigerian, KES shilling kenyan, BDT taka bangladeshi
"""
_ROWS = [row.split() for row in _TABLE.split(",")]
_CODES = {row[0] for row in _ROWS}
_UNITS = {row[1] for row in _ROWS}
_OWNED = {(owner, unit): code for code, unit, *owners in _ROWS for owner in owners}
_SPELLINGS = {"buck": "dollar", "quid": "pound", "sterling": "pound", "rouble": "ruble", "rmb": "yuan", "lire": "lira"}
_SPELLINGS |= {"reai": "real", "kronor": "krona", "krone": "krona", "kroner": "krona", "rs": "rupee"}
_UNSAID = {unit: code for code, unit, *_ in _ROWS if sum(row[1] == unit for row in _ROWS) == 1}
_UNSAID |= {"dollar": "USD", "pound": "GBP", "rupee": "INR"}
_ALSO_WORDS = word_set("real won try mad cop ron php rub")
SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW"}
_DOLLARS = {"us": "USD", "c": "CAD", "ca": "CAD", "a": "AUD", "au": "AUD", "nz": "NZD", "hk": "HKD", "s": "SGD"}


def find_currencies(sentence: Sentence) -> list[Found]:
    """Each currency as its ISO code. One that several countries share, such as a peso, has the value None."""
    found: list[Found] = []
    for index in range(len(sentence.words)):
        if {(pair := sentence.at(index).upper())[:3], pair[3:]} <= _CODES:  # "EURUSD"
            found += [Found(code, index, index + 1) for code in (pair[:3], pair[3:])]
        if not (currency := _read(sentence, index)):
            continue
        if found and found[-1].end == currency.start and found[-1].value == currency.value:
            currency = Found(currency.value, found.pop().start, currency.end)  # "pounds sterling"
        elif found and found[-1].end + 1 == currency.start and _is_a_dollar_sum(sentence, found[-1].start):
            found.pop()  # In "$20 CAD" the code says which dollar it is.
        found.append(currency)
    return found


def _is_a_dollar_sum(sentence: Sentence, index: int) -> bool:
    return sentence.at(index) == "$" and sentence.at(index + 1)[:1].isdigit()


def _read(sentence: Sentence, index: int) -> Found | None:
    word, before = sentence.words[index], sentence.at(index - 1)
    if word.text in SIGNS:
        if sentence.at(index + 1).isalpha() and sentence.words[index + 1].start == word.end:
            return None  # "$meta"
        if before.isalpha() and sentence.words[index - 1].end == word.start:
            return Found(_DOLLARS.get(before) if word.text == "$" else None, index - 1, index + 1)
        return Found(SIGNS[word.text], index, index + 1)
    if word.text in _CODES or (word.lower.upper() in _CODES and word.lower not in _ALSO_WORDS):
        return Found(word.lower.upper(), index, index + 1)
    unit = _SPELLINGS.get(stem(word.lower), stem(word.lower))
    if unit not in _UNITS:
        return None
    if code := _OWNED.get((before, unit)):
        return Found(code, index - 1 - (sentence.at(index - 2) in ("new", "hong", "sri", "south")), index + 1)
    if code := _OWNED.get((sentence.at(index + 1), unit)):
        return Found(code, index, index + 2)
    if unit in _ALSO_WORDS and word.lower != "reais" and not before[:1].isdigit():
        return None
    # "Fijian dollars" are not the usual ones.
    foreign = before.isalpha() and before.endswith(("an", "ese", "ish", "i")) and before not in ("an", "than", "i")
    return Found(None if foreign else _UNSAID.get(unit), index, index + 1)
