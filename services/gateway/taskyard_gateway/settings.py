"""The gateway's own settings, beside those of every service."""

import ipaddress
import re
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from taskyard.config.settings import MIB, Settings

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_URL = r"^https?://[^\s/?#@]+(/[^\s?#]*)?$"
_HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}\.?", re.IGNORECASE | re.ASCII)
_SCOPE = re.compile(r"[!#-\[\]-~]+")


class GatewaySettings(Settings):
    http_address: str = "127.0.0.1:8080"
    public_url: str = Field("", pattern=_URL)
    """Where clients reach the gateway, with no slash at its end. The default is the address that it listens on."""
    allowed_hosts: tuple[str, ...] = ()
    """Names without ports, besides loopback and `public_url`'s. With a login and none of these, any Host will do."""
    trusted_proxies: tuple[str, ...] = ()
    """Networks and host names whose X-Forwarded-For is believed. An address is kept as a network of one."""
    http_rate: PositiveFloat = 200
    """Requests a second, for each caller on each replica."""
    http_wrong_key_rate: PositiveFloat = 2
    """Wrong keys a second, for each address on each replica."""
    max_body_bytes: PositiveInt = MIB
    gateway_open: bool | None = None
    """Whether it needs no login until there are keys. By default it needs none only if NATS needs none."""
    gateway_token: str | None = Field(None, repr=False)
    """Logs in as `local`. By default it is the token of a private mesh."""
    api_keys: Path | None = None
    oidc_issuer: str | None = Field(None, pattern=_URL)
    oidc_audience: str | None = None
    """One, or several that commas separate."""
    oidc_scopes: tuple[str, ...] = ()
    """What a client that logs in by itself is to ask the issuer for."""
    oidc_claim: str = "sub"
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    oidc_console_client_id: str | None = None
    """The client as which the console sends people to the issuer to sign in."""
    oidc_console_client_secret: str | None = Field(None, repr=False)
    """Only if the issuer gave that client one."""
    orka: bool = False

    @field_validator("public_url")
    @classmethod
    def _trim(cls, url: str) -> str:
        return url.rstrip("/")

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _names(cls, hosts: object) -> object:
        return tuple(map(host_name, hosts.replace(",", " ").split())) if isinstance(hosts, str) else hosts

    @field_validator("trusted_proxies", mode="before")
    @classmethod
    def _proxies(cls, proxies: object) -> object:
        return tuple(map(_proxy, proxies.replace(",", " ").split())) if isinstance(proxies, str) else proxies

    @field_validator("oidc_scopes", mode="before")
    @classmethod
    def _scopes(cls, scopes: object) -> object:
        if not isinstance(scopes, str):
            return scopes
        if not all(map(_SCOPE.fullmatch, names := scopes.replace(",", " ").split())):
            raise ValueError("a scope is printable ASCII, with no quote or backslash")
        return tuple(names)


def _proxy(text: str) -> str:
    if _HOST_NAME.fullmatch(text):
        return text
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is no address, host name, or network such as 10.0.0.0/24") from None
    if not network.prefixlen:
        raise ValueError(f"{text} would let every client choose its own address")
    return str(network)


def host_name(address: str) -> str:
    """The name in a Host header or a URL, in lower case. It is empty if there is none."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""
