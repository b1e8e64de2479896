"""dw::core::Binaries and dw::Crypto."""

import base64
import hashlib
import hmac
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime.coercion import decode, encode, to_binary, to_string
from hinny.dataweave.runtime.overloads import Module
from hinny.formats.text import split_lines

BINARIES, CRYPTO = Module(), Module()
_DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")

BINARIES.add("toBase64", "Binary", lambda data: base64.b64encode(data).decode())
BINARIES.add("toHex", "Binary", lambda data: data.hex().upper())
BINARIES.add("fromBase64", "String", lambda text: bytes(to_binary(text, {"base": "64"})))
BINARIES.add("fromHex", "String", lambda text: bytes(to_binary(text, {"base": "16"})))
BINARIES.add("concatWith", "Binary Binary", bytes.__add__)
BINARIES.add("concatWith", "Binary Null", lambda data, _: data)
BINARIES.add("concatWith", "Null Binary", lambda _, data: data)
BINARIES.add("readLinesWith", "Binary String", lambda data, encoding: split_lines(decode(data, encoding)))


@BINARIES.define("writeLinesWith", "Array String")
def _write_lines(lines: list[Any], encoding: str) -> bytes:
    return encode("".join(to_string(line) + "\n" for line in lines), encoding)


def _digest(algorithm: str) -> str:
    name = algorithm.lower().removeprefix("hmac").replace("-", "")
    if name not in _DIGESTS:
        raise Error(
            f"The algorithm {algorithm!r} is not supported. These are: MD5, SHA-1, SHA-224 to SHA-512."
        )
    return name


@CRYPTO.define("hashWith", "Binary String?")
def _hash(data: bytes, algorithm: str = "SHA-1") -> bytes:
    return hashlib.new(_digest(algorithm), data).digest()


@CRYPTO.define("HMACBinary", "Binary Binary String?")
def _sign(secret: bytes, data: bytes, algorithm: str = "HmacSHA1") -> bytes:
    return hmac.digest(secret, data, _digest(algorithm))


CRYPTO.add("HMACWith", "Binary Binary String?", lambda *arguments: _sign(*arguments).hex())
CRYPTO.add("MD5", "Binary", lambda data: _hash(data, "MD5").hex())
CRYPTO.add("SHA1", "Binary", lambda data: _hash(data).hex())
