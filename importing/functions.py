"""Finds a module's functions and methods, and cuts each into its heading and its body."""

import ast
import io
import tokenize
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ..common.python_source import parse_module
from ..tasks.analysis import syntax

_ACCESSORS = {"setter", "deleter"}


@dataclass(frozen=True, eq=False)
class Module:
    """One source file of the project."""

    path: str
    name: str
    text: str

    @cached_property
    def tree(self) -> ast.Module:
        """Raises SyntaxError or ValueError."""
        return parse_module(self.text)

    @cached_property
    def lines(self) -> list[str]:
        """Split as Python counts them, for which a form feed ends no line."""
        return self.text.split("\n")

    def source(self, node: ast.stmt, last_line: int | None = None) -> str:
        """A statement's whole lines, moved to the left margin. Strings keep their values."""
        first = syntax.first_line(node) if isinstance(node, syntax.Definition) else node.lineno
        opening = self.lines[first - 1]
        indent = opening[: len(opening) - len(opening.lstrip())]
        in_strings = _continued_strings(node) if indent else set()
        numbered = enumerate(self.lines[first - 1 : last_line or node.end_lineno], first)
        return "\n".join(
            line if number in in_strings else line.removeprefix(indent) for number, line in numbered
        )


@dataclass(frozen=True, eq=False)
class Function:
    """A function or a method that is defined in no other function."""

    name: str  # in full, and unlike any other's: `package.module.Class.method`
    module: Module
    node: syntax.Function
    classes: tuple[ast.ClassDef, ...]  # that it is in, the outermost first

    @property
    def qualified_name(self) -> str:
        """`Class.method`."""
        return ".".join(node.name for node in (*self.classes, self.node))

    @property
    def first_line(self) -> int:
        """Which is that of its first decorator, if it has any."""
        return syntax.first_line(self.node)

    @cached_property
    def last_line(self) -> int:
        """Comments that close the body are a part of it."""
        last = self.node.end_lineno or self.node.lineno
        for number, line in enumerate(self.module.lines[last:], last + 1):
            text = line.lstrip()
            if text.startswith("#") and len(line) - len(text) > self.node.col_offset:
                last = number
            elif text:
                break
        return last

    @cached_property
    def source(self) -> str:
        """The whole definition, at the left margin."""
        return self.module.source(self.node, self.last_line) + "\n"

    @cached_property
    def heading(self) -> str:
        """The decorators, the signature and the docstring, at the left margin."""
        return self._parts[0]

    @cached_property
    def body(self) -> str:
        """What follows the heading."""
        return self._parts[1]

    @property
    def is_empty(self) -> bool:
        """Whether it only passes, or says that it is not implemented."""
        return all(map(syntax.is_placeholder, self.node.body))

    def stub(self, statement: str) -> str:
        """The definition with this one statement for its body."""
        return f"{self.heading}{self._parts[2]}{statement}\n"

    @cached_property
    def _parts(self) -> tuple[str, str, str]:
        """The heading, the body, and the body's indentation."""
        signature, rest = split_signature(self.source)
        code = next(line for line in rest.split("\n") if line.strip()[:1] not in ("", "#"))
        is_inline = rest.startswith(code)
        indent = "    " if is_inline else code[: len(code) - len(code.lstrip())]
        if ast.get_docstring(self.node) is None:
            return f"{signature}\n", rest, indent
        first = getattr(parse_module(self.source).body[0], "body")[0]  # noqa: B009
        docstring = ast.get_source_segment(self.source, first) or ""
        return f"{signature}\n{indent}{docstring}\n", rest.partition(docstring)[2], indent


def functions_of(module: Module) -> list[Function]:
    """In the order of the file. A repeated name gets `.setter` or the like, or its number."""
    functions = []
    seen: Counter[str] = Counter()
    for function in _functions_in(module.tree, module, ()):
        decorators = syntax.decorators_of(function.node)
        if "overload" not in decorators:
            name = ".".join([module.name, function.qualified_name, *decorators & _ACCESSORS])
            seen[name] += 1
            name += f".{seen[name]}" if seen[name] > 1 else ""
            functions.append(replace(function, name=name))
    return functions


def split_signature(definition: str) -> tuple[str, str]:
    """A definition up to the colon before its body, and the rest."""
    depth, has_begun = 0, False
    for token in tokenize.generate_tokens(io.StringIO(definition).readline):
        has_begun |= token.string in ("def", "class")
        if token.type == tokenize.OP:
            depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
            if token.string == ":" and has_begun and not depth:
                row, column = token.end
                end = sum(len(line) + 1 for line in definition.split("\n")[: row - 1]) + column
                return definition[:end], definition[end:]
    raise ValueError(f"not a definition: {definition[:80]!r}")


def _functions_in(
    owner: ast.Module | ast.ClassDef, module: Module, classes: tuple[ast.ClassDef, ...]
) -> Iterator[Function]:
    for node in syntax.own_statements(owner):
        if isinstance(node, ast.ClassDef):
            yield from _functions_in(node, module, (*classes, node))
        elif isinstance(node, syntax.Function):
            yield Function("", module, node, classes)


def _continued_strings(statement: ast.stmt) -> set[int]:
    """The lines that begin inside a string, other than a docstring."""
    nodes = list(ast.walk(statement))
    docstrings = {getattr(node, "value", None) for node in nodes if syntax.is_constant(node)}
    return {
        line
        for node in nodes
        if isinstance(node, ast.Constant | ast.JoinedStr) and node not in docstrings
        for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)
    }
