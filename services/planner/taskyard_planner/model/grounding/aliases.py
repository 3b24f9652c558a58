"""Names that stand for the same thing: a currency, a language, a country, a state, or a plain synonym."""

import functools
import re
from collections.abc import Iterator

_CURRENCIES = """USD, $, US dollar, United States dollar, American dollar, dollar, buck; EUR, €, euro
GBP, £, British pound sterling, British pound, pound sterling, sterling, pound; JPY, Japanese yen, yen
CAD, Canadian dollar; AUD, Australian dollar; NZD, New Zealand dollar; SGD, Singapore dollar; HKD, Hong Kong dollar
CHF, Swiss franc; CNY, Chinese yuan, yuan, renminbi; INR, ₹, Indian rupee, rupee; KRW, Korean won; MXN, Mexican peso
BRL, Brazilian real; RUB, Russian ruble, ruble; SEK, Swedish krona; NOK, Norwegian krone; DKK, Danish krone
ZAR, South African rand; BTC, bitcoin; ETH, ethereum"""
_LANGUAGES = """EN, English; ES, Spanish; FR, French; DE, German; IT, Italian; PT, Portuguese; NL, Dutch; RU, Russian
ZH, Chinese, Mandarin; JA, Japanese; KO, Korean; AR, Arabic; HI, Hindi; TR, Turkish; PL, Polish; SV, Swedish
VI, Vietnamese; TH, Thai; EL, Greek; HE, Hebrew"""
_SYNONYMS = """probability, odds, chance, likelihood; velocity, speed; price, cost; average, mean; movie, film
photo, picture, image; car, automobile; male, man; female, woman; soccer, association football; maximum, max
minimum, min; ascending, asc, increasing; descending, desc, decreasing; annual, annually, yearly, per year
monthly, per month; weekly, per week; daily, per day; celsius, centigrade, °C; fahrenheit, °F; information, info
sci-fi, science fiction; latitude, lat; longitude, lon; mathematics, math, maths; add, create; delete, remove
update, change, edit, modify; on, enable; off, disable
convert, exchange; NYC, New York City, New York; LA, Los Angeles"""
# After the colon come the cities that are seldom taken for a namesake. Portland and Cambridge are not among them.
_COUNTRIES = """US, USA, U.S., U.S, U.S.A., United States, United States of America, America, American
GB, UK, U.K., United Kingdom, Great Britain, Britain, British: London, Manchester, Edinburgh, Liverpool
FR, France, French: Paris, Lyon, Marseille; DE, Germany, German: Berlin, Munich, Hamburg, Frankfurt
IT, Italy, Italian: Rome, Milan, Venice, Florence; ES, Spain, Spanish: Madrid, Barcelona; PT, Portugal: Lisbon
NL, Netherlands, Dutch: Amsterdam; BE, Belgium: Brussels; CH, Switzerland, Swiss: Zurich, Geneva; AT, Austria: Vienna
IE, Ireland, Irish: Dublin; SE, Sweden, Swedish: Stockholm; NO, Norway, Norwegian: Oslo; DK, Denmark: Copenhagen
FI, Finland: Helsinki; PL, Poland, Polish: Warsaw; CZ, Czechia, Czech Republic: Prague; GR, Greece, Greek: Athens
RU, Russia, Russian: Moscow; TR, Turkey, Turkish: Istanbul; IL, Israel: Tel Aviv; EG, Egypt, Egyptian: Cairo
AE, UAE, United Arab Emirates: Dubai, Abu Dhabi; IN, India, Indian: Delhi, New Delhi, Mumbai, Bangalore, Chennai
CN, China, Chinese: Beijing, Shanghai, Shenzhen; JP, Japan, Japanese: Tokyo, Osaka, Kyoto; KR, South Korea: Seoul
TH, Thailand, Thai: Bangkok; VN, Vietnam, Vietnamese: Hanoi; ID, Indonesia: Jakarta; PH, Philippines: Manila
AU, Australia, Australian: Sydney, Melbourne, Brisbane; NZ, New Zealand: Auckland; KE, Kenya: Nairobi
CA, Canada, Canadian: Toronto, Montreal, Vancouver, Ottawa; MX, Mexico, Mexican: Mexico City; NG, Nigeria: Lagos
BR, Brazil, Brazilian: Sao Paulo, Rio de Janeiro; AR, Argentina: Buenos Aires; ZA, South Africa: Cape Town"""
_STATES = """AL, Alabama; AK, Alaska: Anchorage; AZ, Arizona: Phoenix, Tucson; AR, Arkansas; CO, Colorado: Denver
CA, California: Los Angeles, San Francisco, San Diego, Sacramento, Oakland, Berkeley, Palo Alto; CT, Connecticut
DE, Delaware; FL, Florida: Miami, Orlando, Tampa; GA, Georgia: Atlanta; HI, Hawaii: Honolulu; ID, Idaho: Boise
IL, Illinois: Chicago; IN, Indiana: Indianapolis; IA, Iowa; KS, Kansas; KY, Kentucky: Louisville; ME, Maine
LA, Louisiana: New Orleans; MD, Maryland: Baltimore; MA, Massachusetts: Boston; MI, Michigan: Detroit
MN, Minnesota: Minneapolis; MS, Mississippi; MO, Missouri; MT, Montana; NE, Nebraska: Omaha; NV, Nevada: Las Vegas
NH, New Hampshire; NJ, New Jersey; NM, New Mexico: Albuquerque; NY, New York: New York, New York City, Brooklyn
NC, North Carolina: Charlotte, Raleigh; ND, North Dakota; OH, Ohio: Cleveland, Cincinnati; OK, Oklahoma; OR, Oregon
PA, Pennsylvania: Philadelphia, Pittsburgh; RI, Rhode Island; SC, South Carolina; SD, South Dakota; VT, Vermont
TN, Tennessee: Nashville, Memphis; TX, Texas: Houston, Dallas, Austin, San Antonio; UT, Utah: Salt Lake City
VA, Virginia; WA, Washington: Seattle; WV, West Virginia; WI, Wisconsin: Milwaukee; WY, Wyoming"""


