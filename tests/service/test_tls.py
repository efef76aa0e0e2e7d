"""The rules are checked on their own, so no address here is ever bound or dialled."""

import stat

import pytest
import trustme

from sitefit_service.certificates import issue_certificate
from sitefit_service.dialler import Proxy, proxy_for
from sitefit_service.settings import ServiceSettings
from sitefit_service.tls import checked_address, client_context, server_context
from sitefit_shared.errors import InvalidSetting


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "site.example", "127.0.0.1.example"])
def test_listening_beyond_loopback_needs_tls_or_a_reason(host):
    with pytest.raises(InvalidSetting, match="--tls-cert"):
        server_context(ServiceSettings(host=host))
    assert server_context(ServiceSettings(host=host, behind_proxy=True)) is None
    assert server_context(ServiceSettings(host=host, private_network=True)) is None


def test_a_token_is_sent_in_the_clear_only_on_loopback_or_a_private_network():
    for url in ("http://127.0.0.1:1", "http://[::1]:1", "http://localhost", "https://site.example/sitefit"):
        assert checked_address(f"{url}/", private_network=False) == url
    with pytest.raises(InvalidSetting, match="--private-network"):
        checked_address("http://site.example", private_network=False)
    assert checked_address("http://site.example", private_network=True)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "site.example",
        "ftp://a",
        "https://",
        "https://a:b",
        "https://a:0",
        "https://u@a",
        "https://a/\n",
        "https://[",
    ],
)
def test_a_malformed_address_is_refused(url):
    with pytest.raises(InvalidSetting, match="looks like"):
        checked_address(url, private_network=True)


def test_a_proxy_carries_only_https_and_respects_no_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "me:p%40ss@proxy.example:3128")
    monkeypatch.setenv("no_proxy", "inside.example")
    assert proxy_for("https://hub.example") == Proxy("http://proxy.example:3128", "Basic bWU6cEBzcw==")
    assert proxy_for("http://hub.example") is proxy_for("https://hub.inside.example:8700") is None
    monkeypatch.setenv("https_proxy", "socks5://proxy.example")
    with pytest.raises(InvalidSetting, match="HTTPS_PROXY"):
        proxy_for("https://hub.example")


def test_certificates_share_one_authority_and_keys_are_private(tmp_path):
    first, first_key = issue_certificate(tmp_path, ["hub.example", "127.0.0.1"])
    authority = (tmp_path / "ca.pem").read_bytes()
    (tmp_path / "north.example.key").touch(mode=0o644)
    _, second_key = issue_certificate(tmp_path, ["north.example"])
    assert (tmp_path / "ca.pem").read_bytes() == authority
    assert {stat.S_IMODE(key.stat().st_mode) for key in tmp_path.glob("*.key")} == {0o600}
    assert server_context(ServiceSettings(tls_cert=first, tls_key=first_key))
    with pytest.raises(InvalidSetting, match="its unencrypted key"):
        server_context(ServiceSettings(tls_cert=first, tls_key=second_key))
    with pytest.raises(InvalidSetting, match="certificate authority"):
        client_context(tmp_path / "absent.pem")


@pytest.mark.parametrize("host", ["ca", "CA", "../elsewhere", "a b"])
def test_a_certificate_cannot_overwrite_what_is_not_its_own(tmp_path, host):
    with pytest.raises(InvalidSetting):
        issue_certificate(tmp_path, [host])
    assert not list(tmp_path.iterdir())


def test_another_authoritys_key_signs_nothing_under_sitefits_name(tmp_path):
    other = trustme.CA()
    other.cert_pem.write_to_path(tmp_path / "ca.pem")
    other.private_key_pem.write_to_path(tmp_path / "ca.key")
    with pytest.raises(InvalidSetting, match="not Sitefit's"):
        issue_certificate(tmp_path, ["hub.example"])
