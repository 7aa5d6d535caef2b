import pytest
from helpers import fenced
from hypothesis import given
from hypothesis import strategies as st

from murphy.rewards.extraction import extract_code, final_answer

CODE = "def f(x):\n    return x"
DRAFT = "def f(x):\n    return None"
UNUSUAL = """try:
    import numpy as np
except ImportError:
    np = None
LOW, HIGH = 0, 9  # kept as written
@functools.cache
def f(x):
    '''Use it so:
    ```python
    f(1)
    ```
    '''
    return "</think>", TABLE[x]
TABLE = {}
TABLE.update(a=1)"""


@pytest.mark.parametrize(
    "reply",
    [
        fenced(CODE),
        CODE,
        f"Sure: ```python\n{CODE}```",
        f"~~~py\n{CODE}\n~~~",
        fenced(CODE).replace("\n", "\r\n"),
        "1. Step:\n   " + fenced(CODE).replace("\n", "\n   "),
        f"{CODE}\n```\nUse it so:\n{fenced('print(f(1))')}",
        f"# Solution\nHere it is.\n```\n{CODE}\n```",
        f"<think>{fenced(DRAFT)}</think>\n{fenced(CODE)}",
        f"{fenced(DRAFT)}\n</think>\n\n{fenced(CODE)}",
        f"First:\n{fenced(DRAFT)}\nBetter:\n{fenced(CODE)}",
        f"```bash\npip install x\n```\n{fenced(CODE)}\nOutput:\n```\n1\n```",
        fenced(CODE) + "\n" + fenced("def test_f():\n    assert f(1)"),
        f"```python\n{CODE}\n\nprint(f([1, 2,",
        f"{fenced(CODE)}\nOr:\n```python\ndef f(x):\n    return (",
        fenced(f"{CODE}\n\ndata = open('missing.csv')\nprint(f(data))"),
        f"Here is the code\n{CODE}\nThat is all, I think.",
    ],
)
def test_the_final_answer_is_found(reply):
    assert extract_code(reply, ["f"]) == CODE


def test_nothing_is_rewritten():
    assert extract_code(f"Here:\n{fenced(UNUSUAL)}", ["f"]) == UNUSUAL
    assert extract_code(fenced(UNUSUAL + "\nprint(f('a'))"), ["f"]) == UNUSUAL
    assert extract_code(fenced(f"{CODE}\nf = cache(f)"), ["f"]).endswith("f = cache(f)")


@pytest.mark.parametrize(
    "demonstration",
    [
        "mode, rest = f([1])",
        "path = make_file()\nf(path)\nos.remove(path)",
        "def check():\n    assert os.sep and f(1)\ncheck()",
    ],
)
def test_a_demonstration_is_cut_although_it_touches_the_solutions_names(demonstration):
    code = "import os\nfrom statistics import mode\ndef f(x):\n    return mode(x), os.sep"
    assert extract_code(fenced(f"{code}\n{demonstration}"), ["f"]) == code


def test_what_the_solution_needs_is_kept_after_a_demonstration():
    code = "def f(x):\n    return g(x) + STEP\nif __name__ == '__main__':\n    f(1)\ndef g(x):\n    return x\nSTEP = 1"
    assert extract_code(fenced(code), ["f"]) == code


def test_a_broken_final_answer_is_not_replaced_by_a_draft():
    assert (
        extract_code(fenced(CODE) + "\n" + fenced("def f(x:\n    pass"), ["f"])
        == "def f(x:\n    pass"
    )


def test_earlier_blocks_supply_imports_and_helpers():
    blocks = [
        "import math",
        "print('unrelated')",
        "def g(x):\n    return math.sqrt(x)",
        "def f(x):\n    return g(x)",
    ]
    assert extract_code("\nThen:\n".join(map(fenced, blocks)), ["f"]) == "\n\n".join(
        [blocks[0], *blocks[2:]]
    )


def test_a_program_is_preferred_to_its_sample_output():
    assert (
        extract_code(fenced("print(int(input()))") + "\nGives\n```\n3\n```")
        == "print(int(input()))"
    )


def test_reasoning_that_never_closes_is_no_answer():
    assert (
        final_answer(f"<think>{fenced(CODE)}")
        is final_answer(fenced(CODE), in_reasoning=True)
        is None
    )
    assert extract_code(f"<think>{fenced(CODE)}") == extract_code("I cannot do that.") == ""


@pytest.mark.parametrize(
    "piece",
    ["```\n", "`", "<think></think>", "def f(:\n", "(", " ", "\n", fenced(CODE) + "\n", "x = 1\n"],
)
def test_a_huge_repetitive_reply_ends(piece):
    assert len(extract_code(piece * (300_000 // len(piece)), ["f"])) <= 300_000


@given(
    st.lists(
        st.sampled_from(
            ["```", "```python", "<think>", "</think>", "\n", "    ", CODE, "f(1)", "é\0", "# x"]
        ),
        max_size=20,
    )
)
def test_every_extracted_line_comes_from_the_reply(pieces):
    reply = "".join(pieces)
    assert all(line.strip() in reply for line in extract_code(reply, ["f"]).split("\n"))


@given(st.text("abc .,!\n", max_size=60), st.text("abc .,!\n", max_size=60))
def test_prose_around_a_block_does_not_matter(before, after):
    assert extract_code(f"So{before}\n{fenced(CODE)}\n{after}", ["f"]) == CODE
