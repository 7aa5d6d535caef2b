"""Who is retried, what a retry sees, and how a reply begins and ends."""

import asyncio
import random

import pytest
from helpers import ASSERTS, RIGHT, WRONG, ScriptedSampler, fenced, task, tree_builder
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import byte_tokenizer, tiny_model

from murphy.common.errors import InputError
from murphy.common.pieces import PieceSpec
from murphy.models.chat_format import ChatFormat
from murphy.rollout.allocation import DistinctFailures, FixedWidths, checked_children
from murphy.rollout.prompts import Templates
from murphy.rollout.repeats import is_repeat
from murphy.rollout.retry_views import RETRY_VIEWS
from murphy.rollout.rewarding import Penalties, Rewarder
from murphy.rollout.samplers.base import Request, StopText
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.rollout.tree import Node, Tree

TOKENIZER = byte_tokenizer()
FORMAT = ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], 4096)
MINUS, RAISES = "def add(a, b):\n    return a - b", "def add(a, b):\n    return c"


def grow(scorer, script, allocation, job=None, using=FORMAT, kind=ScriptedSampler, **options):
    sampler = kind(TOKENIZER, script)
    builder = tree_builder(sampler, scorer, using, allocation, 200, **options)
    return asyncio.run(builder.grow(job or task(), 0, 20)), sampler


