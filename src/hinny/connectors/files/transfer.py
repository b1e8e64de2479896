"""The SFTP requests that paramiko has no sound public call for."""

from typing import IO, Any

from paramiko import Message, SFTPFile
from paramiko.sftp import CMD_DATA, CMD_EXTENDED, CMD_READ, int64

_PIECE = 32_768
_IN_FLIGHT = 64


class _Answers(dict[int, tuple[int, Message]]):
    """What paramiko hands each answer to."""

    def _async_response(self, kind: int, message: Message, request: int) -> None:
        self[request] = kind, message


def download(file: SFTPFile, size: int, copy: IO[bytes]) -> None:
    """Copies `size` bytes, or fewer if the file ends early, with many requests in flight.

    paramiko's prefetching asks for the whole file at once, from a thread that a lost connection crashes.
    """
    client: Any = file.sftp
    piece = _PIECE
    while (start := copy.tell()) < size:
        answers = _Answers()
        requests = [
            client._async_request(answers, CMD_READ, file.handle, int64(offset), min(piece, size - offset))
            for offset in range(start, size, piece)[:_IN_FLIGHT]
        ]
        while len(answers) < len(requests):
            client._read_response()
        for kind, message in map(answers.pop, requests):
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


def sync(file: SFTPFile) -> None:
    """Has the server write the file to its disk, if it has this extension of OpenSSH."""
    client: Any = file.sftp
    try:
        client._request(CMD_EXTENDED, "fsync@openssh.com", file.handle)
    except OSError as error:
        if type(error) not in (OSError, PermissionError):
            raise
