"""From text to a tree. Both versions of the language give the same kind of tree."""

import re

from hinny.dataweave.syntax.nodes import Block
from hinny.dataweave.syntax.parser import Parser
from hinny.dataweave.syntax.version1 import Parser1

_VERSION_1 = re.compile(r"%(?:dw\s*1|output|input|var|function|type|namespace)\b")


def parse(source: str, name: str = "", *, module: bool = False, version: int = 2) -> Block:
    """`version` is that of a script whose header does not tell."""
    parser = Parser(source, name)
    if not module and (parser.sees(_VERSION_1) or (version == 1 and not parser.sees("%dw"))):
        parser = Parser1(source, name)
    return parser.whole(parser.module() if module else parser.block())
