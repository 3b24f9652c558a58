"""The agent card. Anyone can read it, so it names no tool, agent, scope or schema."""

from collections.abc import Iterable

from a2a import types

from taskyard import ToolInfo
from taskyard_gateway.settings import GatewaySettings

_EXAMPLES = 3


def card(settings: GatewaySettings, version: str, tools: list[ToolInfo], *, login: bool) -> types.AgentCard:
    schemes = _logins(settings) if login else {}
    return types.AgentCard(
        name="Taskyard",
        description="Plans a task, runs each step with a tool, and answers. Send text, or a data part with `steps`.",
        version=version,
        supported_interfaces=[
            types.AgentInterface(url=f"{settings.public_url}/", protocol_binding="JSONRPC", protocol_version=protocol)
            for protocol in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes=schemes,
        security_requirements=[types.SecurityRequirement(schemes={name: types.StringList()}) for name in schemes],
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/markdown", "text/plain", "application/json", "text/csv"],
        skills=_skills(tools),
    )


def _logins(settings: GatewaySettings) -> dict[str, types.SecurityScheme]:
    bearer = types.HTTPAuthSecurityScheme(scheme="bearer", description="An API key, or an OIDC access token.")
    key = types.APIKeySecurityScheme(location="header", name="X-API-Key")
    schemes = {
        "bearer": types.SecurityScheme(http_auth_security_scheme=bearer),
        "apiKey": types.SecurityScheme(api_key_security_scheme=key),
    }
    if settings.oidc_issuer:
        url = f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration"
        oidc = types.OpenIdConnectSecurityScheme(open_id_connect_url=url)
        schemes["oidc"] = types.SecurityScheme(open_id_connect_security_scheme=oidc)
    return schemes


def _skills(tools: list[ToolInfo]) -> Iterable[types.AgentSkill]:
    has_model = any("model-plan" in tool["capabilities"] for tool in tools)
    reached = ("match", "default", "model") if has_model else ("match", "default")
    skills: dict[str, types.AgentSkill] = {}
    # The tool that is tried first speaks for its capability.
    for tool in sorted(tools, key=lambda tool: (-tool["priority"], tool["name"])):
        skill, name = tool["skill"] or {}, tool["capabilities"][0]
        if name not in skills and (skill.get("advertise") if skill else tool["text"] in reached):
            skills[name] = types.AgentSkill(
                id=name,
                name=skill.get("id", name),
                description=tool["description"].partition("\n\n")[0] or name,
                tags=skill.get("tags") or tool["capabilities"],
                examples=tool["examples"][:_EXAMPLES],
            )
    return [skills[name] for name in sorted(skills)]
