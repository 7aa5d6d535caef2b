"""What all kinds of piece share: their optional hooks, how one is named, and their errors.

A piece makes one of a training step's decisions. docs/pieces.md has the protocols.
"""

import ast
import contextlib
import inspect
import json
import re
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_origin

from .errors import InputError, parsing
from .options import declared_options, is_same, read_argument
from .python_source import parse_expression
from .user_code import arguments_of, load_named, name_of

_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_CALL = re.compile(r"(.*?\.py:\w+|[\w.]+:\w+|\w+)\s*(\(.*\))", re.DOTALL)


class Piece:
    """The hooks that any piece may have. Each rank has its own copy of a piece.

    Example:
        ```python
        class Counting(ShuffledOrder):
            solved = 0

            def observe(self, trees):
                self.solved += sum(node.solved for tree in trees for node in tree.nodes)

            def metrics(self):
                return {"solved": self.solved}

            def state_dict(self):
                return {"solved": self.solved}
        ```
    """

    def observe(self, trees: Sequence[Any]) -> None:
        """Learn from a finished step. Every rank is given all the trees that the step grew."""

    def metrics(self) -> Mapping[str, float]:
        """Numbers to log with this step, as `OPTION/name`. Ranks' values are averaged."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold: numbers, text, tensors, and lists, sets or dicts of them.

        The default `load_state_dict` takes the keys as attribute names.
        """
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        vars(self).update(state)


class PieceError(InputError):
    """A piece raised an exception, or returned something that makes no sense."""

    @classmethod
    def of(cls, option: str, piece: object, problem: str) -> "PieceError":
        """The error that names the piece, as in `the loss Capped returned ...`."""
        return cls(f"the {option} {name_of(piece)} {problem}")


@contextlib.contextmanager
def blaming(option: str, piece: object) -> Iterator[None]:
    """Turn an exception in a piece's code into an error that names the piece and the line."""
    try:
        yield
    except PieceError:
        raise
    except Exception as error:
        place = _place_of(error, piece)
        problem = f"failed with {type(error).__name__}: {error} ({place})"
        raise PieceError.of(option, piece, problem) from error


def _place_of(error: Exception, piece: object) -> str:
    """The last line of the piece's own code that the exception passed, else the last of all."""
    frames = traceback.extract_tb(error.__traceback__)
    members = vars(piece if isinstance(piece, type) else type(piece)).values()
    files = {member.__code__.co_filename for member in members if inspect.isfunction(member)}
    frame = next((frame for frame in reversed(frames) if frame.filename in files), frames[-1])
    return f"{frame.filename}, line {frame.lineno}"


@dataclass(frozen=True)
class PieceSpec:
    """A piece as a user gave it: a built-in's name, `file.py:name`, a class or an object."""

    target: Any
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, value: Any, option: str) -> "PieceSpec":
        """Also reads `name(key=value)`, and a mapping of `name` and the arguments."""
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with parsing(option, "not valid JSON", ValueError, RecursionError):
                value = json.loads(value)
        if isinstance(value, Mapping):
            if "name" not in value:
                raise InputError(f"{option}: a mapping needs `name`, beside the piece's arguments")
            arguments = {key: _with_exponent(value[key]) for key in value if key != "name"}
            return cls(value["name"], arguments)
        if not isinstance(value, str):
            return cls(value)
        call = _CALL.fullmatch(value.strip())
        return cls(call[1], _keywords(call[2], option)) if call else cls(value.strip())

    @property
    def is_named(self) -> bool:
        """Whether it is given as text, so that another process could load it too."""
        return isinstance(self.target, str)

    @property
    def is_built_in(self) -> bool:
        """Whether it is a plain name, and so runs no code of the user's."""
        return self.is_named and ":" not in self.target

    @property
    def runs_anew(self) -> bool:
        """Whether it names a file, which is run for each trainer. A module is imported once."""
        return self.is_named and self.target.rpartition(":")[0].endswith(".py")

    def beside(self, folder: Path) -> "PieceSpec":
        """The same with its file's full path, if that file is in `folder`."""
        if self.runs_anew and (folder / self.target.rpartition(":")[0]).is_file():
            return PieceSpec(str((folder / self.target).absolute()), self.arguments)
        return self

    def __str__(self) -> str:
        if self.is_named:
            return _as_call(self.target, self.arguments)
        return f"<{describe(self.target)}, given in code>"


