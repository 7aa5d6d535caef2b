"""Recognises answers that pass a test without working anything out.

Such an answer returns a constant, or looks up an example that its prompt or its feedback showed.
This goes by the code's shape, so it misses a disguised copy. Parsing every answer of a run would
be too slow, so regular expressions first pick the answers, or the parts, that could be one.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ...rewards.code_blocks import try_parse
from ...rewards.informative.lookups import is_constant_answer
from ...rollout.tree import Node
from ...tasks.analysis.examples.matching import Pattern, Text
from ...tasks.analysis.examples.pairs import IOPair

_MAX_CODE = 20_000  # characters; longer code is not examined
_LITERAL = r"""(?:[-+\d'"(\[{]|True\b|False\b|None\b)"""  # how one begins
_PROSE = re.compile(r'""".*?"""|#[^\n]*', re.DOTALL)
_BRANCH = re.compile(r"\n[ \t]*(?:for|while|if|try|with)\b[^\n]*:")
_GIVES_VALUE = re.compile(rf"(?:return |print\(|= ){_LITERAL}")
_CASE = re.compile(rf"(if [\w(), ]{{1,80}}== ?{_LITERAL}.{{0,400}}):\s+(return {_LITERAL}.*)")
_TABLE = re.compile(rf"\{{\s*+(?={_LITERAL})(?:[^{{}}]++|\{{[^{{}}]*+\}})*+\}}")  # two levels deep
# With its body: the lines that are blank, are indented further, or close its parameters.
_FUNCTION = re.compile(r"^([ \t]*+)def (?P<name>\w+).*(?:\n(?:\1[ \t)].*|[ \t]*$))*", re.MULTILINE)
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
    bare = _PROSE.sub("", code)
    could_be = not _BRANCH.search(bare) and _GIVES_VALUE.search(bare) and bare.count("=") < 8
    return bool(could_be) and is_constant_answer(code)


@lru_cache(maxsize=64)
def _text(text: str, function: str) -> Text:
    return Text(text, [function])


def _looked_up(code: str) -> Iterator[IOPair]:
    """The inputs for which a function has its result written out."""
    if not (_CASE.search(code) or _TABLE.search(code)):
        return
    for function in _FUNCTION.finditer(_PROSE.sub("", code)):
        cases = [f"{test}: {result}" for test, result in _CASE.findall(function[0])]
        for piece in [*cases, *_TABLE.findall(function[0])]:
            yield from _examples_in(piece, function["name"])


@lru_cache(maxsize=256)
def _examples_in(piece: str, function: str) -> list[IOPair]:
    tree = try_parse(piece)
    examples = []
    for inputs, result in _cases(tree.body[0]) if tree else ():
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # not a literal
            *arguments, expected = (repr(ast.literal_eval(part)) for part in (*inputs, result))
            if not _BASE_VALUES.issuperset([*arguments, expected]):
                examples.append(IOPair(function, tuple(arguments), expected))
    return examples


def _cases(statement: ast.stmt) -> Iterator[tuple[list[ast.expr], ast.expr]]:
    """An `if a == X and b == Y: return Z`, or each `X: Z` of a dict, as inputs and result."""
    match statement:
        case ast.If(test=test, body=[ast.Return(value=ast.expr() as result)]):
            if inputs := _compared_with(test):
                yield inputs, result
        case ast.Expr(value=ast.Dict(keys=keys, values=values)):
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