def test_one_failure_of_each_kind_is_retried_the_most_common_first(scorer):
    other_minus = MINUS.replace("a - b", "b - a")
    first = iter([WRONG, RIGHT, other_minus, RAISES, MINUS, MINUS + "  # again", RAISES])
    allocation = DistinctFailures([7, 3], retry_parents=2)
    tree, _ = grow(scorer, lambda *_: fenced(next(first, RIGHT)), allocation)
    assert {parent: len(group) for parent, group in tree.groups().items()} == {
        "": 7,
        "3": 3,
        "4": 3,
    }
    assert len(grow(scorer, lambda *_: fenced(WRONG), allocation)[0].nodes) == 10  # of 13


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=4),
    st.none() | st.integers(1, 4),
    st.integers(0, 30),
    st.randoms(use_true_random=False),
)
def test_a_tree_never_exceeds_its_budget_or_its_parents(widths, parents, spare, rng):
    allocation = DistinctFailures(widths, widths[0] + spare, parents)
    tree = Tree("t", len(widths))
    turn = [Node(str(index)) for index in range(widths[0])]
    while turn:
        tree.nodes += turn
        failures = [node for node in turn if node.turn < tree.turns and rng.random() < 0.8]
        for node in failures:
            node.code = f"x = {rng.randrange(6)}"
            node.failure_kind = str(int(node.code[-1]) // 2)
        counts = checked_children(allocation, tree, failures) if failures else []
        retried = [(node, count) for node, count in zip(failures, counts, strict=True) if count]
        assert len({node.failure_kind for node, _ in retried}) == len(retried) <= (parents or 9)
        turn = [Node(f"{node.id}.{index}") for node, count in retried for index in range(count)]
    assert len(tree.nodes) <= allocation.budget <= widths[0] + spare


def test_the_tree_is_the_same_in_whatever_order_answers_finish(scorer):
    class Shuffling(ScriptedSampler):
        async def sample(self, request):
            await asyncio.sleep(random.random() / 50)
            return await super().sample(request)

    def script(_, request):
        return fenced([RIGHT, WRONG, MINUS, RAISES, "def add(:"][request.seed % 5])

    allocation = DistinctFailures([6, 3, 2], rollout_budget=15, retry_parents=2)
    trees = [grow(scorer, script, allocation, kind=Shuffling)[0] for _ in range(3)]
    assert (trees[0] == trees[1] == trees[2], trees[0].nodes[-1].turn) == (True, 3)


@pytest.mark.parametrize(
    ("view", "shown"),
    [
        ("dialogue", ["return a * b", "1 of 4", "return a - b", "0 of 4"]),
        ("latest", ["return a - b", "0 of 4"]),
        ("feedback", ["0 of 4"]),
        ("blind", []),
    ],
)
def test_what_each_view_shows_the_third_attempt(scorer, view, shown):
    codes, piece = iter([WRONG, MINUS, RIGHT]), RETRY_VIEWS.build(PieceSpec(view))
    tree, sampler = grow(
        scorer,
        lambda *_: fenced(next(codes)),
        FixedWidths([1, 1, 1]),
        retry_view=piece,
        feedback="all",
    )
    parts = ["return a * b", "1 of 4", "return a - b", "0 of 4"]
    assert [part for part in parts if part in sampler.prompts[2]] == shown
    assert (
        (tree.nodes[2].unseen_total == 4)
        == (sampler.prompts[2] == sampler.prompts[0])
        == (not shown)
    )


def test_a_test_that_the_prompt_shows_is_not_unseen(scorer):
    shown = task(ASSERTS, prompt="Write add(a, b), so that add(5, 6) == 11.")
    tree, _ = grow(scorer, lambda *_: fenced("def add(a, b): return 11"), FixedWidths([1]), shown)
    assert (tree.nodes[0].passed, tree.nodes[0].unseen_passed, tree.nodes[0].unseen_total) == (
        1,
        0,
        3,
    )


@pytest.mark.parametrize(
    ("code", "earlier", "repeats"),
    [
        ("def f(x):\n\n  return x+1  # now right", "def f( x ):\n    return x + 1", True),
        ("def f(:  # broken", "def f( :", True),
        ("x = '# a'", "x = '# b'", False),
        ("x = 'a b'", "x = 'ab'", False),
        ("for x in y:\n  f()\ng()", "for x in y:\n  f()\n  g()", False),
        ("", "", False),
    ],
)
def test_a_repeat_ignores_comments_and_layout_but_not_meaning(code, earlier, repeats):
    assert is_repeat(code, [earlier]) == repeats


def test_a_repeat_of_any_attempt_on_the_path_is_flagged_and_penalised(scorer):
    codes, rewarder = (
        iter([WRONG, MINUS, WRONG + "# sure"]),
        Rewarder(penalties=Penalties(repeat_penalty=0.5)),
    )
    tree, _ = grow(
        scorer, lambda *_: fenced(next(codes)), FixedWidths([1, 1, 1]), rewarder=rewarder
    )
    assert [(node.repeated, node.reward) for node in tree.nodes] == [
        (False, 0.25),
        (False, 0),
        (True, -0.25),
    ]


def test_the_prefix_begins_the_reply_without_loss_and_the_fence_ends_it(scorer):
    ticks = 'def add(a, b):\n    """Not the end:\n    ```\n    """\n    return a + b'
    replies = iter([f"{WRONG}```\nAnd so on.", f"{ticks}\n```\nDone."])
    using = FORMAT.with_prefix("```python\n")
    tree, sampler = grow(scorer, lambda *_: next(replies), FixedWidths([1, 1]), using=using)
    first, retry = tree.nodes
    assert sampler.prompts[0].endswith("<|im_start|>assistant\n```python\n")
    assert (TOKENIZER.decode(first.completion_ids), first.truncated) == (f"{WRONG}```", False)
    assert (first.response, len(first.sampler_logprobs)) == (
        f"```python\n{WRONG}```",
        len(WRONG) + 3,
    )
    assert (first.response in sampler.prompts[1], retry.code, retry.solved) == (True, ticks, True)


def test_the_transformers_sampler_stops_at_a_text():
    sampler, request = TransformersSampler(tiny_model()), Request([1, 2], 20, (), seed=0)
    whole = asyncio.run(sampler.sample(request)).ids
    stop = StopText("", lambda ids: list(ids[-2:]) == whole[4:6])
    assert asyncio.run(sampler.sample(Request([1, 2], 20, (), 0, stop_text=stop))).ids == whole[:6]


def test_a_lone_surrogate_stays_with_its_answer(scorer):
    code = "def add(a, b):\n    raise ValueError(chr(0xD83D))"
    tree, _ = grow(
        scorer, lambda *_: fenced(code), DistinctFailures([2, 2]), task(prompt="Add \ud83d.")
    )
    assert [node.reason for node in tree.nodes] == ["error"] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: 'Solve: {prompt}'", r"`task` leaves out \{\{ prompt \}\}"),
        ("feedback: Try again.", r"`feedback` leaves out \{\{ feedback \}\}"),
        ("feedback: Again.\nomit: [prompt]", "`feedback` leaves out"),
        ("omit: [code]", "`omit` may list"),
    ],
)
def test_a_template_that_leaves_out_what_it_is_for_is_refused(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Templates.load(tmp_path / "t.yaml")


@pytest.mark.parametrize(
    "text", ["feedback: Again.\nomit: feedback", "system: '{{ prompt }}'\ntask: Go."]
)
def test_unless_that_is_meant(tmp_path, text):
    (tmp_path / "t.yaml").write_text(text)
    assert Templates.load(tmp_path / "t.yaml").digest != "default"
