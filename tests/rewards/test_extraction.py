import pytest
from helpers import fenced
from hypothesis import given
from hypothesis import strategies as st

from murphy.rewards.extraction import extract_code, final_answer
from murphy.rewards.reasoning import opens_reasoning

CODE = "def f(x):\n    return x"
DRAFT = "def f(x):\n    return None"
ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
MARKS = ["<answer>", "</answer>", "[THINK]", "[/THINK]", ANALYSIS, FINAL, "<|return|>"]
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


# A later or better-looking draft would win if the marks were not understood.
@pytest.mark.parametrize(
    "reply",
    [
        f"<think>Hm.</think>\n<answer>{CODE}</answer>",
        f"{fenced(DRAFT)}</think><answer> {CODE} </answer>",
        f"Here's mine: <answer>{fenced(CODE)}</answer>\nNot:\n{fenced(DRAFT)}",
        f"{fenced(DRAFT)}\n<answer>\n{CODE}\n</answer>",
        f"{fenced(DRAFT)}\n<answer>\n{CODE}",
        f"{fenced(DRAFT)}\n<answer>\n```python\n{CODE}\n</answer>",
        f"```python\n{DRAFT}\n<answer>\n{fenced(CODE)}\n</answer>",
        f"<answer>{DRAFT}</answer>\nNo.\n<answer>{CODE}</answer>\n<answer>Done.</answer>",
        "<answer>\n    " + CODE.replace("\n", "\n    ") + "\n</answer>",
        fenced(f"<answer>\n{CODE}\n</answer>"),
        f"{CODE}</answer>",
        f"{fenced(CODE)}\nI left out the <answer></answer> tags, and `<answer>` too.",
        f"<think><answer>{DRAFT}</answer></think>\n{fenced(CODE)}",
        f"[THINK]{fenced(DRAFT)}[/THINK]{CODE}",
        f"Well. [THINK]{fenced(DRAFT)}[/THINK]{CODE}",
        f"{fenced(DRAFT)}\nNo.[/THINK]So:\n{CODE}",
        f"[THINK]a[/THINK][THINK]\n<think>{fenced(DRAFT)}[/THINK]<answer>{CODE}</answer>",
        f"{fenced(CODE)}\n[THINK]Or\n{fenced(DRAFT)}\n[/THINK]",
        f"<think>\n[THINK]{fenced(DRAFT)}</think>{CODE}",
        f"{ANALYSIS}{fenced(DRAFT)}{FINAL}{CODE}<|return|>",
        f"<|start|>assistant{ANALYSIS}\n<think>```{DRAFT}{FINAL}{CODE}",
        f"{ANALYSIS}a<|end|><|start|>assistant to=python{ANALYSIS}{DRAFT}<|call|>{FINAL}{CODE}",
        f"<|channel|>final <|constrain|>python<|message|>{CODE}<|end|>",
        f"{fenced(DRAFT)}{FINAL}<answer>{CODE}</answer><|return|>",
        f"analysisWe need this:\n{fenced(DRAFT)}assistantfinal{CODE}",
        f"{CODE}<|return|>",
    ],
)
def test_tags_and_reasoning_marks_say_where_the_answer_is(reply):
    assert extract_code(reply, ["f"]) == CODE
    assert extract_code(final_answer(reply), ["f"]) == CODE  # as training passes it on


@pytest.mark.parametrize(
    "mark", [*MARKS[:5], "<|end|>", "<|return|>", "<answer>1</answer>", "[THINK]1[/THINK]"]
)
@pytest.mark.parametrize(
    "shape",
    [
        "```python\n{}\n```",
        "<answer>{}</answer>",
        "[THINK]a[/THINK]```\n{}\n```",
        ANALYSIS + FINAL + "{}",
    ],
)
def test_a_mark_inside_the_code_is_text(mark, shape):
    code = f"def f(x):\n    return 'a {mark}' + x"
    assert extract_code(shape.format(code), ["f"]) == code


