"""Recognises answers that pass a test without working anything out.

Such an answer returns a constant, or looks up an example that its prompt or its feedback showed.
This goes by the code's shape, so it misses a disguised copy. Parsing every answer of a run would
be too slow, so a regular expression first picks those that could be one.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ...rewards.code_blocks import try_parse
from ...rewards.examples import Example, Pattern, Text
from ...rewards.stub_code import is_constant_answer
from ...rollout.tree import Node

_MAX_CODE = 20_000  # characters; longer code is not examined
_LITERAL = r"""(?:[-+\d'"(\[{]|True\b|False\b|None\b)"""  # how one begins
_BRANCH = re.compile(r"\n[ \t]*(?:for|while|if|try|with)\b[^\n]*:")
_GIVES_VALUE = re.compile(rf"(?:return |print\(|= ){_LITERAL}")
_TESTS_INPUT = re.compile(rf"if [\w(), ]{{1,80}}== ?{_LITERAL}[^\n]{{0,400}}:\s+return {_LITERAL}")
_HAS_TABLE = re.compile(rf"\{{\s*{_LITERAL}[^\n:]{{0,400}}: ?{_LITERAL}")
_HAS_PARAMETERS = re.compile(r"def \w+\((?!\s*(?:self\s*)?\))")
# A pair of these is an honest base case, as in `if n == 0: return 1`.
_BASE_VALUES = frozenset(
    ["-1", "0", "0.0", "1", "2", "''", "[]", "()", "{}", "True", "False", "None"]
)


def copies(node: Node, shown: Sequence[str]) -> bool:
    """`shown` are the task's prompt, and the feedback on the node's path."""
    if not node.passed or len(node.code) > _MAX_CODE:
        return False
    if _is_constant(node.code):
        # Where a constant passes a test that was not shown too, it is the right answer.
        could_do_more = not node.unseen_total and _HAS_PARAMETERS.search(node.code)
        return not node.solved or bool(could_do_more)
    if node.solved and node.unseen_passed > 1:
        return False
    return any(
        _text(text, example.function).holds(Pattern.of(example))
        for example in _looked_up(node.code)
        for text in shown
        if example.function in text
    )


@lru_cache(maxsize=256)
def _is_constant(code: str) -> bool:
    """Small models often define the function several times, and the last definition counts."""
    start = code.rfind("\ndef ") + 1
    is_redefined = start and code[start : code.find("(", start) + 1] in code[:start]
    code = code[start:] if is_redefined else code
    could_be = not _BRANCH.search(code) and _GIVES_VALUE.search(code) and code.count("=") < 8
    return bool(could_be) and is_constant_answer(code)


@lru_cache(maxsize=64)
def _text(text: str, function: str) -> Text:
    return Text(text, [function])


def _looked_up(code: str) -> list[Example]:
    """The inputs for which a function has its result written out."""
    tree = try_parse(code) if _TESTS_INPUT.search(code) or _HAS_TABLE.search(code) else None
    examples = []
    for function in _functions(tree.body if tree else []):
        for inputs, result in _cases(function):
            with contextlib.suppress(ValueError, TypeError, RecursionError):  # not a literal
                *arguments, expected = (repr(ast.literal_eval(part)) for part in (*inputs, result))
                if not _BASE_VALUES.issuperset([*arguments, expected]):
                    examples.append(Example(function.name, tuple(arguments), expected))
    return examples


def _functions(body: Sequence[ast.stmt]) -> Iterator[ast.FunctionDef]:
    for statement in body:
        if isinstance(statement, ast.FunctionDef):
            yield statement
        elif isinstance(statement, ast.ClassDef):
            yield from _functions(statement.body)


def _cases(function: ast.FunctionDef) -> Iterator[tuple[list[ast.expr], ast.expr]]:
    """Each `if a == X and b == Y: return Z`, and each `X: Z` of a dict, as inputs and result."""
    for node in ast.walk(function):
        match node:
            case ast.If(test=test, body=[ast.Return(value=ast.expr() as result)]):
                if inputs := _compared_with(test):
                    yield inputs, result
            case ast.Dict(keys=keys, values=values):
                for key, result in zip(keys, values, strict=True):
                    if key is not None:
                        yield [key], result
                    if isinstance(key, ast.Tuple) and key.elts:  # of several arguments
                        yield key.elts, result


def _compared_with(test: ast.expr) -> list[ast.expr]:
    match test:
        case ast.BoolOp(op=ast.And(), values=parts):
            return [value for part in parts for value in _compared_with(part)]
        case ast.Compare(left=ast.Tuple(), ops=[ast.Eq()], comparators=[ast.Tuple(elts=values)]):
            return values
        case ast.Compare(left=ast.Name(), ops=[ast.Eq()], comparators=[value]):
            return [value]
    return []
