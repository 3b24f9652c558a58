"""Bearer tokens from an OpenID Connect issuer: JWTs by its published keys, and opaque ones by introspection.

A JWT needs the right `iss`, `aud` and `exp`, and clocks may differ by 30 s. The issuer's keys are read again every five
minutes, and when a token needs one that is not known. An introspection's answer must be `active` and name the audience,
and one address may have 20 tokens a second introspected.
"""

import asyncio
import contextlib
import math
import re
import time
from typing import Any
from urllib.parse import quote

import httpx
import jwt
from cachetools import TLRUCache

from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.subjects import LOCAL_CALLER
from taskyard.security.api_keys import digest
from taskyard_gateway.http.rate_limit import RateLimiter
from taskyard_gateway.settings import LOOPBACK_HOSTS, GatewaySettings, host_name

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
_KEYS_SECONDS = 300
"""How long a key that the issuer has withdrawn may still be trusted, while the issuer answers."""
_OUTAGE_SECONDS = 3600
"""The same while it does not answer."""
_REFETCH_SECONDS = 1
_TRUST_SECONDS = 30
_LEEWAY_SECONDS = 30
_MAX_TOKENS = 10_000
_UNSAFE = re.compile(r"[%.*>]|[^!-~]")


class UnauthenticatedError(TaskyardError):
    """The request does not say who is calling, or cannot prove it."""

    def __init__(self, message: str) -> None:
        super().__init__("denied", message)


class WrongKeyError(UnauthenticatedError):
    """The request has a key or a token that nobody issued, which may be a guess."""


def caller_named(value: str) -> str:
    """A claim as a caller's name. What a subject cannot hold is percent-encoded, and `%` too, so no two collide."""
    return _UNSAFE.sub(lambda found: "".join(f"%{b:02X}" for b in found[0].encode(errors="surrogatepass")), value)


