"""Compiles a script together with what surrounds it: the host's functions and the modules on its path."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hinny.dataweave import formats, library
from hinny.dataweave.compiler.code import Variable
from hinny.dataweave.compiler.expressions import Compiler
from hinny.dataweave.errors import CompileError, Error
from hinny.dataweave.runtime.coercion import to_string
from hinny.dataweave.runtime.overloads import Builtin
from hinny.dataweave.runtime.plain import plain
from hinny.dataweave.runtime.values import Function
from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax import parse


class HostFunction(Function):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.arities = frozenset(count for count in range(17) if self._takes(count))

    def _takes(self, count: int) -> bool:
        try:
            inspect.signature(self._function).bind(*range(count))
        except TypeError:
            return False
        except ValueError:  # written in C, with no signature to ask
            return True
        return True

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*map(plain, arguments))


class _HostFunctions(Mapping[str, Any]):
    """Wraps a function only once a script asks for it, since a host may offer many to every script."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._functions = functions

    def __getitem__(self, name: str) -> HostFunction:
        return HostFunction(self._functions[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)


@contextmanager
def within_limits(source: str, name: str) -> Iterator[None]:
    """Python's compiler has limits of its own on the nesting of blocks."""
    try:
        yield
    except (RecursionError, SyntaxError, MemoryError):
        raise CompileError("The script is nested too deeply to compile.", source, 0, name) from None


class Linker:
    def __init__(
        self, functions: Mapping[str, Callable[..., Any]], path: Sequence[Path], version: int = 2
    ) -> None:
        self.functions: Mapping[str, Any] = _HostFunctions(functions)
        #: Whether a result could hold an object that lives on in a module.
        self.shares_values = False
        self.version = version
        self.core: Mapping[str, Any] = (
            {**(library.module(library.VERSION_1) or {}), "read": READ} if version == 1 else _CORE
        )
        self._path = path
        self._modules: dict[str, Mapping[str, Any] | None] = {}

    def module(self, name: str) -> Mapping[str, Any] | None:
        if (built_in := self.core if name == "dw::Core" else library.module(name)) is not None:
            return built_in
        prefix = name.removeprefix("dw::") + "::"
        if own := [each for each in self.functions if each.startswith(prefix)]:
            return {each.removeprefix(prefix): self.functions[each] for each in own}
        if name in self._modules and self._modules[name] is None:
            raise Error(f"The module {name} imports itself, directly or through others.")
        if name not in self._modules:
            # A module's name is made of plain words, so it cannot lead out of the folder.
            files = (folder / (name.replace("::", "/") + ".dwl") for folder in self._path)
            if (file := next(filter(_is_file, files), None)) is None:
                return None
            self._modules[name] = None
            self._modules[name] = self._load(file)
        return self._modules[name]

    def _load(self, file: Path) -> Mapping[str, Any]:
        try:
            source = file.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise Error(f"{file} cannot be read: {error}.") from None
        block = parse(source, str(file), module=True)
        compiler = Compiler(source, str(file), self, ())
        compiler.declare(block)
        members = {each.name: compiler.scope[each.name] for each in block.declarations}
        variables = {name: each for name, each in members.items() if isinstance(each, Variable)}
        for variable in variables.values():
            variable.uses = 2
        values = compiler.code.finish([], f"[{', '.join(each.code for each in variables.values())}]")()
        for (name, variable), value in zip(variables.items(), values, strict=True):
            members[name] = value
            if variable.takes_callback:
                value.takes_callback = True
            self.shares_values |= isinstance(value, dict | list)
        if block.body:
            members["main"] = HostFunction(self._mapping(source, str(file), block))
        return members

    def _mapping(self, source: str, name: str, block: n.Block) -> Callable[[Any], Any]:
        """A file with a body is called as `name::main({payload: ...})`."""
        (function,), uses = self.compile(source, name, [block], None)
        return lambda inputs: function(
            *(inputs.get(each) if isinstance(inputs, dict) else None for each in uses)
        )

    def compile(
        self, source: str, name: str, blocks: Sequence[n.Block], allowed: Sequence[str] | None
    ) -> tuple[list[Callable[..., Any]], tuple[str, ...]]:
        """A function for each block, and the names of the inputs, which each of them takes in that order."""
        compilers = [Compiler(source, name, self, allowed) for _ in blocks]
        results = [compiler.value(block) for compiler, block in zip(compilers, blocks, strict=True)]
        used = {each: None for compiler in compilers for each in compiler.inputs}
        uses = tuple(each for each in dict.fromkeys(allowed or used) if each in used)
        functions = []
        for compiler, result in zip(compilers, results, strict=True):
            parameters = [compiler.inputs.get(each) or Variable(compiler.code.name(), 0) for each in uses]
            functions.append(compiler.code.finish(parameters, result))
        return functions, uses


def _read(source: str | bytes, mime: str = formats.DATAWEAVE, properties: Any = None) -> Any:
    """As in Mule, text in DataWeave's own format is a script. It gets no input, module or host's function."""
    if formats.mime_type(mime) != formats.DATAWEAVE or properties:
        return formats.read(source, mime, properties)
    text, name = to_string(source), "The application/dw input"
    try:
        with within_limits(text, name):
            (script,), _ = Linker({}, ()).compile(text, name, [parse(text, name)], ())
    except CompileError as error:
        raise Error(
            f"{name} line {error.line}: {error.reason} If it has another format, name that."
        ) from None
    return script()


READ = Builtin("read")
READ.add("String String? Object?", _read)
READ.add("Binary String? Object?", _read)
_CORE = {**library.CORE, "read": READ}


def _is_file(file: Path) -> bool:
    try:
        return file.is_file()
    except OSError:  # the name is too long
        return False
