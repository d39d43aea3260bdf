"""The compression of the store's blobs."""

import threading
import zlib

import zstandard

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class _Codecs(threading.local):
    """Each thread has its own pair, since they are costly to make and not safe to share."""

    def __init__(self) -> None:
        self.packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.unpacker = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def pack(data: bytes) -> bytes:
    return _codecs.packer.compress(data)


def unpack(blob: object) -> bytes:
    """Format 1 wrote zlib, which the upgrade has to read."""
    if not isinstance(blob, bytes):
        raise zstandard.ZstdError("a part of a generation is missing")
    if not blob.startswith(_ZSTD_MAGIC):
        return zlib.decompress(blob)
    # As a stream, since a damaged header could claim any size.
    stream = _codecs.unpacker.decompressobj()
    data = stream.decompress(blob)
    if not stream.eof:
        raise zstandard.ZstdError("a part of a generation is cut short")
    return data
