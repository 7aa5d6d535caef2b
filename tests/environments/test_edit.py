"""The environment `edit`: how blocks are read and applied, and what retries then see."""

import asyncio
from dataclasses import replace

import pytest
from helpers import ASSERTS, ScriptedSampler, fenced, refiner, task, tree_builder
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import byte_tokenizer

from murphy.common.pieces import PieceSpec
from murphy.environments import Edit, Trial
from murphy.environments.built_in import ENVIRONMENTS
from murphy.environments.needs import NoSandbox
from murphy.environments.trial import Grading
from murphy.evaluation.records import EvalSettings
from murphy.models.chat_format import ChatFormat
from murphy.rollout.allocation import FixedWidths
from murphy.rollout.prompts import Templates
from murphy.rollout.retry_views import Blind, Dialogue, FeedbackAlone, Latest, RetryView
from murphy.rollout.sampled_model import SampledModel

TOKENIZER = byte_tokenizer()
FORMAT = ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], 4096)
ADD = task(ASSERTS, public_tests=["test_2"])
BEFORE = "def add(a, b):\n    total = a * b\n    if total:\n        return total\n    return 0"
AFTER = BEFORE.replace("*", "+")
OLD, NEW = "    total = a * b", "    total = a + b"


def block(search, new):
    return "\n".join(["<<<<<<< SEARCH", *search.splitlines(), "=======", *new.splitlines(), CLOSE])


CLOSE = ">>>>>>> REPLACE"
FIX = block(OLD, NEW)


def edited(reply, code=BEFORE):
    """What the reply makes of the code, or else the feedback."""
    parent = Trial(ADD, 0, Grading(NoSandbox()), made=code)
    trial = replace(parent, parent=parent, answer=reply, made="")
    return Edit().extract(trial) or Edit().refusal(trial).error


@pytest.mark.parametrize(
    "reply",
    [
        FIX,
        f"It multiplies.\n\nsolution.py\n{fenced(FIX)}\nNow it adds.",
        fenced(f"solution.py\n{FIX}"),
        f"```python{FIX}```",
        f"```diff\n{FIX}",
        f"<answer>{FIX}</answer>",
        FIX.replace("\n", "\r\n"),
        FIX.replace("\n", " \t\n"),
        FIX.replace("<<", "<", 2).replace("=======", "=========").replace(">> R", ">>>R"),
        FIX.lower(),
        FIX.replace(" SEARCH", "").replace(" REPLACE", ""),
        FIX.replace("SEARCH", "SEARCH solution.py"),
        "\n".join(f"   {line}" for line in FIX.split("\n")),
        block(f"\n{OLD}\n\n", f"\n{NEW}\n\n"),
        block(fenced(OLD), fenced(NEW)),
        block(OLD.strip(), NEW.strip()),
        block("total = a * b\nif total:", "total = a + b\nif total:"),
        block("a * b", "a + b"),
        f"{block(OLD, '    total = 1')}\nAnd then:\n{block('    total = 1', NEW)}",
        f"You wrote:\n{fenced(BEFORE)}\nSo:\n{fenced(FIX)}",
        fenced(AFTER),
        f"{FIX}\n{block('    return 0', '    return 0' + chr(10) + 'print(add(1, 2))')}",
    ],
)
def test_a_block_is_read_as_models_write_it(reply):
    assert edited(reply) == AFTER


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (block("    total = a - b", NEW), "from `total = a - b`, is not in the code"),
        (block("tal = a * b", "tal = a + b"), "is not in the code"),
        (block("total = a * b\n    if total:", "pass"), "is not in the code"),
        (block("total", "sum"), "matches several places"),
        (block("", "import os"), "is empty"),
        (f"{FIX}\n{FIX}", "edit 2, from `total = a * b`, is not in the code as the edits before"),
        (f"{FIX.removesuffix(CLOSE)}{FIX}", "Edit 1 is cut off"),
        (f"{FIX}\n<<<<<<< SEA", "Edit 2 is cut off"),
        (FIX.partition("\n")[2], "does not begin with"),
        (FIX.replace("=======\n", ""), "exactly one line ======="),
        (FIX.replace(CLOSE, f"=======\n{CLOSE}"), "exactly one line ======="),
        (block("            return total", "return 1"), "is not indented as"),
        (block(BEFORE, ""), "would leave no code"),
        ("\n".join([block(OLD, OLD)] * 101), "more than 100 edits"),
        ("I cannot see it.", "holds no Python code block"),
    ],
)
def test_an_edit_is_never_guessed(reply, cause):
    assert cause in edited(reply)


def test_a_block_that_is_cut_off_anywhere_changes_nothing():
    for end in range(1, FIX.index(CLOSE) + 4):
        assert "Edit 1 is cut off" in edited(f"```python\n{FIX[:end]}")


def test_blocks_delete_reindent_and_leave_text_alone():
    assert edited(block("    if total:\n        return total", "")).count("\n") == 2
    outwards = edited(block("    return total", "    return total\nelse:\n    return 1"))
    assert "\n        return total\n    else:\n        return 1\n" in outwards
    tabs = "def add(a, b):\n\treturn a"
    assert edited(block("    return a", "    return a + b"), tabs) == f"{tabs} + b"
    heading = '    """Sum.\n\n    Returns\n    =======\n    """\n' + NEW
    assert heading in edited(block(OLD, heading))
    about_edits = f'def add(a, b):\n    return """\n{FIX}\n"""'
    assert edited(fenced(about_edits)) == about_edits
    assert edited(block(OLD, "    total = '\ud800'")).encode()


