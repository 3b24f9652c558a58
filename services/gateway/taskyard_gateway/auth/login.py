"""Who is calling: the mesh's token, an API key, an OIDC token, or on an open mesh with no keys, TASKYARD_CALLER."""

import logging
import os
from typing import NamedTuple

from starlette.datastructures import Headers

from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.subjects import LOCAL_CALLER
from taskyard.security import api_keys
from taskyard_gateway.auth.code_flow import CodeFlow
from taskyard_gateway.auth.mesh_access import MeshAccess
from taskyard_gateway.auth.oidc import Issuer, UnauthenticatedError, WrongKeyError
from taskyard_gateway.settings import GatewaySettings

log = logging.getLogger(__name__)


class Identity(NamedTuple):
    caller: str
    key: api_keys.ApiKey | None = None
    """The API key with which it logged in, if it used one."""


class Login:
    def __init__(self, settings: GatewaySettings) -> None:
        self._path = settings.api_keys.expanduser() if settings.api_keys else settings.data / api_keys.FILE_NAME
        self._anonymous = settings.caller
        self._file_version: object = None
        self._by_digest: dict[str, api_keys.ApiKey] = {}
        self.issuer = Issuer(settings) if settings.oidc_issuer else None
        self.code_flow = CodeFlow.of(settings, self.issuer)
        self._mesh = MeshAccess(settings)
        self._has_callers = bool(settings.api_keys or self.issuer)
        if os.path.lexists(self._path):
            api_keys.read_keys(self._path)  # A file that is wrong stops the start.
        if not self.is_needed() and not subjects.is_caller(self._anonymous):
            raise TaskyardError("invalid_input", f"TASKYARD_CALLER is {self._anonymous!r}, which cannot name a caller.")

    def is_needed(self) -> bool:
        return self.has_callers() or not self._mesh.is_open()

    def has_callers(self) -> bool:
        """Whether there are keys or an issuer. Once true it stays true, so losing the keys cannot open the gateway."""
        self._has_callers = self._has_callers or os.path.lexists(self._path)
        return self._has_callers

    def can_anyone_log_in(self) -> bool:
        return bool(self._mesh.token()) or self.has_callers()

    async def identify(self, headers: Headers, address: str, key_in_url: str = "") -> Identity:
        if not self.is_needed():
            return Identity(self._anonymous)
        if key_in_url:
            # Proxies log addresses, so a key that could do more than send a signal must not work from one.
            if (key := self._keys().get(api_keys.digest(key_in_url))) and key.signals:
                return Identity(key.caller, key)
            advice = "An address may hold only one that `taskyard api-key add CALLER --signal NAME` issued."
            raise WrongKeyError(f"The key in the address is unknown, revoked, or no signal key. {advice}")
        if not (token := _token_in(headers)):
            raise UnauthenticatedError("Log in: send `Authorization: Bearer KEY`, or `X-API-Key: KEY`.")
        # Hashes are compared, so the time that it takes says nothing about the secret.
        if key := self._keys().get(digest := api_keys.digest(token)):
            return Identity(key.caller, key)
        if (own := self._mesh.token()) and api_keys.digest(own) == digest:
            return Identity(LOCAL_CALLER)
        if self.issuer is None or headers.get("x-api-key", "").strip() or token.startswith(api_keys.PREFIX):
            raise WrongKeyError("That API key is unknown or revoked. `taskyard api-key add CALLER` issues one.")
        return Identity(await self.issuer.caller(token, address))

    def is_revoked(self, key: api_keys.ApiKey) -> bool:
        return key.sha256.lower() not in self._keys()

    def _keys(self) -> dict[str, api_keys.ApiKey]:
        try:
            found = self._path.stat()
            version: object = found.st_ino, found.st_ctime_ns, found.st_size
        except OSError:
            version = None
        if version != self._file_version:
            # A file that cannot be read admits nobody, since the change may have been a revocation.
            self._file_version, self._by_digest = version, {}
            try:
                self._by_digest = {key.sha256.lower(): key for key in api_keys.read_keys(self._path)}
            except TaskyardError as error:
                log.error("No API key works until this is mended. %s", error)
        return self._by_digest


def _token_in(headers: Headers) -> str:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return headers.get("x-api-key", "").strip() or (bearer.strip() if scheme.lower() == "bearer" else "")
