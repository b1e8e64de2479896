"""The SFTP requests that paramiko has no sound public call for."""

import re
from typing import IO, Any

from paramiko import Message, SFTPFile
from paramiko.sftp import (
    CMD_CLOSE,
    CMD_DATA,
    CMD_EXTENDED,
    CMD_READ,
    CMD_WRITE,
    SFTP_BAD_MESSAGE,
    SFTP_OP_UNSUPPORTED,
    SFTP_PERMISSION_DENIED,
    int64,
)

_PIECE = 32_768
_IN_FLIGHT = 64


class _Answers(dict[int, tuple[int, Message]]):
    """What paramiko hands each answer to."""

    def _async_response(self, kind: int, message: Message, request: int) -> None:
        self[request] = kind, message


def _ask(file: SFTPFile, kind: int, requests: list[tuple[Any, ...]]) -> list[tuple[int, Message]]:
    """Sends them all before it waits. The answers are in the requests' order, whatever the server's."""
    client: Any = file.sftp
    answers = _Answers()
    numbers = [client._async_request(answers, kind, *arguments) for arguments in requests]
    while len(answers) < len(numbers):
        client._read_response()
    return [answers[number] for number in numbers]


def download(file: SFTPFile, size: int, copy: IO[bytes]) -> None:
    """Copies `size` bytes, or fewer if the file ends early, with many requests in flight.

    paramiko's prefetching asks for the whole file at once, from a thread that a lost connection crashes.
    """
    client: Any = file.sftp
    piece = _PIECE
    while (start := copy.tell()) < size:
        offsets = range(start, size, piece)[:_IN_FLIGHT]
        for kind, message in _ask(
            file, CMD_READ, [(file.handle, int64(at), min(piece, size - at)) for at in offsets]
        ):
            try:
                data = message.get_string() if kind == CMD_DATA else client._convert_status(message)
            except EOFError:
                return
            if not data:
                return
            # A server may give less than was asked for, which leaves a gap before the later answers.
            if copy.write(data) < piece:
                piece = len(data)
                break


def upload(file: SFTPFile, offset: int, data: memoryview) -> int:
    """Writes the start of the data, and returns how much. paramiko's pipelining drops late errors."""
    client: Any = file.sftp
    starts = range(0, len(data), _PIECE)[:_IN_FLIGHT]
    for _, message in _ask(
        file, CMD_WRITE, [(file.handle, int64(offset + at), bytes(data[at : at + _PIECE])) for at in starts]
    ):
        client._convert_status(message)
    return min(len(data), len(starts) * _PIECE)


def finish(file: SFTPFile) -> None:
    """Syncs the file, if the server can, and closes it. A server may tell of a failed write only now.

    paramiko's own `close` swallows the error.
    """
    private: Any = file
    ((_, message),) = _ask(file, CMD_EXTENDED, [("fsync@openssh.com", file.handle)])
    status, words = message.get_int(), message.get_string().decode(errors="replace")
    lacks_it = status in (SFTP_OP_UNSUPPORTED, SFTP_PERMISSION_DENIED, SFTP_BAD_MESSAGE)
    if status and not (lacks_it or re.search("support|unknown (ext|req|com)|implemented", words, re.I)):
        raise OSError(words)
    private._closed = True
    private.sftp._request(CMD_CLOSE, file.handle)
