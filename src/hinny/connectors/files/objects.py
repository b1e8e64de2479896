"""The objects in a bucket of S3 or another store, through fsspec."""

import errno
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from importlib.util import find_spec
from typing import IO, Any

from hinny.connectors.files.servers import STORES, Bucket
from hinny.connectors.files.system import Entry, FileSystem, whose_fault
from hinny.masking.secrets import scrub
from hinny.model.errors import Misconfigured, MissingExtra, Unavailable

_PIECE = 16 * 2**20
# Each store's client has errors of its own, and these words are in the names of those that pass.
_PASSING = ("Connection", "Timeout", "Payload", "IncompleteRead", "HTTPClient", "ServiceRe", "FileExpired")
#: S3 allows an object 2 KB of metadata.
_MOST_WRITERS = 100


class ObjectFiles(FileSystem):
    """A store has no folders, only keys with slashes in them, and an upload appears whole by itself."""

    def __init__(self, bucket: Bucket) -> None:
        if find_spec(package := STORES[bucket.scheme]) is None:
            wanted = "'hinny[s3]'" if package == "s3fs" else package
            raise MissingExtra(f"This needs the package {package}. Install it with: pip install {wanted}")
        self._bucket, self._is_s3 = bucket, package == "s3fs"
        #: For each locked path, its object's ETag at that moment, or None if there was no object.
        self._locked: dict[str, str | None] = {}

    @cached_property
    def _store(self) -> Any:
        import fsspec

        options = dict(self._bucket.storage_options)
        if self._is_s3:
            # The engine waits out an outage, and says so, where the client would retry in silence.
            config = {"retries": {"mode": "standard", "max_attempts": 2}, **options.get("config_kwargs", {})}
            options = {"max_concurrency": 2, **options, "config_kwargs": config}
        # A watched folder must see each new object, so nothing is cached.
        store, _ = fsspec.url_to_fs(
            self._bucket.url, skip_instance_cache=True, use_listings_cache=False, **options
        )
        if self._is_s3:
            store.retries = 1  # Its second attempt would send a stream from where the first had stopped.
        return store

    def url(self, path: str) -> str:
        return self._bucket.url_of(path)

    @contextmanager
    def _asking(self, path: str) -> Iterator[Any]:
        try:
            yield self._store
        except (Unavailable, Misconfigured):
            raise
        except Exception as error:
            raise _explain(error, self.url(path)) from None

    def _info(self, path: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError), self._asking(path) as store:
            return dict(store.info(self.url(path)))
        return None

    def stat(self, path: str) -> Entry | None:
        info = self._info(path.rstrip("/"))
        return _entry(path, info) if info else None

    def has_folder(self, path: str) -> bool:
        """A folder cannot be told from none once its last file has gone."""
        return (entry := self.stat(path)) is None or entry.is_dir

    def entries(self, folder: str) -> list[Entry]:
        listed = []
        with suppress(FileNotFoundError), self._asking(folder) as store:
            listed = store.ls(self.url(folder), detail=True)
        entries = [_entry("/" + info["name"].partition("/")[2].removesuffix("/"), info) for info in listed]
        # A console makes a folder as an empty object of its name, which is listed within it.
        inside = [each for each in entries if each.name and each.path.startswith(posixpath.join(folder, ""))]
        return sorted(inside, key=lambda each: each.path)

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        """Downloads the object first, so that no reader waits on the network or sees half of it."""
        with tempfile.TemporaryFile() as copy:
            before = self._info(path)
            with self._asking(path) as store, store.open(self.url(path), "rb", cache_type="none") as remote:
                shutil.copyfileobj(remote, copy, _PIECE)
                copy.flush()
            if before is None or copy.tell() != before["size"] or self._info(path) not in (before, None):
                raise Unavailable(f"{self.url(path)} changed while it was downloaded.")
            copy.seek(0)
            yield copy

    @contextmanager
    def write(self, path: str, *, overwrite: bool = True, token: str | None = None) -> Iterator[IO[bytes]]:
        if path.endswith("/"):
            raise Misconfigured(f"{self.url(path)} is a folder, so it cannot be written as a file.")
        with tempfile.TemporaryDirectory() as folder, whose_fault(f"the local copy of {self.url(path)}"):
            with open(copy := os.path.join(folder, "copy"), "wb") as stream:
                yield stream
            if not overwrite:
                self._refuse_if_taken(path)  # Not every store heeds the condition below.
            if path in self._locked:
                self._replace_unless_changed(copy, path, token)
                return
            with self._asking(path) as store:
                pieces = {"chunksize": _PIECE} if self._is_s3 else {}
                store.put_file(copy, self.url(path), mode="overwrite" if overwrite else "create", **pieces)

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        if not self._is_s3:
            raise Misconfigured(
                f"{self.url(path)} cannot be appended to safely. Put {{instance_id}} in its name."
            )
        self._locked[path] = (self._info(path) or {}).get("ETag")
        try:
            yield
        finally:
            del self._locked[path]

    def _writers(self, path: str) -> list[str]:
        """The tokens of the last writes under `lock`, which the object carries."""
        with suppress(FileNotFoundError), self._asking(path) as store:
            head = store.call_s3("head_object", Bucket=self._bucket.name, Key=path[1:])
            return str(head["Metadata"].get("hinny-writers", "")).split()
        return []

    def may_have_written(self, path: str, token: str) -> bool:
        return token in (writers := self._writers(path)) or len(writers) == _MOST_WRITERS

    def _replace_unless_changed(self, copy: str, path: str, token: str | None) -> None:
        writers = " ".join([*self._writers(path), token or "-"][-_MOST_WRITERS:])
        key = {"Bucket": self._bucket.name, "Key": path[1:], "Metadata": {"hinny-writers": writers}}
        condition = {"IfMatch": tag} if (tag := self._locked[path]) else {"IfNoneMatch": "*"}
        try:
            with self._asking(path) as store, open(copy, "rb") as body:
                store.call_s3("put_object", Body=body, **key, **condition)
        except (FileExistsError, FileNotFoundError):
            raise Unavailable(f"{self.url(path)} changed while it was being rewritten.") from None

    def append(self, path: str, data: bytes) -> None:
        with self.lock(path), self.write(path) as new:
            if self.exists(path):
                with self.open(path) as old:
                    shutil.copyfileobj(old, new)
            new.write(data)

    def _refuse_if_taken(self, path: str) -> None:
        if self.exists(path):
            raise FileExistsError(errno.EEXIST, "File exists", self.url(path))

    def _rename(self, source: str, target: str, overwrite: bool) -> None:
        if not overwrite:
            self._refuse_if_taken(target)
        before = self._info(source)
        with self._asking(target) as store:
            store.cp_file(self.url(source), self.url(target))
            # A new upload under the old name has not been moved.
            if source != target and self._info(source) == before:
                store.rm_file(self.url(source))

    def _remove(self, entry: Entry) -> None:
        if not entry.is_dir:
            with self._asking(entry.path) as store:
                store.rm_file(self.url(entry.path))


