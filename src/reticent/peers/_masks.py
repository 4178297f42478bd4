"""Masks that hide each site's totals, and cancel in the sum over all sites (Bonawitz et al., 2017).

Every two sites agree a secret from their keys, whether or not they are neighbours. One adds the
stream that it gives, and the other subtracts it, modulo 2^64.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from reticent._errors import PolicyError
from reticent._extras import require
from reticent.peers._vectors import Words

_PURPOSE = b"reticent peers mask 2"


class Secrets:
    """One site's X25519 secret with each other site. Making it spends nothing."""

    def __init__(self, secret_key: bytes, me: int, public_keys: Sequence[bytes]) -> None:
        x25519 = require("cryptography.hazmat.primitives.asymmetric.x25519", "peers")
        own = x25519.X25519PrivateKey.from_private_bytes(secret_key)
        self.me, self.shared = me, dict[int, bytes]()
        for other, key in enumerate(public_keys):
            if other != me:
                try:
                    self.shared[other] = own.exchange(x25519.X25519PublicKey.from_public_bytes(key))
                except ValueError:
                    raise PolicyError(
                        f"No secret can be agreed with the public key {key.hex()}. Have its site "
                        "make another with `reticent peers keygen`."
                    ) from None


class Masks:
    """Assumes that `session` holds the run's fingerprint and a nonce that this site drew for it,
    and that the site sends at most one vector a round under it.

    Guarantees, if X25519, HKDF-SHA256 and ChaCha20 are secure, that to someone who lacks the secret
    keys of some sites, those sites' masks are uniform but for their sum. If two of those sites hold
    different sessions, not even the sum is known.
    """

    def __init__(self, secrets: Secrets, session: bytes) -> None:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        salt, me = hashlib.sha256(session).digest(), secrets.me
        self._me, self._keys = me, dict[int, bytes]()
        for other, shared in secrets.shared.items():
            pair = b" %d %d" % (min(me, other), max(me, other))
            self._keys[other] = HKDF(SHA256(), 32, salt, _PURPOSE + pair).derive(shared)

    def pair(self, other: int, round: int, width: int) -> Words:
        """What this site adds on account of one other, which adds its negative."""
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

        # The block counter is in the first 8 bytes, so no round's stream runs into another's.
        cipher = algorithms.ChaCha20(self._keys[other], bytes(8) + round.to_bytes(8, "little"))
        stream = Cipher(cipher, None).encryptor().update(bytes(8 * width))
        words = np.frombuffer(stream, dtype="<u8").astype(np.uint64)
        return words if self._me < other else -words

    def hide(self, round: int, values: Words) -> Words:
        for other in self._keys:
            values = values + self.pair(other, round, values.size)
        return values
