"""Signs a browser in at the OIDC issuer: the authorization code flow with PKCE (RFC 7636).

The console may only call its own gateway, so the gateway calls the issuer for it. The browser's tab keeps the state,
the nonce and the verifier, and the gateway keeps nothing. So any replica can end a sign-in that another began.
"""

import base64
import hashlib
import secrets
import time
from typing import Any, Self
from urllib.parse import quote

import httpx
from msgspec import Struct

from taskyard.contract.errors import TaskyardError
from taskyard_gateway.auth.oidc import Issuer, UnauthenticatedError
from taskyard_gateway.settings import GatewaySettings

_SCOPE_OF_CLAIM = {"email": "email"} | dict.fromkeys(("preferred_username", "name", "nickname"), "profile")


class Attempt(Struct):
    """Where to send the browser, and what its tab must keep until it comes back."""

    url: str
    redirect_uri: str
    state: str
    nonce: str
    verifier: str


class Session(Struct):
    token: str
    """The bearer token for the gateway's routes."""
    seconds: float | None
    """How long it lasts, if the issuer says. It is no date, since the browser's clock may be wrong."""
    refresh_token: str | None
    sign_out_url: str | None


class CodeFlow:
    def __init__(self, settings: GatewaySettings, issuer: Issuer, client: str) -> None:
        self._issuer = issuer
        self._client = client
        self._secret = settings.oidc_console_client_secret
        scopes = ["openid", _SCOPE_OF_CLAIM.get(settings.oidc_claim), *settings.oidc_scopes]
        self._scope = " ".join(dict.fromkeys(filter(None, scopes)))
        # An ID token's audience is its client. If the gateway does not take that one, it needs the access token.
        self._uses_id_token = client in issuer.audiences

    @classmethod
    def of(cls, settings: GatewaySettings, issuer: Issuer | None) -> Self | None:
        """The flow that the settings ask for, if any."""
        if issuer and settings.oidc_console_client_id:
            return cls(settings, issuer, settings.oidc_console_client_id)
        if settings.oidc_console_client_id or settings.oidc_console_client_secret:
            message = "The console's sign-in needs both TASKYARD_OIDC_ISSUER and TASKYARD_OIDC_CONSOLE_CLIENT_ID."
            raise TaskyardError("invalid_input", message)
        return None

    async def begin(self, redirect_uri: str) -> Attempt:
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        query = {
            "response_type": "code",
            "client_id": self._client,
            "redirect_uri": redirect_uri,
            "scope": self._scope,
            "state": state,
            "nonce": nonce,
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        url = httpx.URL(await self._issuer.endpoint("authorization_endpoint")).copy_merge_params(query)
        return Attempt(str(url), redirect_uri, state, nonce, verifier)

    async def finish(self, code: str, verifier: str, nonce: str, redirect_uri: str, address: str) -> Session:
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        tokens = await self._grant(form | {"redirect_uri": redirect_uri})
        claims = await self._issuer.id_claims(_token(tokens, "id_token"), self._client)
        if claims.get("nonce") != nonce:
            raise UnauthenticatedError("The issuer's ID token is from another sign-in: its nonce differs.")
        return await self._session(tokens, redirect_uri, address)

    async def renew(self, refresh_token: str, redirect_uri: str, address: str) -> Session:
        tokens = await self._grant({"grant_type": "refresh_token", "refresh_token": refresh_token})
        return await self._session({"refresh_token": refresh_token} | tokens, redirect_uri, address)

    async def _grant(self, form: dict[str, str]) -> dict[str, Any]:
        if not self._secret:
            return await self._issuer.grant(form | {"client_id": self._client}, None)
        methods = (await self._issuer.configuration()).get("token_endpoint_auth_methods_supported")
        if isinstance(methods, list) and "client_secret_basic" not in methods:
            return await self._issuer.grant(form | {"client_id": self._client, "client_secret": self._secret}, None)
        return await self._issuer.grant(form, (quote(self._client, safe=""), quote(self._secret, safe="")))

    async def _session(self, tokens: dict[str, Any], redirect_uri: str, address: str) -> Session:
        token = _token(tokens, "id_token" if self._uses_id_token else "access_token")
        try:
            await self._issuer.caller(token, address)
        except UnauthenticatedError as error:
            advice = " To use its ID token, add the console's client id to TASKYARD_OIDC_AUDIENCE."
            kind, advice = ("ID", "") if self._uses_id_token else ("access", advice)
            raise UnauthenticatedError(f"The issuer's {kind} token is refused. {error.message}{advice}") from None
        seconds = tokens.get("expires_in")
        if self._uses_id_token:
            seconds = float((await self._issuer.id_claims(token, self._client))["exp"]) - time.time()
        return Session(
            token,
            seconds if isinstance(seconds, int | float) else None,
            tokens.get("refresh_token"),
            await self._sign_out_url(tokens, redirect_uri),
        )

    async def _sign_out_url(self, tokens: dict[str, Any], redirect_uri: str) -> str | None:
        try:
            endpoint = await self._issuer.endpoint("end_session_endpoint")
        except TaskyardError:
            return None
        query = {"client_id": self._client, "post_logout_redirect_uri": redirect_uri}
        # An address stays in the browser's history, so it may hold the ID token only if that logs nobody in.
        if not self._uses_id_token and "id_token" in tokens:
            query["id_token_hint"] = str(tokens["id_token"])
        return str(httpx.URL(endpoint).copy_merge_params(query))


def _token(tokens: dict[str, Any], name: str) -> str:
    if not isinstance(token := tokens.get(name), str) or not token:
        raise UnauthenticatedError(f"The issuer's answer has no {name}.")
    return token
