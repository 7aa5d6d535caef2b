"""A block of a reply as a candidate for its solution: what it defines, and whether it is whole."""

import ast
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..common.errors import InputError
from ..tasks.analysis.syntax import (
    Definition,
    Function,
    all_bound_names,
    is_placeholder,
    parse,
    read_names,
    try_parse,
)
from .code_blocks import Block
from .code_names import mutated_names, undefined_names

_TOP_LEVEL = re.compile(r"^[^\s)\]}]", re.MULTILINE)
_TOP_DEFINITION = re.compile(r"^(?:def|class) ", re.MULTILINE)
_METHOD = re.compile(r"\s*def (\w+)\((?:self|cls)\b")
_RETURN = re.compile(r"^[ \t]*return\b", re.MULTILINE)
_MAX_CUTS = 4
_NO_BODY = ("", "\n                ...", ": ...")  # what may make Python of a lone signature


@dataclass(frozen=True, eq=False)
class Candidate:
    """A block that may be the solution."""

    text: str
    tree: ast.Module | None  # None if the text is not valid Python
    closed: bool  # a fence ends it

    @classmethod
    def of(cls, block: Block) -> "Candidate":
        """Without a closing fence, it may end in prose or half a statement; try without that."""
        whole = text = block.text.strip("\n").rstrip()
        for _ in range(1 if block.closed else _MAX_CUTS):
            try:
                return cls(text, parse(text), block.closed)
            except InputError as error:
                bad_line = getattr(error.__context__, "lineno", None) or 1
            lines = text.split("\n")[:bad_line]
            starts = [index for index, line in enumerate(lines) if _TOP_LEVEL.match(line)]
            text = "\n".join(lines[: starts[-1]]).rstrip() if starts else ""
            if not _TOP_DEFINITION.search(text):
                break
        return cls(whole, None, block.closed)

    @property
    def is_whole(self) -> bool:
        """False where the length limit broke it off."""
        return self.closed or self.tree is not None

    @property
    def statements(self) -> list[ast.stmt]:
        """Those at its top level."""
        return self.tree.body if self.tree else []

    @cached_property
    def binds(self) -> set[str]:
        """The names that running it would define."""
        return all_bound_names(self.statements)

    @cached_property
    def lacks(self) -> set[str]:
        """The names that it uses and does not define."""
        return undefined_names(self.tree) if self.tree else set()

    @cached_property
    def changes(self) -> set[str]:
        """The objects of other blocks that running it may change, as `items.sort()` does."""
        steps = (item for item in self.statements if not isinstance(item, Definition))
        return self.lacks & {name for step in steps for name in mutated_names(step)}

    @cached_property
    def words(self) -> dict[str, set[str]]:
        """The names and attributes that each function or class uses, and under "" the rest."""
        words: dict[str, set[str]] = {"": set()}
        for statement in self.statements:
            owner = statement.name if isinstance(statement, Definition) else ""
            attributes = {n.attr for n in ast.walk(statement) if isinstance(n, ast.Attribute)}
            words.setdefault(owner, set()).update(read_names(statement), attributes)
        return words

    def continued_by(self, rest: "Candidate") -> "Candidate | None":
        """Both as one, if `rest` is indented and ends its function or adds methods to its class."""
        last = self.statements[-1] if self.statements else None
        if not rest.text[:1].isspace() or not isinstance(last, Definition):
            return None
        if isinstance(last, ast.ClassDef):
            method = _METHOD.match(rest.text)
            is_continued = method is not None and not self.defines([method[1]])
        else:
            returns = any(isinstance(node, ast.Return) for node in ast.walk(last))
            is_continued = not returns and bool(_RETURN.search(rest.text))
        text = f"{self.text}\n{rest.text}"
        tree = try_parse(text) if is_continued else None
        return Candidate(text, tree, rest.closed) if tree else None

    def defines(self, names: Sequence[str]) -> bool:
        """Whether it defines one of the names. It need not be valid Python."""
        name = f"(?:{'|'.join(map(re.escape, names))})"
        pattern = rf"^[ \t]*(?:(?:async )?def|class) +{name}\b|^{name} *= *lambda\b"
        return bool(names) and bool(re.search(pattern, self.text, re.MULTILINE))

    def is_outline(self, names: Sequence[str]) -> bool:
        """Whether it has only the signatures of these names, or of all it defines without any."""
        completed = (try_parse(textwrap.dedent(self.text) + end) for end in _NO_BODY)
        tree = self.tree or next(filter(None, completed), None)
        if tree is None:
            return False
        definitions = [
            node
            for node in ast.walk(tree)
            if isinstance(node, Definition) and (node.name in names or not names)
        ]
        return bool(definitions) and not any(map(_does_something, definitions))

    def is_quoted_from(self, original: "Candidate") -> bool:
        """Whether it repeats some lines of the other, and cannot stand without the rest."""
        lines, all_lines = self._lines, original._lines
        quote, whole = ("\n".join(["", *map(str.strip, part), ""]) for part in (lines, all_lines))
        if original.tree is None or len(lines) >= len(all_lines) or quote not in whole:
            return False
        if self.tree is None or self.lacks & original.binds or _METHOD.match(self.text):
            return True
        first = whole.count("\n", 0, whole.index(quote))
        following = all_lines[first + len(lines) :]
        ends_in_function = bool(self.tree.body) and isinstance(self.tree.body[-1], Definition)
        return ends_in_function and bool(following) and following[0][0].isspace()

    @cached_property
    def _lines(self) -> list[str]:
        """Without comments and empty lines, in which a quote may differ."""
        lines = (line.partition("#")[0].rstrip() for line in self.text.split("\n"))
        return [line for line in lines if line]


def _does_something(statement: ast.stmt) -> bool:
    """False for a placeholder, and for a function in which `...` stands for what is left out."""
    if not isinstance(statement, Definition):
        return not is_placeholder(statement)
    if isinstance(statement, Function) and any(map(_is_ellipsis, statement.body)):
        return False
    return any(map(_does_something, statement.body))


def _is_ellipsis(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and getattr(statement.value, "value", None) is ...
