import ast
import inspect
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murphy.importing.functions import Module, functions_of
from murphy.sandbox.guest.project.splice import MissingDefinition, splice

MODULE = '''import functools
LIMIT = 3
def helper():
    return "the module's"
class Base:
    def size(self):
        return 1
class Box(Base):
    __secret = 5
    @functools.cache
    def size(self, extra: int = 0) -> int:
        """How large."""
        raise NotImplementedError
    def other(self):
        return helper()
'''


def loaded(answer):
    exec(splice(MODULE, 10, answer).source, names := {})
    return names


METHOD = "def size(self, extra=0):\n    return super().size() + self.__secret\n"


@pytest.mark.parametrize(
    "answer",
    [
        METHOD,
        textwrap.indent(METHOD, "    "),
        f"from __future__ import annotations\n@functools.cache\n{METHOD}",
        "class Box:\n    def other(self): return 0\n" + textwrap.indent(METHOD, "    "),
        "def size(self): ...\n" + METHOD,
    ],
)
def test_a_method_takes_its_place_however_it_is_given(answer):
    box = loaded(answer)["Box"]()
    assert (box.size(), box.other(), box.size.__doc__) == (6, "the module's", "How large.")
    assert (box.size.cache_info().misses, hasattr(box.size.__wrapped__, "cache_info")) == (1, False)
    assert str(inspect.signature(box.size)) == "(extra: int = 0) -> int"


def test_an_answers_helpers_do_not_replace_the_modules():
    answer = "import math\nLIMIT = 4\ndef helper(): return math.pi\n"
    names = loaded(answer + "def size(self): return int(helper()) + LIMIT")
    assert (names["Box"]().size(), names["Box"]().other(), names["LIMIT"]) == (7, "the module's", 3)


def test_an_outline_copied_from_the_prompt_is_ignored():
    answer = "def helper():\n    ...\nLIMIT = ...\ndef size(self): return helper(), LIMIT"
    assert loaded(answer)["Box"]().size() == ("the module's", 3)


def test_an_answer_without_the_function_or_with_bad_syntax_is_refused():
    with pytest.raises(MissingDefinition, match="def size"):
        loaded("size = len")
    with pytest.raises(SyntaxError) as raised:
        loaded("    def size(self):\n        return (")
    assert raised.value.lineno == 2


BODIES = [
    " return 1",
    "\n~return '''a\n  b\n'''",
    "\n~'''Text\n~more.'''\n~# why\n~return f'''{x}\n '''\n~# end",
    "\n~def inner():\n~~return x\n\n~return (inner,\n0)",
    ' "Text."; return "é"',
]
HEADINGS = ["def f(x):", "@d(\n1)\n^async def f(x: 'a:b' = {1: 2},\n y=lambda: 0) -> int:"]
PLACES = [[], ["class A:"], ["if True:", "class A:", "class B:"]]


@given(*map(st.sampled_from, (PLACES, HEADINGS, BODIES, ["  ", "    ", "\t"])))
def test_cutting_a_function_out_and_splicing_it_back_keeps_its_meaning(place, heading, body, step):
    margin = step * len(place)
    definition = (heading + body).replace("\n~", "\n^~").replace("~", step).replace("^", margin)
    opening = "".join(f"{step * depth}{line}\n" for depth, line in enumerate(place))
    text = f"{opening}{margin}{definition}\n{margin}z = 1\n"
    (function,) = functions_of(Module("m.py", "m", text))
    lines = text.split("\n")
    lines[function.first_line - 1 : function.last_line] = [
        textwrap.indent(function.stub("pass"), margin)
    ]
    source = splice("\n".join(lines), function.first_line, function.source).source
    assert "return" not in "".join(lines)
    assert meaning(source) == meaning(text)


def meaning(text):
    """A docstring may be indented in another way, and be repeated."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if getattr(node, "name", "") == "f":
            code = [item for item in node.body if not isinstance(item, ast.Expr)]
            node.body = [ast.Constant(ast.get_docstring(node)), *code]
    return ast.dump(tree)
