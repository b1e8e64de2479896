"""Finds an application's configuration files and resources, in a project, a lone file or an archive."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path

from hinny.model.errors import UsageError
from hinny.mule.reading.problems import Unresolved

_SOURCE_FOLDERS = ("src/main/mule", "src/main/app")
_RESOURCE_FOLDERS = ("src/main/resources", *_SOURCE_FOLDERS, "mappings", "classes", ".")
_NOT_THE_APPLICATION = re.compile(r"\..*|target|repository|META-INF|lib|test|munit|node_modules|catalog")
_IS_CONFIGURATION = re.compile(rb"<(\w+:)?mule\s[^>]*mulesoft\.org/schema/mule/core")
_MOST_UNPACKED = 2**30


class Layout:
    def __init__(self, given: Path) -> None:
        self.path = path = given.expanduser().resolve()
        if not path.exists():
            raise UsageError(f"There is no Mule application at {given}.")
        self.is_one_file = path.is_file() and path.suffix.lower() == ".xml"
        project = _project_around(path)
        if self.is_one_file:
            self.root = project or path.parent
        else:
            self.root = project or _project_in(self._unpack() if path.is_file() else path)
        self.name = self.root.name if project or path.is_dir() else path.stem
        folders = [folder for name in _SOURCE_FOLDERS if (folder := self.root / name).is_dir()]
        #: Every configuration file. Of a project, one file's flows may use what the others define.
        self.files = [file for folder in folders or [self.root] for file in _configurations(folder)]
        if self.is_one_file:
            self.files = list(dict.fromkeys([path, *(self.files if project else ())]))
        if not self.files:
            raise UsageError(
                f"{given} holds no Mule configuration. Give the folder that has src/main/mule or "
                "src/main/app, one .xml file, or the packaged .jar or .zip."
            )
        self.resources = [folder for name in _RESOURCE_FOLDERS if (folder := self.root / name).is_dir()]

    def _unpack(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="hinny-mule-")).resolve()
        weakref.finalize(self, _remove, folder, os.getpid())
        try:
            with zipfile.ZipFile(self.path) as archive:
                wanted = [
                    each
                    for each in archive.infolist()
                    if not each.filename.startswith("repository/")
                    and not each.filename.endswith((".jar", ".class"))
                ]
                if sum(each.file_size for each in wanted) > _MOST_UNPACKED:
                    raise UsageError(
                        f"{self.path} unpacks to more than 1 GB. Unpack it, and give the folder."
                    )
                archive.extractall(folder, wanted)
        except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
            raise UsageError(
                f"{self.path} is not a folder, an .xml file or a sound archive: {error}."
            ) from None
        return folder

    @property
    def deployed(self) -> dict[str, str]:
        """The places at which Mule would have put the resources."""
        home = str(self.resources[0])
        places = [f"{self.root}/apps/{self.name}", f"{self.root}/apps/{self.name}/classes", f"{home}/classes"]
        return {place: home for place in places if not os.path.exists(place)}

    def label(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def find(self, name: str) -> Path:
        """A resource, by the name that Mule would look for on the class path."""
        name = re.sub(r"^(classpath\*?:/*|file:(//)?)", "", name.strip()).replace("\\", "/")
        for folder in self.resources:
            for candidate in (folder / name, folder / name.lstrip("/")):
                if os.path.isfile(candidate):
                    return candidate.resolve()
        raise Unresolved(f"The application has no file {name}.")


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _project_around(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        if folder.as_posix().endswith(tuple(f"/{name}" for name in _SOURCE_FOLDERS)):
            return folder.parents[2]
    return None


def _project_in(folder: Path) -> Path:
    """A repository or an archive often has the project a level or two down."""
    for depth in ("", "*/", "*/*/"):
        found = sorted({each.parents[2] for name in _SOURCE_FOLDERS for each in folder.glob(depth + name)})
        if len(found) > 1:
            names = ", ".join(str(each.relative_to(folder)) for each in found)
            raise UsageError(f"There are several applications here. Give one of: {names}.")
        if found:
            return found[0]
    return folder


def _configurations(folder: Path) -> Iterator[Path]:
    is_source = folder.as_posix().endswith(_SOURCE_FOLDERS)
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_source or not _NOT_THE_APPLICATION.fullmatch(name))
        for file in sorted(Path(parent, name) for name in names if name.lower().endswith(".xml")):
            with file.open("rb") as stream:
                start = stream.read(2**16).replace(b"\0", b"")
            if _IS_CONFIGURATION.search(start) or (is_source and b"<mule" in start):
                yield file