def test_answer_tags_without_code_are_no_answer():
    assert extract_code(f"{fenced(CODE)}\n<answer>See above.</answer>", ["f"]) == ""


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>\n", "</think>"),
        ("<thought>\n", "</thought>"),
        ("[THINK]", "[/THINK]"),
        (ANALYSIS, FINAL),
        ("<|channel>thought\n", "<channel|>"),
        ("<seed:think>", "</seed:think>"),
        ("<mm:think>", "</mm:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
        ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
        ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
        ("to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    ],
)
def test_reasoning_must_close_whoever_opened_it(opening, closing):
    assert opens_reasoning(f"user: ?\n<assistant>{opening}")
    assert not opens_reasoning(f"user: Use {opening.strip()} first\nassistant")
    assert not opens_reasoning(f"user: {opening}?\nassistant: {opening}{closing}")
    assert final_answer(opening + fenced(CODE)) is None
    assert final_answer(fenced(CODE), in_reasoning=True) is None
    assert final_answer(f"{fenced(DRAFT)} {closing}So: 1", in_reasoning=True) == "So: 1"
    assert final_answer(f"{opening}{fenced(DRAFT)} {closing}{CODE}") == CODE
    quoting = f"def f(x):\n    return x in ({opening!r}, {closing!r})"
    assert extract_code(fenced(quoting), ["f"]) == quoting


@pytest.mark.parametrize("half", ["\ud83d", "\udc80"])
def test_half_a_character_changes_only_itself(half):
    def reply(text):
        helper = f"def g(x):\n    return x  # {text}"
        return f"{text}\n{fenced(helper)}\n```python\ndef f(x):\n    return g('{text}')\nf(1)\nf(("

    assert extract_code(reply(half), ["f"]) == extract_code(reply("?"), ["f"])
    assert extract_code(reply(half), ["f"]).startswith("def g")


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
    code = (
        "def f(x):\n    return g(x) + STEP\n"
        "if __name__ == '__main__':\n    f(1)\n"
        "def g(x):\n    return x\nSTEP = 1"
    )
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
    [
        "```\n",
        "`",
        "<think></think>",
        "def f(:\n",
        "(",
        " ",
        "\n",
        fenced(CODE) + "\n",
        "x = 1\n",
        "[THINK][/THINK]",
        '```python\n"""\n```\n',
        "```python f(1)``` ",
        "```python def ",
        "<|channel|>final",
        *MARKS,
    ],
)
def test_a_huge_repetitive_reply_ends(piece):
    assert len(extract_code(piece * (200_000 // len(piece)), ["f"])) <= 200_000


@given(
    st.lists(
        st.sampled_from(
            [
                "```",
                "```python",
                "<think>",
                "</think>",
                "\n",
                "    ",
                CODE,
                "f(1)",
                "é\0",
                "# x",
                *MARKS,
            ]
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


def blocks(*codes):
    return "\nThen:\n".join(map(fenced, codes))


LOOP = "import math\n\ndef f(x):\n    if x < 0:\n        return 0\n    return math.floor(x)"


@pytest.mark.parametrize(
    "quote",
    [
        "def f(x):",
        "def f(x: float) -> int",
        "def f(number):\n    # as above",
        "def f(x):\n    '''Rounds down.'''",
        "def f(x):\n    pass",
        "def f(x):\n    y = 1\n    ...",
        "def f(x):\n    raise NotImplementedError()",
        "def f(x):\n    if x < 0:",
        "def f(x):\n    if x < 0:  # negative\n        return 0",
        LOOP.removeprefix("import math\n\n"),
    ],
)
def test_a_quote_in_the_explanation_is_not_the_answer(quote):
    assert extract_code(blocks(LOOP, quote), ["f"]) == LOOP
    assert extract_code(blocks(quote, LOOP), ["f"]) == LOOP
    assert extract_code(blocks(LOOP, quote)) == LOOP


@pytest.mark.parametrize(
    ("draft", "mended"),
    [
        (f"import missing\n{CODE}", CODE),
        ("def f(x):\n    x += 1\n    return x", CODE),
        (DRAFT, "f = lambda x: x"),
    ],
)
def test_a_shorter_correction_is_no_quote(draft, mended):
    assert extract_code(blocks(draft, mended), ["f"]) == mended


SOLVE = "def solve():\n    print(int(input()) + 1)"
SCRIPT = "n = int(input())\nprint(n + 1)"


@pytest.mark.parametrize(
    ("codes", "taken"),
    [
        ([f"{SOLVE}\nsolve()", SCRIPT], [1]),
        ([SOLVE, SCRIPT], [1]),
        ([SCRIPT, f"{SOLVE}\nsolve()"], [1]),
        ([SOLVE, "solve()"], [0, 1]),
        ([SOLVE.replace("1", "2"), SOLVE, "if __name__ == '__main__':\n    solve()"], [1, 2]),
        ([f"{SOLVE}\nsolve()", "solve()"], [0]),
        (["import sys", "n = int(sys.stdin.read())", "n += 1", "print(n)"], [0, 1, 2, 3]),
        (["a = input().split()", "a.sort()", "print(*a)"], [0, 1, 2]),
        (["print(g(input()))", "def g(x):\n    return x"], [1, 0]),
        ([SCRIPT, "n = int(input())", "print(n + 1)"], [0]),
        ([SCRIPT, "k = input()", "print(1 + n)", "3"], [0]),
        (["def g(x):\n    return x\nprint(g(input()))", "print(g(input()))"], [0]),
        ([SCRIPT, "print(int(input()) + 1"], [1]),
        ([SCRIPT, "echo 1 | python -c 'print(input())'", "read stdin, then print it"], [0]),
    ],
)
def test_the_last_whole_program_is_taken_with_all_its_parts(codes, taken):
    assert extract_code(blocks(*codes)) == "\n\n".join(codes[index] for index in taken)


@pytest.mark.parametrize(
    ("draft", "mended", "whole"),
    [
        ("import math\nprint(input())", "print(math.e, input())", "import math\n\n{}"),
        (f"{CODE}\nprint(f('demo'))", "print(f(input()))", CODE + "\n\n{}"),
        (f"{SOLVE}\nsolve()", SOLVE.replace("1", "2"), SOLVE + "\n{}\nsolve()"),
    ],
)
def test_a_mended_part_of_a_program_keeps_the_rest(draft, mended, whole):
    assert extract_code(blocks(draft, mended)) == whole.format(mended)


@pytest.mark.parametrize(
    "halves",
    [
        ("def f(x):\n    y = x", "    return y"),
        ("class f:\n    def a(self): return 1", "    def b(self): return 2"),
    ],
)
def test_a_definition_may_go_on_in_the_next_block(halves):
    assert extract_code(blocks(*halves), ["f"]) == "\n".join(halves)


def test_a_solution_may_be_spread_over_blocks():
    caller, helper = "def f(x):\n    return g(x)", "def g(x):\n    return x"
    assert extract_code(blocks(caller, helper, "x = 1"), ["f"]) == f"{helper}\n\n{caller}"
    assert extract_code(blocks(f"{CODE}\nf(1)", helper), ["f", "g"]) == f"{CODE}\n\n{helper}"


@given(
    st.sampled_from(['"""', "'''"]),
    st.lists(st.sampled_from(["```", "```python", "x```", "# a", "", "it's."]), max_size=5),
    st.sampled_from(["", "\n"]),
    st.sampled_from([blocks("{}", "f(1)"), "{}\n```", "{}", "```py\n{}"]),
)
def test_a_fence_inside_a_string_is_text(quote, lines, last, shape):
    code = f"def f(x):\n    y = '#'  # \"\n    return {quote}" + "\n".join(lines) + last + quote
    assert extract_code(shape.format(code), ["f"]) == code


def test_a_string_that_never_ends_does_not_swallow_the_next_block():
    mended = "def f(x):\n    '''Mended.'''\n    return x"
    assert extract_code(blocks("def f(x):\n    '''Oops", mended), ["f"]) == mended


@pytest.mark.parametrize(
    "shape",
    [
        "```python {}```",
        "Here: ```python {} ``` That is all.",
        "```{}```",
        "Use ```{}```",
        "```python {}\n```",
        "```py {}",
        "```{}\n```",
        "So: ```python {}\n```",
        "Not ```python print(input(), 2)```, but:\n```python\n{}\n```\nIt has ```input()``` once.",
    ],
)
@pytest.mark.parametrize(("code", "names"), [("def f(x): return x", ["f"]), ("print(input())", [])])
def test_code_may_stand_on_its_fences_line(shape, code, names):
    assert extract_code(shape.format(code), names) == code


@pytest.mark.parametrize("info", ['python title="f.py"', "python:f.py", "python f.py", "Python3 "])
def test_a_title_beside_the_fence_is_not_code(info):
    assert extract_code(f"```{info}\n{CODE}\n```", ["f"]) == CODE


def test_code_that_nests_too_deeply_to_examine_is_taken_as_it_is():
    code = "def f(x):\n    return " + " + ".join(["x"] * 1500)
    assert extract_code(f"```python\n{code}\n```", ["f"]) == code


def test_a_local_variable_does_not_call_for_an_earlier_block():
    code = "def f(x):\n    total = x + 1\n    return total"
    assert extract_code(blocks("total = int(input())", code), ["f"]) == code
