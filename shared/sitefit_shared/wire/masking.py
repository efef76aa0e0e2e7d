"""Pairwise masks that cancel in a sum, so that the coordinator learns the total and no site's share.

Numbers are fixed point, in 32-bit limbs. A vector travels in pieces, each as limbs × numbers, least
significant limb first. Limbs are added in 64 bits, so the carries can all wait until the end.
"""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob

FEWEST_SITES = 3
# A job starts in the narrow ring, and moves to the wide one if any sum does not fit. Limbs: fraction bits.
RINGS = frozendict({4: 68, 16: 256})
# Each site masks with this many peers on either side, in name order: with all, up to 17 sites.
NEIGHBOURS = 8
_KEPT_BITS = 48
# Numbers in a piece: few enough for its limbs to stay in the processor's cache.
_PIECE = 3072


class Masker:
    """One site's masks for one context."""

    def __init__(self, key: X25519PrivateKey, name: str, peers: Mapping[str, bytes], context: bytes) -> None:
        names = sorted(peers)
        own = names.index(name)
        near = {names[(own + step) % len(names)] for step in range(-NEIGHBOURS, NEIGHBOURS + 1)} - {name}
        self.sites = len(peers)
        # Setting a cipher up costs more than a short mask does, so each is kept and given a new nonce.
        self._lock = threading.Lock()
        self._ciphers = []
        for peer in near:
            shared = HKDF(SHA256(), 32, context, b"sitefit mask").derive(_agree(key, peers[peer]))
            cipher = Cipher(algorithms.ChaCha20(shared, bytes(16)), None).encryptor()
            self._ciphers.append((np.add if name < peer else np.subtract, cipher))

    def mask(self, vector: Array, faintest: float, limbs: int, request: bytes) -> bytes:
        """`request` is the digest of what was asked, so that no mask covers two different contents.

        One more number goes first: 1 if this vector does not fit the ring, in which case the rest is zero.
        """
        fraction = RINGS[limbs]
        top = 2.0 ** (32 * limbs - fraction - 1) / self.sites
        fits = np.abs(vector).max(initial=0) < top and faintest >= 2.0 ** (_KEPT_BITS - fraction)
        numbers = np.zeros(vector.size + 1)
        if fits:
            numbers[1:] = vector
        else:
            numbers[0] = 1
        # ChaCha20 takes a 32-bit block counter, then a 96-bit nonce.
        nonce = bytes(4) + hashlib.sha256(request + bytes([limbs])).digest()[:12]
        with self._lock:
            for _, cipher in self._ciphers:
                cipher.reset_nonce(nonce)
            starts = range(0, numbers.size, _PIECE)
            return b"".join([self._masked(numbers[start : start + _PIECE], limbs) for start in starts])

    def _masked(self, numbers: Array, limbs: int) -> memoryview:
        # Each step is exact, since it only moves the exponent or drops bits of the same 53.
        whole = np.trunc(numbers / _places(limbs))
        whole[:-1] -= whole[1:] * 2.0**32
        total = whole.astype(np.int64)
        zeros, stream = bytes(4 * total.size), np.empty(total.shape, "<u4")
        into = stream.data.cast("B")
        for apply, cipher in self._ciphers:
            cipher.update_into(zeros, into)
            apply(total, stream, total)
        return _carried(total).data


def masked_size(length: int, limbs: int) -> int:
    return 4 * limbs * (length + 1)


def unmask(shares: Sequence[bytes], limbs: int) -> tuple[float, Array]:
    """How many sites' vectors did not fit the ring, and the sum of the others."""
    words, step, pieces = [np.frombuffer(share, "<u4") for share in shares], limbs * _PIECE, []
    for start in range(0, words[0].size, step):
        total = words[0][start : start + step].astype(np.int64)
        for share in words[1:]:
            total += share[start : start + step]
        digits = _carried(total.reshape(limbs, -1))
        # A negative number's limbs would cancel each other's digits, so negate it first.
        signs = np.where(digits[-1] >= 2**31, -1, 1)
        pieces.append(signs * (_carried(signs * digits) * _places(limbs)).sum(axis=0))
    numbers = np.concatenate(pieces)
    return float(numbers[0]), numbers[1:]


@lru_cache(4096)
def _agree(key: X25519PrivateKey, peer: bytes) -> bytes:
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(peer))
    except ValueError:
        raise InvalidJob("A peer's public key is not a valid X25519 key.") from None


@lru_cache(len(RINGS))
def _places(limbs: int) -> Array:
    return 2.0 ** (32 * np.arange(limbs)[:, None] - RINGS[limbs])


def _carried(total: NDArray[np.int64]) -> NDArray[np.uint32]:
    """The limbs of each number, modulo the ring. Overwrites `total`."""
    for limb in range(1, len(total)):
        total[limb] += total[limb - 1] >> 32
    return total.astype("<u4")
