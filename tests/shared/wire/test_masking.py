import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sitefit_shared.errors import InvalidData, InvalidJob
from sitefit_shared.wire.masking import Masker, unmask
from tests.fitting import clinic, column, fit, network, split


def maskers(count, context=b"context"):
    keys = {f"s{j}": X25519PrivateKey.from_private_bytes(bytes([8 * j % 256, j] * 16)) for j in range(count)}
    peers = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return [Masker(key, name, peers, context) for name, key in keys.items()]


@given(st.integers(3, 24), st.sampled_from([(4, 12), (16, 60)]), st.integers(0, 99))
def test_masks_cancel_in_the_sum(count, ring, seed):
    limbs, decades = ring
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(count, 40)) * 10 ** random.uniform(-decades / 3, decades, 40)
    shares = [
        each.mask(vector, 1.0, limbs, b"asked") for each, vector in zip(maskers(count), vectors, strict=True)
    ]
    misfits, total = unmask(shares, limbs)
    assert misfits == 0
    assert (abs(total - vectors.sum(axis=0)) <= 1e-14 * abs(vectors).sum(axis=0)).all()


def test_a_long_vector_repeats_no_mask_and_still_cancels():
    vectors = np.random.default_rng(0).normal(size=(3, 10_000))
    shares = [each.mask(vector, 1.0, 4, b"") for each, vector in zip(maskers(3), vectors, strict=True)]
    np.testing.assert_allclose(unmask(shares, 4)[1], vectors.sum(axis=0), atol=1e-14)
    masks = np.frombuffer(maskers(3)[0].mask(np.zeros(10_000), 1.0, 4, b""), np.uint64)
    assert np.unique(masks).size == masks.size


def test_a_sum_that_does_not_fit_the_ring_is_reported():
    vectors = [np.array([1e30]), np.ones(1), np.ones(1)]
    shares = [each.mask(vector, 1.0, 4, b"") for each, vector in zip(maskers(3), vectors, strict=True)]
    assert unmask(shares, 4)[0] == 1


def test_no_mask_covers_two_contents():
    def share(context=b"context", request=b"asked", count=3):
        return maskers(count, context)[0].mask(np.zeros(8), 1.0, 4, request)

    assert share() == share()
    assert len({share(), share(context=b"other"), share(request=b"other"), share(count=4)}) == 4


def test_what_the_coordinator_receives_from_a_site_is_uniform():
    sites = network(clinic(), "default")
    received, exchange = [], sites.network.exchange

    def listen(messages):
        replies = exchange(messages)
        received.append(replies["site1"].body)
        return replies

    sites.network.exchange = listen
    assert fit(sites, "sick ~ (age + dose + smoke + ward)^2", family="binomial").masked
    # Past the survey, and each reply's few bytes of framing.
    shares = np.frombuffer(b"".join(body[16:] for body in received[1:]), np.uint8)
    assert shares.size > 10_000
    assert stats.chisquare(np.bincount(shares, minlength=256)).pvalue > 1e-6
    assert abs(np.corrcoef(shares[:-16], shares[16:])[0, 1]) < 5 / np.sqrt(shares.size)


@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1, 1e6, 1e12])
@pytest.mark.parametrize("formula", ["level ~ age + dose + ward", "sick ~ age + dose + I(dose^2)"])
def test_masked_and_plain_answers_agree(formula, scale):
    frame = clinic().assign(dose=lambda f: f.dose * scale, level=lambda f: f.level / scale)
    family = "binomial" if formula.startswith("sick") else "gaussian"
    masked, plain = (fit(frame, formula, family=family, policy=policy) for policy in ("default", "open"))
    assert masked.masked and not plain.masked
    for field in ("estimate", "std_error"):
        np.testing.assert_allclose(column(masked, field), column(plain, field), rtol=1e-12)


def test_overflow_is_an_error():
    with pytest.raises(InvalidData, match="too large or too small to mask"):
        fit(clinic().assign(dose=lambda f: f.dose * 1e60), "level ~ dose", policy="default")


@pytest.mark.parametrize(
    ("sites", "formula", "why"), [(2, "level ~ age", "at least 3"), (3, "level ~ _site", "_site")]
)
def test_a_result_says_why_it_was_not_masked(sites, formula, why):
    result = fit(split(clinic(), sites), formula, policy="default")
    assert not result.masked
    assert why in result.notes[-1]
    with pytest.raises(InvalidJob, match=why):
        fit(split(clinic(), sites), formula, policy="default", require_masking=True)
