"""The gateway's own settings, beside those of every service."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator

from taskyard.errors import TaskyardError
from taskyard.settings import MIB, Settings, variable

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_URL = r"^https?://[^\s/?#@]+(/[^\s?#]*)?$"


class GatewaySettings(Settings):
    http_address: str = "127.0.0.1:8080"
    public_url: str = Field("", pattern=_URL)
    """With no slash at its end. Once the gateway listens, this defaults to its own address."""
    allowed_hosts: tuple[str, ...] = ()
    """Names without ports, besides loopback and `public_url`'s. With a login and none of these, any Host will do."""
    http_rate: PositiveFloat = 200
    """Requests a second, for each caller on each replica."""
    max_body_bytes: PositiveInt = MIB
    api_keys: Path | None = None
    oidc_issuer: str | None = Field(None, pattern=_URL)
    oidc_audience: str | None = None
    oidc_claim: str = "sub"
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    orka: bool = False

    @field_validator("public_url")
    @classmethod
    def _trim(cls, url: str) -> str:
        return url.rstrip("/")

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _names(cls, hosts: object) -> object:
        return tuple(map(host_name, hosts.replace(",", " ").split())) if isinstance(hosts, str) else hosts


def host_name(address: str) -> str:
    """The name in a Host header or a URL, in lower case. It is empty if there is none."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def gateway_settings(common: Settings) -> GatewaySettings:
    own = GatewaySettings.model_fields.keys() - Settings.model_fields.keys()
    values = {field: text for field in own if (text := os.environ.get(variable(field), "").strip())}
    try:
        return GatewaySettings.model_validate(common.model_dump(exclude_unset=True) | values)
    except ValidationError as error:
        problems = (
            f"{variable(str(e['loc'][0]))} is {e['input']!r}: "
            f"{'Give a URL such as https://example.org' if e['type'] == 'string_pattern_mismatch' else e['msg']}."
            for e in error.errors()
        )
        raise TaskyardError("invalid_input", " ".join(problems)) from None
