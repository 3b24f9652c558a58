"""Tells an OAuth client, such as an MCP host, where to log in: protected resource metadata (RFC 9728)."""

from urllib.parse import quote, urlsplit

from fastapi import FastAPI, Request, Response

from taskyard.contract.errors import TaskyardError
from taskyard_gateway.auth.oidc import Issuer
from taskyard_gateway.http.bodies import json_response
from taskyard_gateway.settings import LOOPBACK_HOSTS, GatewaySettings, host_name

_WELL_KNOWN = "/.well-known/oauth-protected-resource"
_MCP = "/mcp"


def install(app: FastAPI, settings: GatewaySettings, issuer: Issuer) -> None:
    # RFC 9728 puts the public URL's own path after the well-known one.
    prefix = urlsplit(settings.public_url).path
    resources = {"": "", _MCP: _MCP, prefix: "", prefix + _MCP: _MCP}

    @app.get(_WELL_KNOWN + "{path:path}", include_in_schema=False)
    async def metadata(path: str, request: Request) -> Response:
        if (resource := resources.get(path.rstrip("/"))) is None:
            raise TaskyardError("not_found", f"The gateway's metadata is at {_WELL_KNOWN} and {_WELL_KNOWN}{_MCP}.")
        about = {
            "resource": base_url(settings, request.headers.get("host", "")) + resource,
            "resource_name": "Taskyard",
            "authorization_servers": [await issuer.identifier()],
            "bearer_methods_supported": ["header"],
        }
        return json_response(about | ({"scopes_supported": settings.oidc_scopes} if settings.oidc_scopes else {}))


def challenge(settings: GatewaySettings, host: str, path: str, *, has_token: bool) -> str:
    """The `WWW-Authenticate` of a request that is refused for its login."""
    if not settings.oidc_issuer:
        return "Bearer"
    url = base_url(settings, host) + _WELL_KNOWN + (_MCP if path.rstrip("/") == _MCP else "")
    parameters = {
        "error": "invalid_token" if has_token else "",
        "resource_metadata": quote(url, safe=":/[]%"),
        "scope": " ".join(settings.oidc_scopes),
    }
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items() if value)


def base_url(settings: GatewaySettings, host: str) -> str:
    """The public URL. A client refuses a resource that is not the address it used, so loopback goes by any name."""
    public, name = urlsplit(settings.public_url), host_name(host)
    if public.hostname not in LOOPBACK_HOSTS or name not in LOOPBACK_HOSTS:
        return settings.public_url
    netloc = (f"[{name}]" if ":" in name else name) + (f":{public.port}" if public.port else "")
    return public._replace(netloc=netloc).geturl()