def _rows(table: str) -> Iterator[tuple[list[str], list[str]]]:
    for row in re.split(r"; |\n", table):
        names, _, cities = row.partition(": ")
        yield names.split(", "), cities.split(", ") if cities else []


@functools.cache
def _groups() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for table in (_CURRENCIES, _LANGUAGES, _SYNONYMS, _COUNTRIES, _STATES):
        for names, _ in _rows(table):
            for name in names:
                found.setdefault(name.casefold(), []).extend(names)
    return found


@functools.cache
def _regions() -> dict[str, list[str]]:
    found = {city.casefold(): names for names, cities in _rows(_COUNTRIES) for city in cities}
    country = next(_rows(_COUNTRIES))[0]
    return found | {city.casefold(): [*names, *country] for names, cities in _rows(_STATES) for city in cities}


def others_for(name: str) -> list[str]:
    """The other names of what this one names."""
    key = name.casefold().replace("_", " ")
    return _groups().get(key) or (_groups().get(key.removesuffix("s"), []) if len(key) > 3 else [])


def is_currency(name: str) -> bool:
    return any(name.upper() == names[0] for names, _ in _rows(_CURRENCIES))


def synonyms() -> list[list[str]]:
    return [names for names, _ in _rows(_SYNONYMS)]


def places() -> list[str]:
    return [name for table in (_COUNTRIES, _STATES) for names, _ in _rows(table) for name in names]


def regions_of(city: str) -> list[str]:
    """The names of a well-known city's state and country."""
    return _regions().get(city.strip().casefold(), [])


def spans_of(names: list[str], text: str) -> list[tuple[int, int]]:
    """Where a text has these names, and not within a longer one. A code counts only in capitals: "in" is not India."""
    if not names:
        return []
    patterns = (
        (r"(?<![^\W\d])" if name[0].isalpha() else "")
        + (re.escape(name) if name.isupper() else f"(?i:{re.escape(name)}s?)")
        + (r"(?!\w)" if name[-1].isalpha() else "")
        for name in sorted(set(names), key=len, reverse=True)
    )
    return [match.span() for match in re.finditer("|".join(patterns), text)]
