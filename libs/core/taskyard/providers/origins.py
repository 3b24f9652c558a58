"""Whether two addresses are the same server, so that a key meant for one may be sent to the other."""

from collections.abc import Collection
from urllib.parse import urlsplit

_PORTS = {"http": 80, "https": 443}


def may_follow(url: str, target: str, domains: Collection[str] = ()) -> bool:
    """Whether `target` has the scheme, host and port of `url`, or is plain HTTPS on its host or within `domains`."""
    try:
        here, there = _origin(url), _origin(target)
    except ValueError:
        return False
    if here == there:
        return True
    scheme, host, port = there
    is_upgrade = here == ("http", host, 80)
    is_listed = any(host == domain or host.endswith(f".{domain}") for domain in domains)
    return (scheme, port) == ("https", 443) and (is_upgrade or is_listed)


def _origin(url: str) -> tuple[str, str, int | None]:
    parts = urlsplit(url)
    # HTTP clients disagree about where a host with a backslash ends.
    if "\\" in parts.netloc or not parts.hostname:
        raise ValueError(url)
    return parts.scheme, parts.hostname, _PORTS.get(parts.scheme) if parts.port is None else parts.port
