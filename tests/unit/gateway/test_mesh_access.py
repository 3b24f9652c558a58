"""Whether the gateway takes its mesh to be open, and which token logs in."""

import pytest

from taskyard_gateway.auth.mesh_access import MeshAccess
from taskyard_gateway.settings import GatewaySettings


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (True, None)),
        ({"gateway_open": False}, (False, None)),
        ({"gateway_token": "t"}, (False, "t")),
        ({"nats_url": "nats://t@nats.invalid:4222"}, (False, "t")),
        ({"nats_url": "t@nats.invalid"}, (False, "t")),
        ({"nats_url": "nats://a.invalid,nats://t@b.invalid"}, (False, "t")),
        ({"nats_url": "nats://user:password@nats.invalid"}, (False, None)),
        ({"nats_cert": "client.pem"}, (False, None)),
        ({"nats_creds": "gateway.json", "secure": False}, (False, None)),
        ({"nats_creds": "gateway.json", "gateway_open": True}, (False, None)),
        ({"nats_url": "nats://t@nats.invalid", "gateway_open": True}, (True, "t")),
    ],
)
def test_it_is_open_only_if_nats_is_or_a_setting_says_so(given, expected):
    access = MeshAccess(GatewaySettings(**{"nats_url": "nats://nats.invalid"} | given))

    assert (access.is_open(), access.token()) == expected
