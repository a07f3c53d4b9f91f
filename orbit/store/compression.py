"""Records that are stored together are much alike, and each byte costs MySQL more than it costs to squeeze out."""

from functools import lru_cache
from threading import get_ident

import zstandard


@lru_cache(maxsize=8)
def _contexts(thread: int) -> tuple[zstandard.ZstdCompressor, zstandard.ZstdDecompressor]:
    return zstandard.ZstdCompressor(level=1, write_checksum=True), zstandard.ZstdDecompressor()


def compress(data: bytes) -> bytes:
    return _contexts(get_ident())[0].compress(data)


def decompress(data: bytes) -> bytes:
    """Ignores what follows the frame."""
    return _contexts(get_ident())[1].decompress(data, allow_extra_data=True)
