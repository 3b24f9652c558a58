"""A file's bytes as text, with a notice if its encoding had to be guessed."""

import re

from taskyard.providers import decode_text

GUESSED = "It is not UTF-8, so it was taken for {}. If letters look wrong, save it as UTF-8."

_SAMPLE_BYTES = 65_536
_TELLING_WORDS = {
    ("cp932", "Shift JIS"): "日付|金額|合計|残高|摘要|取引|氏名|数量|番号|ます|です",
    ("gb18030", "GB 18030"): "日期|金额|合计|余额|交易|名称|数量|姓名|我们|可以",
    ("cp950", "Big5"): "日期|金額|合計|餘額|交易|名稱|數量|姓名|我們|可以",
    ("cp949", "Windows-949"): "날짜|금액|합계|잔액|거래|일자|이름|수량|니다",
    ("cp1251", "Windows-1251"): r"\b(?:дата|сумм?а|итого|наименование|количество|цена|имя|назва|для|что|это)\b",  # noqa: RUF001
    ("cp1253", "Windows-1253"): r"\b(?:ημερομηνία|ποσό|σύνολο|περιγραφή|όνομα|είναι)\b",
    ("cp1250", "Windows-1250"): r"\d\s?(?:zł|kč)\b|\b(?:częś[cć]|ilość|wartość|tytuł|się|částka|účet|účtu|množství)\b",
    ("cp1254", "Windows-1254"): r"\b(?:açıklama|işlem|adı|tutarı|değil)\b",  # noqa: RUF001
}
"""Common words of each code page's languages. Another page's bytes do not spell them, even in a file of two lines."""


def decode(raw: bytes) -> tuple[str, list[str]]:
    """The text, and the notices about it."""
    if b"\0" in raw or raw.startswith((b"\xff\xfe", b"\xfe\xff")) or _fits(raw, "utf-8"):
        return decode_text(raw, "It"), []
    for (codec, name), words in _TELLING_WORDS.items():
        if re.search(words, raw[:_SAMPLE_BYTES].decode(codec, "replace"), re.IGNORECASE) and _fits(raw, codec):
            return decode_text(raw.decode(codec).encode(), "It"), [GUESSED.format(name)]
    # Nearly any bytes fit Windows-1252, those of its sibling code pages too.
    return decode_text(raw, "It"), [GUESSED.format("Windows-1252")]


def _fits(raw: bytes, codec: str) -> bool:
    try:
        raw.decode(codec)
    except UnicodeDecodeError:
        return False
    return True
