"""How inputs and entries lie on disk: a CRC-32 of the rest, then 0 and the data, or 1 and LZ4."""

import zlib

import lz4.block

from hinny.model.errors import StoreError

_WORTH_COMPRESSING = 1000


def compress(data: bytes) -> bytes:
    kind, rest = (b"\0", data) if len(data) < _WORTH_COMPRESSING else (b"\1", lz4.block.compress(data))
    return zlib.crc32(rest, zlib.crc32(kind)).to_bytes(4) + kind + rest


def decompress(stored: bytes, where: str) -> bytes:
    rest = memoryview(stored)[4:] if isinstance(stored, bytes) else b""
    if not rest or zlib.crc32(rest) != int.from_bytes(stored[:4]):
        raise StoreError(f"{where} is damaged: a checksum does not match.")
    data: bytes = lz4.block.decompress(rest[1:]) if rest[0] else stored[5:]
    return data


def full_size(stored: bytes) -> int:
    """An LZ4 block begins with it."""
    return int.from_bytes(stored[5:9], "little") if stored[4:5] == b"\1" else len(stored)