class Issuer:
    def __init__(self, settings: GatewaySettings) -> None:
        self.audiences = [name for each in (settings.oidc_audience or "").split(",") if (name := each.strip())]
        if not self.audiences:
            message = "TASKYARD_OIDC_ISSUER needs TASKYARD_OIDC_AUDIENCE, or a token meant for any program would do."
            raise TaskyardError("invalid_input", message)
        if bool(settings.oidc_client_id) != bool(settings.oidc_client_secret):
            raise TaskyardError("invalid_input", "Set both TASKYARD_OIDC_CLIENT_ID and _CLIENT_SECRET, or neither.")
        self._url = str(settings.oidc_issuer).rstrip("/")
        if not _is_https_or_loopback(self._url):
            raise TaskyardError("invalid_input", "TASKYARD_OIDC_ISSUER must be https, unless it is on loopback.")
        self._settings = settings
        self._http = httpx.AsyncClient(timeout=5)
        self._configuration: dict[str, Any] = {}
        self._keys: list[dict[str, Any]] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetch_error = ""
        self._fetching = asyncio.Lock()
        self._trusted = TLRUCache[str, tuple[str, float]](_MAX_TOKENS, lambda _, entry, __: entry[1], time.time)
        """By a token's hash: its caller, and the time until which it needs no new check."""
        self._introspections = RateLimiter(20)

    async def close(self) -> None:
        await self._http.aclose()

    async def identifier(self) -> str:
        """Its URL as it spells it itself. Clients compare the two, down to a slash at the end."""
        if not self._configuration:
            with contextlib.suppress(TaskyardError):
                await self._fetch(_KEYS_SECONDS)
        return str(self._configuration.get("issuer", self._settings.oidc_issuer))

    async def caller(self, token: str, address: str) -> str:
        if trusted := self._trusted.get(hashed := digest(token)):
            return trusted[0]
        try:
            header = jwt.get_unverified_header(token)
        except jwt.InvalidTokenError:
            claims = await self._introspect(token, address)
        else:
            claims = await self._verify(token, header, self.audiences)
        caller = self._caller_in(claims)
        self._trusted[hashed] = caller, min(float(claims.get("exp", math.inf)), time.time() + _TRUST_SECONDS)
        return caller

    async def configuration(self) -> dict[str, Any]:
        """What the issuer publishes about itself."""
        await self._fetch(_KEYS_SECONDS)
        return self._configuration

    async def endpoint(self, name: str) -> str:
        return _checked_url((await self.configuration()).get(name), name)

    async def id_claims(self, token: str, client: str) -> dict[str, Any]:
        """The claims of an ID token that the issuer signed for `client`."""
        try:
            header, unverified = (
                jwt.get_unverified_header(token),
                jwt.decode(token, options={"verify_signature": False}),
            )
        except jwt.InvalidTokenError:
            raise UnauthenticatedError("The issuer's ID token is not a JWT.") from None
        audience = unverified.get("aud")
        if (
            client not in (audience if isinstance(audience, list) else [audience])
            or unverified.get("azp", client) != client
        ):
            raise UnauthenticatedError("The issuer's ID token is meant for another client.")
        return await self._verify(token, header, [client])

    async def grant(self, form: dict[str, str], auth: tuple[str, str] | None) -> dict[str, Any]:
        """The answer of the token endpoint."""
        return await self._call("POST", await self.endpoint("token_endpoint"), "token_endpoint", data=form, auth=auth)

    async def _verify(self, token: str, header: dict[str, Any], audiences: list[str]) -> dict[str, Any]:
        if header.get("alg") not in _ALGORITHMS:
            raise WrongKeyError(f"The token must be signed with one of: {', '.join(_ALGORITHMS)}.")
        # A key that we lack may be one that the issuer has just begun to use.
        for age in (_KEYS_SECONDS, 0):
            await self._fetch(age)
            for key in self._keys:
                if header.get("kid") in (None, key.get("kid")) and key.get("alg") in (None, header["alg"]):
                    try:
                        return jwt.decode(
                            token,
                            jwt.PyJWK(key, header["alg"]).key,
                            [header["alg"]],
                            {"require": ["exp", "iss", "aud"]},
                            audience=audiences,
                            issuer=self._configuration["issuer"],
                            leeway=_LEEWAY_SECONDS,
                        )
                    except (jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                        continue
                    except jwt.InvalidAudienceError:
                        raise _other_audience(jwt.decode(token, options={"verify_signature": False})["aud"]) from None
                    except (jwt.InvalidTokenError, OverflowError) as error:
                        raise UnauthenticatedError(f"The token is refused: {error}.") from None
        raise WrongKeyError("The token is not signed by any key that the issuer publishes.")

    async def _introspect(self, token: str, address: str) -> dict[str, Any]:
        client, secret = self._settings.oidc_client_id, self._settings.oidc_client_secret
        if not client or not secret:
            raise WrongKeyError("The token is no API key or JWT. An opaque one needs TASKYARD_OIDC_CLIENT_ID.")
        if self._introspections.take(address):
            raise TaskyardError("rate_limited", "Too many new tokens have come from this address.")
        await self._fetch(_KEYS_SECONDS)
        claims = await self._call(
            "POST",
            self._configuration.get("introspection_endpoint"),
            "introspection_endpoint",
            data={"token": token, "token_type_hint": "access_token"},
            auth=(quote(client, safe=""), quote(secret, safe="")),
        )
        audience, expiry = claims.get("aud"), claims.get("exp", math.inf)
        if claims.get("active") is not True or not isinstance(expiry, int | float) or expiry < time.time():
            raise UnauthenticatedError("The issuer says that the token is not active.")
        if claims.get("iss", self._configuration["issuer"]) != self._configuration["issuer"]:
            raise UnauthenticatedError("The token is from another issuer.")
        if not any(each in self.audiences for each in (audience if isinstance(audience, list) else [audience])):
            raise _other_audience(audience)
        return claims

    def _caller_in(self, claims: dict[str, Any]) -> str:
        name = self._settings.oidc_claim
        if not isinstance(value := claims.get(name), str) or not value:
            raise UnauthenticatedError(f"The token has no text in its claim {name!r} (TASKYARD_OIDC_CLAIM).")
        if name == "email" and not _has_verified_email(claims):
            advice = "It needs `email_verified`, or Entra ID's optional claim `xms_edov`."
            raise UnauthenticatedError(f"The token does not say that its email is verified. {advice}")
        caller = caller_named(value)
        if caller == LOCAL_CALLER:
            raise UnauthenticatedError(f"No token can name {LOCAL_CALLER!r}, the mesh's own operator.")
        if not subjects.is_caller(caller):
            raise UnauthenticatedError(f"The token's {name} is too long: a caller's name has up to 128 characters.")
        return caller

    async def _fetch(self, age: float) -> None:
        """Read the issuer's keys if ours are older than `age`, but at most once a second."""
        asked_at = time.monotonic()
        if asked_at - self._fetched_at >= age:
            async with self._fetching:
                backing_off = age and self._fetch_error and asked_at - self._tried_at < _TRUST_SECONDS and self._keys
                if self._tried_at < asked_at and not backing_off:
                    await asyncio.sleep(max(self._tried_at + _REFETCH_SECONDS - time.monotonic(), 0))
                    with contextlib.suppress(TaskyardError):
                        await self._read_keys()
        if self._fetch_error and (not age or time.monotonic() - self._fetched_at > _OUTAGE_SECONDS):
            raise TaskyardError("unavailable", self._fetch_error)

    async def _read_keys(self) -> None:
        try:
            about = await self._call("GET", f"{self._url}/.well-known/openid-configuration", "configuration")
            if str(about.get("issuer")).rstrip("/") != self._url:
                raise TaskyardError("unavailable", f"The OIDC issuer calls itself {about.get('issuer')!r}.")
            keys = (await self._call("GET", about.get("jwks_uri"), "jwks_uri")).get("keys") or []
        except TaskyardError as error:
            self._fetch_error = error.message
            raise
        finally:
            self._tried_at = time.monotonic()
        self._keys = [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]
        self._configuration, self._fetched_at, self._fetch_error = about, self._tried_at, ""

    async def _call(self, method: str, url: object, what: str, **options: Any) -> dict[str, Any]:
        try:
            response = await self._http.request(method, _checked_url(url, what), **options)
            if what == "token_endpoint" and response.status_code in (400, 401, 403):
                raise _refusal(response.json())
            if response.is_success and isinstance(answer := response.json(), dict):
                return answer
            cause = f"status {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            cause = type(error).__name__
        raise TaskyardError("unavailable", f"The OIDC issuer's {what} gave no JSON object: {cause}.")


def _checked_url(url: object, what: str) -> str:
    if not isinstance(url, str) or not _is_https_or_loopback(url):
        raise TaskyardError("unavailable", f"The OIDC issuer names no {what} with https.")
    return url


def _refusal(answer: object) -> UnauthenticatedError:
    said = [answer.get(name) for name in ("error", "error_description")] if isinstance(answer, dict) else []
    cause = ": ".join(str(each)[:300] for each in said if each).rstrip(".") or "it gave no reason"
    return UnauthenticatedError(f"The issuer refused the sign-in ({cause}).")


def _other_audience(audience: object) -> UnauthenticatedError:
    cause = f"{ascii(audience)[:200]} is not in TASKYARD_OIDC_AUDIENCE"
    return UnauthenticatedError(f"The token is meant for another audience: {cause}.")


def _has_verified_email(claims: dict[str, Any]) -> bool:
    """Entra ID has `xms_edov` in place of `email_verified`. Issuers write either as a boolean, or as text."""
    said = [claims[name] for name in ("email_verified", "xms_edov") if claims.get(name) is not None]
    return bool(said) and all(str(each).lower() in ("true", "1") for each in said)


def _is_https_or_loopback(url: str) -> bool:
    return url.startswith("https://") or host_name(url) in LOOPBACK_HOSTS