@dataclass(frozen=True)
class PieceKind:
    """One kind of decision: its option, its protocol, and the built-in pieces by name."""

    option: str
    protocol: type
    members: tuple[str, ...]  # what an object must have, if it does not subclass the protocol
    built_in: Mapping[str, type]

    def build(
        self,
        spec: PieceSpec,
        options: Mapping[str, Any] | None = None,
        changed: frozenset[str] = frozenset(),
    ) -> Any:
        """The piece that `spec` names.

        A class also gets those `options` that its constructor names: each that the user has
        set, as `changed` says, and any other for which it has no default.
        """
        found, named = self.load(spec).target, {*spec.arguments}
        if isinstance(found, type):
            arguments = self._arguments(found, spec.arguments, options or {}, changed)
            named |= changed & arguments.keys()
            with blaming(self.option, found):
                found = found(**arguments)
        elif spec.arguments:
            raise InputError(
                f"{self.option}: {name_of(found)} is no class, so it takes no arguments"
            )
        if lacking := [name for name in self.members if not hasattr(found, name)]:
            problem = f"has no `{lacking[0]}`; subclass murphy.train.{self.protocol.__name__}"
            raise PieceError.of(self.option, found, problem)
        _check_declared(found, named)
        return found

    def load(self, spec: PieceSpec) -> PieceSpec:
        """The same spec with the class or object in place of its name."""
        if not spec.is_named:
            return spec
        if not spec.is_built_in:
            return PieceSpec(load_named(spec.target, self.option), spec.arguments)
        if spec.target.lower() not in self.built_in:
            raise InputError(
                f"{self.option} must be one of {', '.join(self.built_in)}, or file.py:name, "
                f"not {spec.target!r}"
            )
        return PieceSpec(self.built_in[spec.target.lower()], spec.arguments)

    def _arguments(
        self,
        kind: type,
        given: Mapping[str, Any],
        options: Mapping[str, Any],
        changed: frozenset[str],
    ) -> dict[str, Any]:
        arguments = typed_arguments(kind, given)
        for name, parameter in inspect.signature(kind).parameters.items():
            if name in given and name in changed and not is_same(arguments[name], options[name]):
                raise InputError(
                    f"{name} is {options[name]}, but the {self.option} is given "
                    f"{name}={given[name]!r}; keep one"
                )
            if name in changed or (name in options and parameter.default is parameter.empty):
                arguments.setdefault(name, options[name])
        try:
            inspect.signature(kind).bind(**arguments)
        except TypeError as error:
            takes = ", ".join(inspect.signature(kind).parameters) or "no arguments"
            raise PieceError.of(self.option, kind, f"takes {takes}: {error}") from None
        return arguments


def typed_arguments(target: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for a class or a function, each in the type that it has there.

    So `strict=no` is False where `strict` is a declared option, is annotated as `bool`, or has a
    default of that type.
    """
    declared = declared_options(target) if isinstance(target, type) else {}
    parameters = inspect.signature(target).parameters if given else {}
    arguments = dict(given)
    for name, value in given.items():
        if name in declared:
            arguments[name] = declared[name].read(value)
        elif isinstance(value, str) and name in parameters:
            kind = _plain_type(parameters[name])
            arguments[name] = read_argument(name, kind, value) if kind else value
    return arguments


def _plain_type(parameter: inspect.Parameter) -> Any:
    """The parameter's type if it is a switch, a number or a choice of words; else None."""
    kind = parameter.annotation
    if kind is parameter.empty:
        return bool if isinstance(parameter.default, bool) else None
    if get_origin(kind) is Literal:
        return kind
    for plain in (bool, int, float):
        as_text = (plain.__name__, f"{plain.__name__} | None")  # under postponed annotations
        if kind in (plain, plain | None, *as_text):
            return plain
    return None


def describe(piece: Any) -> str:
    """A piece's class with the arguments that can be written out, the same in every process."""
    arguments = {} if isinstance(piece, type) else arguments_of(piece)
    plain = {name: value for name, value in sorted(arguments.items()) if _is_plain(value)}
    return _as_call(name_of(piece), plain)


def _check_declared(piece: Any, named: Collection[str]) -> None:
    """Validate the arguments that a piece's class declares, however the piece was made."""
    held = getattr(piece, "__dict__", {})
    options = [item for item in declared_options(type(piece)).values() if item.name in held]
    for item in options:
        value = item.read(held[item.name])
        if not is_same(value, held[item.name]):  # such as "no" for False
            held[item.name] = value
    for item in options:
        item.check_meaningful(piece, named)


def _with_exponent(value: Any) -> Any:
    """YAML reads a number such as 1e-3 as text."""
    return float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value


def _is_plain(value: Any) -> bool:
    try:
        return len(json.dumps(value)) < 1000
    except (TypeError, ValueError):
        return False


def _as_call(name: str, arguments: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"{name}({listed})" if listed else name


def _keywords(text: str, option: str) -> dict[str, Any]:
    """Reads `(a=1, b=mers)`. A bare word is text, but for true, false and null."""
    words = {"true": True, "false": False, "null": None}

    def value_of(node: ast.expr) -> Any:
        return words.get(node.id, node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)

    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        call = parse_expression(f"piece{text}")
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            names = [str(keyword.arg) for keyword in call.keywords if keyword.arg]
            if len(set(names)) == len(call.keywords):
                return {str(item.arg): value_of(item.value) for item in call.keywords}
    raise InputError(f"{option}: expected arguments such as (limit=2, mode='best'), not {text}")
