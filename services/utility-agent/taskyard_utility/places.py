"""Tells apart towns that share a name, by the state or country written after it."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from msgspec import Struct

_REGIONS = {
    "US": "AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut, DE Delaware, "
    "DC District of Columbia, DC Washington DC, FL Florida, GA Georgia, HI Hawaii, ID Idaho, IL Illinois, IN Indiana, "
    "IA Iowa, KS Kansas, KY Kentucky, LA Louisiana, ME Maine, MD Maryland, MA Massachusetts, MI Michigan, "
    "MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska, NV Nevada, NH New Hampshire, NJ New Jersey, "
    "NM New Mexico, NY New York, NC North Carolina, ND North Dakota, OH Ohio, OK Oklahoma, OR Oregon, "
    "PA Pennsylvania, RI Rhode Island, SC South Carolina, SD South Dakota, TN Tennessee, TX Texas, UT Utah, "
    "VT Vermont, VA Virginia, WA Washington, WV West Virginia, WI Wisconsin, WY Wyoming",
    "CA": "AB Alberta, BC British Columbia, MB Manitoba, NB New Brunswick, NL Newfoundland and Labrador, "
    "NS Nova Scotia, NT Northwest Territories, NU Nunavut, ON Ontario, PE Prince Edward Island, QC Quebec, "
    "SK Saskatchewan, YT Yukon",
    "AU": "ACT Australian Capital Territory, NSW New South Wales, NT Northern Territory, QLD Queensland, "
    "SA South Australia, TAS Tasmania, VIC Victoria, WA Western Australia",
}
_COUNTRY_NAMES = {
    "US": ("USA", "America", "United States of America"),
    "GB": ("UK", "Britain", "Great Britain"),
    "AE": ("UAE",),
    "NL": ("Holland", "Netherlands"),
    "KR": ("Korea",),
    "TR": ("Turkey",),
    "CZ": ("Czech Republic",),
}


def fold(name: str) -> str:
    """The form in which names are compared: case, accents, spaces and punctuation do not count."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name.casefold()))


_REGION_CODES = {
    (country, fold(name)): code
    for country, regions in _REGIONS.items()
    for code, name in (region.split(" ", 1) for region in regions.split(", "))
}


class Town(Struct, frozen=True):
    name: str
    latitude: float
    longitude: float
    admin1: str = ""
    country: str = ""
    country_code: str = ""
    admin2: str = ""

    @property
    def label(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, (self.name, self.admin1, self.country or self.country_code))))

    def state_names(self) -> set[str]:
        return {fold(self.admin1), fold(_REGION_CODES.get((self.country_code, fold(self.admin1)), ""))} - {""}

    def region_names(self) -> set[str]:
        wider = (self.admin2, self.country, self.country_code, *_COUNTRY_NAMES.get(self.country_code, ()))
        return self.state_names() | set(map(fold, wider)) - {""}


def readings(location: str) -> Iterator[tuple[str, list[str]]]:
    """Each way to split a location into a town's name and the regions that qualify it, the likeliest first."""
    name, *regions = [part.strip() for part in location.split(",") if part.strip()] or [""]
    yield name, regions
    words = name.split()
    for cut in range(len(words) - 1, max(len(words) - 4, 0), -1):
        yield " ".join(words[:cut]), [" ".join(words[cut:]), *regions]


def choose(towns: Sequence[Town], name: str, regions: Sequence[str]) -> Town | None:
    """The first town that lies in all the regions. A state's code beats a country's: CA is California."""
    wanted = set(map(fold, regions))
    inside = [town for town in towns if wanted <= town.region_names()]
    if not wanted:
        # The geocoder's order knows other names for a town, such as Bombay.
        return next(iter(inside), None)
    return min(inside, key=lambda t: (fold(t.name) != fold(name), not wanted & t.state_names()), default=None)
