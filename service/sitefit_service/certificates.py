"""A private certificate authority, for a consortium that has none."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sitefit_shared.errors import InvalidSetting

AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Sitefit private authority")])
AUTHORITY_DAYS = 3650
CERTIFICATE_DAYS = 825


def issue_certificate(folder: Path, hosts: Sequence[str]) -> tuple[Path, Path]:
    """Write a certificate and a key named after the first host. The authority is made on first use."""
    names = x509.SubjectAlternativeName([_general_name(host) for host in hosts])
    if hosts[0].lower() == "ca":
        raise InvalidSetting("The name 'ca' belongs to the authority's own files. Give another host first.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    signer = _authority(folder)
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, hosts[0][:64])])
    certificate = (
        _draft(subject, key, signer, CERTIFICATE_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(names, critical=False)
    )
    return _write(folder, hosts[0], certificate.sign(signer, hashes.SHA256()), key)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,240}", host):
            raise InvalidSetting(f"'{host}' is not a host name or an IP address.") from None
        return x509.DNSName(host)


def _authority(folder: Path) -> ec.EllipticCurvePrivateKey:
    if (folder / "ca.pem").exists() or (folder / "ca.key").exists():
        try:
            stored = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
            issuer = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes()).subject
        except OSError, ValueError, TypeError, UnsupportedAlgorithm:
            stored, issuer = None, None
        if issuer != AUTHORITY or not isinstance(stored, ec.EllipticCurvePrivateKey):
            raise InvalidSetting(
                f"ca.key or ca.pem in {folder} is missing, or is not Sitefit's. Use another --folder."
            )
        return stored
    key = ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _draft(AUTHORITY, key, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    _write(folder, "ca", certificate.sign(key, hashes.SHA256()), key)
    return key


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    # Backdated, because the clocks of sites differ.
    start = datetime.now(UTC) - timedelta(days=1)
    return (
        x509.CertificateBuilder()
        .issuer_name(AUTHORITY)
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def _write(
    folder: Path, name: str, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey
) -> tuple[Path, Path]:
    public, private = folder / f"{name}.pem", folder / f"{name}.key"
    pem = serialization.Encoding.PEM
    # An earlier file would keep its own permissions.
    private.unlink(missing_ok=True)
    private.touch(mode=0o600)
    private.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    public.write_bytes(certificate.public_bytes(pem))
    return public, private
