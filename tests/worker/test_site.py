"""A site answers every message, however malformed, with a reply that names the fault."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sitefit_shared.wire.codec import decode
from sitefit_shared.wire.messages import Failure, Reply
from tests.fitting import clinic, fit, network


@pytest.fixture(scope="module")
def recorded():
    """A site, and the messages of some real jobs."""
    sites, messages = network(clinic(), "default"), []
    exchange = sites.network.exchange
    sites.network.exchange = lambda sent: messages.append(sent["site1"]) or exchange(sent)
    fit(sites, "sick ~ ward * log(age)", family="binomial", where="dose > 1", covariance="HC0")
    fit(sites, "level ~ . - age", family="quantile", penalty={"kind": "lasso", "strength": 0.1})
    return sites.sites["site1"], messages


def outcome(site, body):
    return decode(site.handle(body), Reply).outcome


@settings(max_examples=600)
@given(st.data())
def test_a_damaged_message_gets_a_reply(recorded, data):
    site, messages = recorded
    body = bytearray(data.draw(st.sampled_from(messages)))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(body) - 1))
        body[start : start + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    found = outcome(site, bytes(body))
    assert not (isinstance(found, Failure) and found.code == "internal_error"), found


@pytest.mark.parametrize(
    "body", [b"", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\x81\xa1x" * 100_000], ids=len
)
def test_an_empty_huge_or_deep_message_is_refused(recorded, body):
    assert outcome(recorded[0], body).code == "invalid_job"


def test_another_protocol_gets_a_clear_message(recorded):
    found = outcome(recorded[0], msgspec.msgpack.encode({"protocol": 1, "anything": "else"}))
    assert (found.code, "Upgrade the older" in found.detail) == ("incompatible_version", True)
