"""A file's bytes as text, with a notice if its encoding had to be guessed."""

from taskyard.providers import decode_text

GUESSED = "It is not UTF-8, so it was taken for Windows-1252. If letters look wrong, save it as UTF-8."


def decode(raw: bytes) -> tuple[str, list[str]]:
    """The text, and the notices about it."""
    text = decode_text(raw, "It")
    try:
        raw.decode()
    except UnicodeDecodeError:
        # Nearly any bytes fit Windows-1252, those of its sibling code pages too.
        if b"\0" not in raw and not raw.startswith((b"\xff\xfe", b"\xfe\xff")):
            return text, [GUESSED]
    return text, []
