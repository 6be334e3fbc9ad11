"""Compression of what is stored about a run."""

import base64

import zstandard

MAGIC = zstandard.FRAME_HEADER
"""What packed data starts with, and JSON never does."""


def _dictionary(like: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(like, zstandard.DICT_TYPE_RAWCONTENT) if like else None


def pack(data: bytes, like: bytes = b"") -> bytes:
    """What `data` has in common with `like` takes no room. Unpacking needs the same `like`."""
    sizes = {"source_size": len(data), "dict_size": len(like)}
    settings = zstandard.ZstdCompressionParameters.from_level(3, write_checksum=True, **sizes)
    packer = zstandard.ZstdCompressor(dict_data=_dictionary(like), compression_params=settings)
    return packer.compress(data)


def unpack(packed: bytes, like: bytes = b"") -> bytes:
    """Raises `ValueError` if `like` is not what it was packed with."""
    try:
        return zstandard.ZstdDecompressor(_dictionary(like)).decompress(packed)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None


def pack_text(text: str, like: bytes = b"") -> str:
    """For a place inside JSON."""
    return base64.b64encode(pack(text.encode(), like)).decode()


def unpack_text(packed: str, like: bytes = b"") -> str:
    return unpack(base64.b64decode(packed), like).decode()
