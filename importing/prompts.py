"""Writes the prompt for one function: its heading, and an outline of what its body uses.

The outline has imports, constants, signatures and the start of docstrings. The only bodies in it
are those of the constructors of the function's own class, which say what an instance holds.
"""

import ast
import copy
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..tasks.analysis import syntax
from .functions import Function, Module, split_signature

MAX_CONTEXT = 6000  # characters of outline; what lies furthest from the function goes first
_MAX_VALUE = 600  # characters of a constant or a class attribute
_MAX_CONSTRUCTOR = 1500
_MAX_SUMMARY = 300
_MAX_HOPS = 5  # through modules that only pass a name on
_MAX_NAMESAKES = 2  # a method that more classes have says too little about which one is meant
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_COMMON_METHODS = {name for kind in (str, list, dict, set, re.Match) for name in dir(kind)}
_Binding = syntax.Definition | syntax.Import | ast.Assign | ast.AnnAssign
_Found = tuple[Module, ast.stmt]


class PromptWriter:
    """Knows where each name of a project is defined."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self._modules = {module.name: module for module in modules}
        self._bindings: dict[tuple[str, str], list[ast.stmt]] = defaultdict(list)
        self._classes_with: dict[str, list[_Found]] = defaultdict(list)  # by a method's name
        for module in self._modules.values():
            for node in _bindings_in(module.tree):
                for name in syntax.bound_names(node):
                    self._bindings[module.name, name].append(node)
                if isinstance(node, ast.ClassDef):
                    for name in {getattr(item, "name", "") for item in node.body}:
                        self._classes_with[name].append((module, node))

    def prompt(self, function: Function) -> str:
        """What the model is asked."""
        kind = "method" if function.classes else "function"
        parts = [f"Write the {kind} `{function.qualified_name}` of `{function.module.path}`."]
        if context := self._context(function):
            parts += ["It can use this, where `...` stands for code left out:", _fenced(context)]
        parts += [f"The {kind} begins:", _fenced(function.heading)]
        if function.node.name in _CONSTRUCTORS and (stored := _stored_attributes(function.node)):
            parts.append(f"It sets {', '.join(f'`{name}`' for name in stored)}.")
        parts.append(
            f"Give the whole definition of `{function.node.name}`, with any imports and helpers "
            "that you add. The rest of the project stays as it is."
        )
        return "\n\n".join(parts)

    def _context(self, function: Function) -> str:
        """The outlines that fit, by file, with the function's own file last."""
        used = {node.attr for node in ast.walk(function.node) if isinstance(node, ast.Attribute)}
        used |= syntax.read_names(function.node)
        family = self._family(function)
        outlines: dict[Module, dict[int, str]] = defaultdict(dict)
        room = MAX_CONTEXT
        for module, node in dict.fromkeys([*family, *self._needs(function, used)]):
            outline = _Outline(module, function, used, is_family=(module, node) in family).of(node)
            if outline and len(outline) <= room:
                outlines[module][node.lineno] = outline
                room -= len(outline)
        ordered = sorted(outlines, key=lambda module: (module is function.module, module.path))
        return "\n\n".join(_file_outline(module, outlines[module]) for module in ordered)

    def _family(self, function: Function) -> list[_Found]:
        """The class of a method, and those of the project that it derives from."""
        family: list[_Found] = [(function.module, node) for node in function.classes[:1]]
        for module, node in family:
            bases = (getattr(base, "value", base) for base in getattr(node, "bases", ()))
            whole = (*getattr(node, "bases", ()), *bases)  # `Base[T]` derives from `Base`
            found = (item for base in whole for item in self._meanings(module, base))
            family += [
                item for item in found if isinstance(item[1], ast.ClassDef) and item not in family
            ]
        return family

    def _needs(self, function: Function, used: set[str]) -> Iterator[_Found]:
        """The statements that give the function's names their meaning, the nearest first."""
        module = function.module
        outer = syntax.read_names(function.node)
        for name in sorted(outer):
            yield from ((module, node) for node in self._bindings.get((module.name, name), ()))
        for node in ast.walk(function.node):
            if isinstance(node, ast.Name | ast.Attribute) and syntax.root_name(node) in outer:
                yield from self._meanings(module, node)
        for name in sorted(used - outer - _COMMON_METHODS):
            if len(classes := self._classes_with.get(name, ())) <= _MAX_NAMESAKES:
                yield from classes

    def _meanings(self, module: Module, expression: ast.expr) -> list[_Found]:
        """Where the project defines a name, or a name in one of its modules, such as `utils.f`."""
        if not re.fullmatch(r"[\w.]+", text := ast.unparse(expression)):
            return []
        return self._lookup(f"{module.name}.{text}", _MAX_HOPS, start=module.name)

    def _lookup(self, dotted: str, hops: int, start: str = "") -> list[_Found]:
        """Follow a full name through imports. `start` is the module that it begins with."""
        parts = dotted.split(".")
        prefixes = (".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1))
        start = start or next((name for name in prefixes if name in self._modules), "")
        if not start or not hops:
            return []
        module = self._modules[start]
        name, dot, rest = dotted.removeprefix(f"{start}.").partition(".")
        found: list[_Found] = []
        for node in self._bindings.get((start, name)) or self._bindings.get((start, "*"), ()):
            if isinstance(node, syntax.Import):
                found += self._lookup(_origin(module, node, name) + dot + rest, hops - 1)
            else:
                found.append((module, node))
        return found


class _Outline:
    """Shows one module's statements without their bodies, for the prompt of `function`."""

    def __init__(self, module: Module, function: Function, used: set[str], is_family: bool) -> None:
        self._module, self._function, self._used = module, function, used
        self._is_family = is_family

    def of(self, node: ast.stmt) -> str:
        """Empty for the function itself, which the prompt shows apart."""
        if node is self._function.node:
            return ""
        if isinstance(node, syntax.Import):
            names = [item for item in node.names if syntax.bound_names(item) & self._used]
            narrowed = copy.copy(node)
            narrowed.names = names
            return ast.unparse(narrowed) if names else ""
        if isinstance(node, ast.ClassDef):
            members = filter(self._is_shown, _bindings_in(node))
            return self._definition(node, [self.of(item) for item in members])
        if isinstance(node, syntax.Function):
            return self._constructor(node) or self._definition(node, [])
        if len(text := self._module.source(node)) <= _MAX_VALUE:
            return text
        target, _, value = " ".join(text.split()).partition(" = ")
        return f"{target[:100]} = ...  # {value[:200]} ..."

    def _is_shown(self, member: ast.AST) -> bool:
        is_field = isinstance(member, ast.AnnAssign)
        is_wanted = syntax.bound_names(member) & (self._used | _CONSTRUCTORS)
        return is_field or bool(is_wanted) or member in self._function.classes

    def _constructor(self, node: syntax.Function) -> str:
        """Its whole code, for the other methods of its class. Else empty."""
        is_wanted = self._is_family and self._function.node.name not in _CONSTRUCTORS
        if not is_wanted or node.name not in _CONSTRUCTORS:
            return ""
        constructor = Function("", self._module, node, ())
        signature, _ = split_signature(constructor.source)
        text = signature + constructor.body.rstrip()
        return text if len(text) <= _MAX_CONSTRUCTOR and not constructor.is_empty else ""

    def _definition(self, node: syntax.Definition, members: list[str]) -> str:
        signature, _ = split_signature(self._module.source(node, node.body[0].lineno))
        paragraph = (ast.get_docstring(node) or "").partition("\n\n")[0]
        summary = textwrap.shorten(paragraph.replace('"""', "'''"), _MAX_SUMMARY, placeholder=" ")
        lines = [f'"""{summary} """'.replace('. """', '."""')] if summary else []
        if node.name in _CONSTRUCTORS and (stored := _stored_attributes(node)):
            lines.append(f"# sets {', '.join(stored)}")
        lines += [*filter(None, members)] or ["..."]
        return signature + "\n" + textwrap.indent("\n".join(lines), "    ")


def _bindings_in(owner: ast.Module | ast.ClassDef) -> Iterator[ast.stmt]:
    """Its definitions, imports and assignments, without overloads."""
    for node in syntax.own_statements(owner):
        is_overload = isinstance(node, syntax.Function) and "overload" in syntax.decorators_of(node)
        if isinstance(node, _Binding) and not is_overload:
            yield node


def _origin(module: Module, statement: syntax.Import, name: str) -> str:
    """The full name of what an import statement binds to `name`."""
    alias = next((item for item in statement.names if name in syntax.bound_names(item)), None)
    if isinstance(statement, ast.Import):
        return alias.name if alias and alias.asname else name
    parts = module.name.split(".") + ["__init__"] * module.path.endswith("__init__.py")
    package = parts[: -statement.level] if statement.level else []
    return ".".join(filter(None, [*package, statement.module, alias.name if alias else name]))


def _stored_attributes(function: syntax.Definition) -> list[str]:
    """The attributes of `self` that it assigns, in alphabetical order."""
    stores = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    names = {ast.unparse(node) for node in stores if isinstance(node.ctx, ast.Store)}
    return sorted(name for name in names if re.fullmatch(r"self\.\w+", name))


def _file_outline(module: Module, outlines: dict[int, str]) -> str:
    """Under the file's name, in its order, with blank lines around what has several lines."""
    texts = [outlines[line] for line in sorted(outlines)]
    spaced = "\n".join(f"\n{text}\n" if "\n" in text else text for text in texts)
    return f"# {module.path}\n" + spaced.replace("\n\n\n", "\n\n").strip("\n")


def _fenced(code: str) -> str:
    """A docstring may hold a fence of its own."""
    fence = "`" * max([2, *map(len, re.findall("`+", code))]) + "`"
    return f"{fence}python\n{code.rstrip()}\n{fence}"
