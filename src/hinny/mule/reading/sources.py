"""Reads all of an application's files, and loads the properties that they ask for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hinny.mule.reading import markup, property_files
from hinny.mule.reading.layout import Layout
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Problem, Refusal, Unresolved
from hinny.mule.reading.properties import Properties

_OF_MULE_4 = re.compile(r"ee:transform|configuration-properties|error-handler|scheduler|batch:aggregator|try")
_OF_MULE_3 = re.compile(
    r"poll|enricher|expression-component|.*-endpoint|.*exception-strategy|(sfdc|dw|data-mapper):.*"
    r"|context:property-placeholder|batch:(commit|execute|input|set-record-variable)|db:parameterized-query"
)
_ENCRYPTED = re.compile(r"!\[(.*)]", re.S)
#: The encoding of a properties file that names none, in Mule 3.
_OF_JAVA = "iso-8859-1"
_PLAIN_FILES = ("configuration-properties", "context:property-placeholder")
_SECURE_FILES = ("secure-properties:config", "secure-property-placeholder:config")


class Sources:
    def __init__(self, layout: Layout, properties: Properties) -> None:
        self.layout, self.properties = layout, properties
        self.problems: list[Problem] = []
        #: The top-level elements, but for those that only bring in files and properties.
        self.elements: list[Node] = []
        self._seen: set[Path] = set()
        for file in layout.files:
            self._read(file)
        self.version = self._version()
        properties.has_fallbacks = self.version == 3
        self._load_properties()

    @contextmanager
    def _reporting(self, node: Node) -> Iterator[None]:
        try:
            yield
            self.problems += node.unread()
        except Unresolved as error:
            self.problems.append(node.problem(str(error)))
        except Refusal as refusal:
            self.problems += refusal.problems

    def _read(self, file: Path) -> None:
        if file in self._seen:
            return
        self._seen.add(file)
        label = self.layout.label(file)
        try:
            root = markup.parse(file.read_bytes(), label, self.properties)
            if root.tag != "mule":
                raise root.refusal(f"The root element is <{root.tag}>, not Mule's <mule>.")
        except Refusal as refusal:
            self.problems += refusal.problems
            return
        except OSError as error:
            self.problems.append(Problem(label, 1, f"The file cannot be read: {error.strerror}."))
            return
        nodes = [
            each for top in root.children for each in (top.children if top.tag == "spring:beans" else [top])
        ]
        self.elements += nodes
        self._note_defaults()
        for node in self._take("import", "spring:import"):
            with self._reporting(node):
                self._read(self.layout.find(node.get("resource") or node.need("file")))

    def _note_defaults(self) -> None:
        for node in self._take("global-property"):
            with self._reporting(node):
                node.ignore("value")
                self.properties.defaults[node.need("name")] = node.attributes.get("value", "")

    def _take(self, *tags: str) -> list[Node]:
        taken = [node for node in self.elements if node.tag in tags]
        self.elements = [node for node in self.elements if node.tag not in tags]
        return taken

    def _version(self) -> int:
        tags = {each.tag for node in self.elements for each in (node, *node.descendants())}
        if any(node.tag == "batch:job" for node in self.elements):
            return 3
        if "batch:job" in tags or any(map(_OF_MULE_4.fullmatch, tags)):
            return 4
        is_laid_out_as_3 = all("src/main/app/" in file.as_posix() for file in self.layout.files)
        return 3 if is_laid_out_as_3 or any(map(_OF_MULE_3.fullmatch, tags)) else 4

    def _load_properties(self) -> None:
        for folder in self.layout.resources if self.version == 3 else ():
            if (file := folder / "mule-app.properties").is_file():
                with self._reporting(Node("", self.layout.label(file), 1, self.properties)):
                    self.properties.defaults |= property_files.parse(
                        property_files.read_text(file, _OF_JAVA), file.name
                    )
        # One file may hold the property that names another, wherever the two are declared.
        waiting = self._take(*_PLAIN_FILES, *_SECURE_FILES)
        while ready := [node for node in waiting if self._is_named(node)] or waiting:
            waiting = [node for node in waiting if node not in ready]
            for node in ready:
                with self._reporting(node):
                    self._load(node)

    def _is_named(self, node: Node) -> bool:
        try:
            return bool(node.get("file") or node.get("location"))
        except Refusal:
            return False

    def _load(self, node: Node) -> None:
        node.ignore("name", "order", "ignore-unresolvable", "ignoreUnresolvablePlaceholders")
        attribute = "file" if self.version == 4 else "location"
        optional = node.flag("ignore-resource-not-found") or node.flag("ignoreResourceNotFound")
        usual = _OF_JAVA if self.version == 3 else ""
        encoding = node.fixed("encoding") or node.fixed("file-encoding") or node.fixed("fileEncoding", usual)
        absent = self.properties.missing_files
        absent.append(node.attributes.get(attribute, ""))
        names = node.need(attribute).split(",")
        absent.pop()
        for name in map(str.strip, names):
            try:
                file = self.layout.find(name)
                text = property_files.read_text(file, encoding)
                if node.tag in _SECURE_FILES:
                    self._load_secure(node, text, name)
                elif self.version == 4:
                    self.properties.from_files = property_files.parse(text, name) | self.properties.from_files
                else:
                    self.properties.from_files |= property_files.parse(text, name)
            except Unresolved as error:
                absent.append(name)
                node.ignore(*node.attributes)
                node.drop("encrypt")
                if not optional:
                    self.problems.append(node.problem(str(error)))

    def _load_secure(self, node: Node, text: str, name: str) -> None:
        how = node.child("encrypt") or node
        names = ("algorithm", "mode") if self.version == 4 else ("encryptionAlgorithm", "encryptionMode")
        algorithm = how.choice(names[0], property_files.ALGORITHMS, "AES")
        mode, random_ivs = how.choice(names[1], property_files.MODES, "CBC"), how.flag("useRandomIVs")
        node.ignore("key")

        def decrypt(what: str, encrypted: str) -> str:
            key = self.properties.fill(node.attributes.get("key", ""), is_secret=True)
            try:
                return property_files.decrypt(encrypted.encode(), key, algorithm, mode, random_ivs=random_ivs)
            except Unresolved as error:
                raise Unresolved(f"{what}: {error}") from None

        def value_of(key: str, value: str) -> str:
            if encrypted := _ENCRYPTED.fullmatch(value.strip()):
                value = decrypt(f"The property {key} of {name}", encrypted[1])
                self.properties.note_secret(value, f"secure::{key}")
            return value

        if node.flag("fileLevelEncryption"):
            text = decrypt(name, text)
        for key, value in property_files.parse(text, name).items():
            self.properties.secure.setdefault(key, partial(value_of, key, value))
            if self.version == 3:
                self.properties.from_files[key] = f"${{secure::{key}}}"
