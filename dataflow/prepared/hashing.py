"""The one hash of prepared models."""

from __future__ import annotations

# `hashlib.blake2b` is this function, but to import `hashlib` loads OpenSSL, which takes as long as
# to start a small model.
from _blake2 import blake2b


def digest_of(data: bytes | memoryview) -> bytes:
    return blake2b(data, digest_size=32).digest()