def test_without_earlier_code_only_a_whole_solution_counts():
    assert "no code to edit yet" in edited(FIX, code="")
    assert edited(f"{FIX}\n{fenced(AFTER)}", code="") == AFTER
    assert edited(block("", AFTER), code="") == AFTER


LINES = st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["x", "y = 1", "f(x)", "é"])))


def text_of(lines, shift=0):
    return "\n".join("  " * (depth + shift) + text for depth, text in lines)


@given(LINES, LINES.filter(bool), LINES, LINES, st.integers(0, 2), st.sampled_from(["\n", "\r\n"]))
def test_a_search_applies_if_and_only_if_it_has_one_place(head, old, tail, new, shift, line_end):
    lines = [(0, "!"), *head, *old, *tail, (0, "!")]  # so that it is no Python, and stays whole
    windows = [lines[start : start + len(old)] for start in range(len(lines) - len(old) + 1)]
    written = [(depth + shift, text) for depth, text in old]

    def shape(part):
        return [(depth - part[0][0], text) for depth, text in part]

    reply = block(text_of(old, shift), text_of(new, shift)).replace("\n", line_end)
    result = edited(reply, text_of(lines))
    places = windows.count(written) or [*map(shape, windows)].count(shape(old))
    if places > 1:
        assert "matches several places" in result
    elif not shift or written not in windows:
        assert result == text_of([(0, "!"), *head, *new, *tail, (0, "!")])


@given(st.lists(st.sampled_from([*FIX.split("\n"), "```", "```python", "", "<<<", "\r", "'''"])))
def test_any_mix_of_markers_gives_code_or_a_cause(lines):
    assert edited("\n".join(lines))


def saying(*replies):
    replies = iter(replies)
    return ScriptedSampler(TOKENIZER, lambda *_: next(replies))


def grow(scorer, sampler, turns, chat_format=FORMAT, **options):
    options = {"environment": Edit(), **options}
    builder = tree_builder(sampler, scorer, chat_format, FixedWidths([1] * turns), 300, **options)
    return asyncio.run(builder.grow(ADD, 0, None)).nodes


class FirstFailure(RetryView):
    def show(self, task, history):
        return history[:1]


HALFWAY = BEFORE.replace("*", "-")
PATH = (
    fenced(BEFORE),
    block("a * b", "a - b"),
    block("a / b", "a + b"),
    "No idea.",
    f"<think>\n{block('a - b', 'a % b')}\n</think>\n{block('a - b', 'a + b')}",
)


@pytest.mark.parametrize("view", [Dialogue, Latest, FeedbackAlone, FirstFailure])
def test_a_retry_sees_and_edits_the_last_code_that_there_was(scorer, view):
    sampler = saying(*PATH)
    nodes = grow(scorer, sampler, 5, retry_view=view())
    assert [node.code for node in nodes] == [BEFORE, HALFWAY, "", "", AFTER]
    assert [node.reward for node in nodes] == [0.25, 0, 0, 0, 1]
    assert "`a / b`, is not in the code" in nodes[2].feedback
    first, second, *later = sampler.prompts
    assert ("SEARCH" in first, "SEARCH" in second, second.count(BEFORE)) == (False, True, 1)
    assert all(prompt.count(f"The code to edit:\n{fenced(HALFWAY)}") == 1 for prompt in later)


def test_the_code_stays_in_view_under_other_templates_and_in_a_short_context(scorer):
    sampler, short = saying(*PATH), ChatFormat(TOKENIZER, FORMAT.stop_ids, 850)
    nodes = grow(scorer, sampler, 5, short, templates=Templates(feedback="{{ feedback }}"))
    assert (nodes[-1].solved, BEFORE in sampler.prompts[-1]) == (True, False)
    assert fenced(HALFWAY) in sampler.prompts[-1]


def test_a_blind_retry_is_a_first_answer(scorer):
    sampler = saying(fenced(BEFORE), FIX)
    assert grow(scorer, sampler, 2, retry_view=Blind())[1].code == ""
    assert sampler.prompts[0] == sampler.prompts[1]


def test_edits_fit_into_the_fence_that_a_prefix_opens(scorer):
    both = f"{block('a * b', 'a - b')}\n{block('a - b', 'a + b')}"
    sampler = saying(f"{BEFORE}\n```", f"{both}\n```")
    nodes = grow(scorer, sampler, 2, FORMAT.with_prefix("```python\n"))
    assert (nodes[1].code, nodes[1].solved) == (AFTER, True)


def test_an_edit_earns_what_the_same_code_does_as_a_whole(scorer):
    nodes = grow(scorer, saying(fenced(BEFORE), block(OLD, OLD)), 2)
    assert (nodes[1].code, nodes[1].reward, nodes[1].repeated) == (BEFORE, nodes[0].reward, True)


@pytest.mark.parametrize("feedback", ["visible", "all"])
def test_an_evaluation_goes_on_after_an_edit_that_fails(scorer, feedback):
    environment = ENVIRONMENTS.build(PieceSpec.parse("edit(show_output=true)", "environment"))
    probe = block(OLD, f"{OLD}\n    print('got', a)")
    sampler = saying(fenced(BEFORE), probe, block("nowhere", ""), FIX)
    settings = EvalSettings(iterations=5, max_completion_length=300, feedback=feedback)
    model = SampledModel(sampler, FORMAT, settings.sampling)
    loop = refiner(model, scorer, settings, environment=environment)
    attempts = asyncio.run(loop.episode(ADD, 0)).attempts
    assert [one.reason for one in attempts] == ["wrong_answer", "wrong_answer", "no_code", "passed"]
    assert "Printed in test_2:\ngot 1" in sampler.prompts[2]
    assert ("got 5" in sampler.prompts[2]) == (feedback == "all")
