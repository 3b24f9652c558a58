"""A certificate for a mesh's own NATS, from an authority that is made for it and then thrown away."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from taskyard.contract.errors import TaskyardError
from taskyard.security.keys import write_whole

_DAYS = 825
_LOOPBACK = ("localhost", "127.0.0.1")


class TlsFiles:
    """The certificate files under a data folder."""

    def __init__(self, data: Path) -> None:
        self.authority = data / "tls" / "ca.pem"
        self.certificate = data / "tls" / "server.pem"
        self.key = data / "tls" / "server.key"

    def exist(self) -> bool:
        return self.certificate.exists()

    def create(self, hosts: Sequence[str]) -> None:
        names = x509.SubjectAlternativeName([_name(host) for host in dict.fromkeys([*hosts, *_LOOPBACK])])
        signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        authority = (
            _unsigned("Taskyard authority", signer, signer)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(only_signs, critical=True)
        )
        server = (
            _unsigned("Taskyard NATS", key, signer)
            .add_extension(names, critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        pem = serialization.Encoding.PEM
        write_whole(self.key, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        for path, draft in ((self.authority, authority), (self.certificate, server)):
            write_whole(path, draft.sign(signer, hashes.SHA256()).public_bytes(pem), mode=0o644)


def _unsigned(
    name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Taskyard authority")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=_DAYS - 1))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not host or not all(part.isascii() and part.replace("-", "").isalnum() for part in host.split(".")):
            raise TaskyardError("invalid_input", f"{host[:100]!r} is neither a host's name nor an address.") from None
        return x509.DNSName(host)