def _entry(path: str, info: dict[str, Any]) -> Entry:
    time = info.get("LastModified") or info.get("last_modified") or info.get("mtime")
    # A listing may tell fractions of a second, where a question about one object does not.
    mtime = int(time.timestamp()) if isinstance(time, datetime) else 0
    is_dir = info["type"] == "directory" or info["name"].endswith("/")
    return Entry(path, info.get("size") or 0, float(mtime), is_dir)


def _explain(error: Exception, url: str) -> Exception:
    cause: Any = error.__cause__ or error
    response = answer if isinstance(answer := getattr(cause, "response", None), dict) else {}
    code = response.get("Error", {}).get("Code") or getattr(cause, "error_code", None)
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    status = status or getattr(cause, "status_code", None) or getattr(cause, "code", None)
    kinds = " ".join(kind.__name__ for each in (error, cause) for kind in type(each).__mro__)
    said = f"{url}: {scrub(str(cause)).rstrip('.')}."
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return Misconfigured(f"{url}: there is no such bucket.")
    if isinstance(error, FileNotFoundError) and code != "NoSuchUpload":
        return FileNotFoundError(errno.ENOENT, "No such file", url)
    if "FileExpired" not in kinds and (isinstance(error, FileExistsError) or status == 412):
        return FileExistsError(errno.EEXIST, "File exists", url)
    if status in (408, 409, 429, 500, 502, 503, 504) or code in ("RequestTimeout", "NoSuchUpload"):
        return Unavailable(said)
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    if is_full or (any(word in kinds for word in _PASSING) and "CERTIFICATE" not in said):
        return Unavailable(said)
    return Misconfigured(said)
