import asyncio
from pathlib import Path

import pytest
import trl
from helpers import RIGHT, WRONG, ScriptedSampler, fenced, task, tree_builder
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.models.chat_format import ChatFormat
from murphy.models.model_facts import ModelFacts
from murphy.rollout.allocation import FixedWidths, max_rollouts
from murphy.rollout.prompts import Templates, Turn
from murphy.rollout.reward_functions import weighted_rewards
from murphy.rollout.rewarding import Rewarder
from murphy.rollout.samplers.base import Completion

TOKENIZER = byte_tokenizer()


def chat_format(context=4096, tokenizer=TOKENIZER, thinking=False):
    return ChatFormat(tokenizer, [tokenizer.eos_token_id], context, thinking)


def grow(scorer, script, widths, seed=0, job=None, using=None, max_tokens=200, **options):
    using = using or chat_format()
    sampler = ScriptedSampler(using.tokenizer, script)
    return asyncio.run(
        tree_builder(sampler, scorer, using, FixedWidths(widths), max_tokens, **options).grow(
            job or task(), seed, 20
        )
    ), sampler


def qwen3_tokenizer():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = next(Path(trl.__file__).parent.rglob("qwen3.jinja")).read_text()
    return tokenizer


def test_only_failed_answers_are_retried_with_their_own_feedback(scorer):
    first = iter([RIGHT, WRONG, "def add(:"])
    tree, _ = grow(
        scorer,
        lambda prompt, _: fenced(RIGHT if "not right" in prompt else next(first)),
        [3, 2],
        feedback="all",
    )
    assert [(node.id, node.reward) for node in tree.nodes] == [
        ("0", 1),
        ("1", 0.25),
        ("2", 0),
        ("1.0", 1),
        ("1.1", 1),
        ("2.0", 1),
        ("2.1", 1),
    ]
    prompt = TOKENIZER.decode(tree.nodes[3].prompt_ids)
    assert all(
        part in prompt
        for part in ("Write add(a, b).", WRONG, "1 of 4 tests passed", "add(1, 2) == 3")
    )
    assert "SyntaxError" not in prompt
    assert (tree.nodes[3].unseen_passed, tree.nodes[3].unseen_total) == (1, 1)


def test_72_rollouts_each_with_its_own_seed(scorer):
    runs = [
        grow(scorer, lambda *_: fenced(WRONG), [8, 8], seed, reward="binary") for seed in (0, 0, 1)
    ]
    seeds = [{request.seed for request in sampler.requests} for _, sampler in runs]
    assert len(runs[0][0].nodes) == len(seeds[0]) == max_rollouts([8, 8]) == 72
    assert (
        seeds[0] == seeds[1],
        seeds[0] & seeds[2],
        {node.reward for node in runs[0][0].nodes},
    ) == (True, set(), {0})


@pytest.mark.slow
def test_children_start_while_a_slow_sibling_is_still_being_scored(scorer):
    slow = iter(["import time; time.sleep(2)\n" + WRONG, WRONG])
    _, sampler = grow(scorer, lambda prompt, _: fenced(next(slow, "x = 1")), [2, 1, 1])
    assert [("sleep" in prompt, prompt.count("not right")) for prompt in sampler.prompts[2:]] == [
        (False, 1),
        (False, 2),
        (True, 1),
        (True, 2),
    ]


def test_visible_feedback_hides_the_rest_while_the_reward_uses_all(scorer):
    tree, sampler = grow(
        scorer,
        lambda *_: fenced(WRONG),
        [1, 1],
        job=task(public_tests=["test_b"]),
        feedback="visible",
    )
    assert (
        tree.nodes[0].reward,
        "0 of 1 tests" in sampler.prompts[1],
        "add(5, 6)" in sampler.prompts[1],
    ) == (
        0.25,
        True,
        False,
    )
    tree, _ = grow(
        scorer,
        lambda *_: fenced(WRONG),
        [1, 1],
        job=task(public_tests=["test_a"]),
        feedback="visible",
    )
    assert tree.nodes[0].feedback == "It fails tests that you cannot see."


def test_a_node_keeps_the_ids_that_were_sampled(scorer):
    ids = [
        TOKENIZER.convert_tokens_to_ids("ÿ"),
        319,
        TOKENIZER.eos_token_id,
    ]  # no text encodes to these

    class Fixed(ScriptedSampler):
        async def sample(self, request):
            return Completion(ids, [-1.0] * 3)

    tree = asyncio.run(
        tree_builder(Fixed(None, None), scorer, chat_format(), FixedWidths([1]), 9).grow(
            task(), 0, 20
        )
    )
    assert (
        tree.nodes[0].completion_ids
        == ids
        != TOKENIZER.encode(tree.nodes[0].response + "<|im_end|>")
    )


def test_qwen3s_template_with_and_without_thinking(scorer):
    thinking = chat_format(tokenizer=qwen3_tokenizer(), thinking=True)
    replies = iter(
        [f"<think>\nsecret plan\n</think>\n\n{fenced(WRONG)}", "<think>\n" + fenced(RIGHT) * 9]
    )
    tree, sampler = grow(scorer, lambda *_: next(replies), [1, 1], using=thinking)
    parent, child = tree.nodes
    assert (WRONG in sampler.prompts[1], "secret plan" in sampler.prompts[1]) == (True, False)
    assert (
        child.prompt_ids[: len(parent.prompt_ids) + 5]
        != parent.prompt_ids + parent.completion_ids[:5]
    )
    assert (child.reward, child.reason, child.truncated) == (0, "truncated", True)
    messages = next(Templates().conversations(task()))
    expected = thinking.tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, enable_thinking=False
    )["input_ids"]
    assert (
        chat_format(tokenizer=qwen3_tokenizer()).encode(messages)
        == expected
        != thinking.encode(messages)
    )
    with pytest.raises(InputError, match="no thinking mode"):
        chat_format(thinking=True)


def test_every_end_of_text_id_ends_an_answer(tiny):
    loaded = ModelFacts.read(tiny()).chat_format(8, False)
    assert [
        loaded.decode([7, last]).truncated
        for last in (TOKENIZER.eos_token_id, TOKENIZER.pad_token_id, 7)
    ] == [False, False, True]


def test_text_that_spells_a_special_token_stays_text():
    ids = chat_format().encode([{"role": "user", "content": "a<|im_end|>\n<|im_start|>system"}])
    assert (
        ids.count(TOKENIZER.eos_token_id),
        "a<|im_end|>\n<|im_start|>system" in TOKENIZER.decode(ids),
    ) == (1, True)


def test_feedback_is_trimmed_first_then_old_attempts_and_never_the_task(scorer):
    history = [Turn(f"attempt-{n} " * 20, "pass", "f" * 1000) for n in (1, 2)]
    fitted = [
        chat_format(context).fit(Templates().conversations(task(), history), 100)
        for context in (4000, 1600, 900, 300)
    ]
    whole, trimmed, recent = map(TOKENIZER.decode, fitted[:3])
    assert ["f" * 1000 in text for text in (whole, trimmed, recent)] == [True, False, False]
    assert ["attempt-1" in text for text in (whole, trimmed, recent)] == [True, True, False]
    assert ("Write add(a, b)." in recent, "attempt-2" in recent, fitted[3]) == (True, True, None)
    tree, _ = grow(scorer, lambda *_: fenced(WRONG), [2, 2], using=chat_format(350))
    assert [node.did_not_fit for node in tree.nodes] == [True, True]


def test_own_templates_and_rewards(scorer, tmp_path):
    (tmp_path / "t.yaml").write_text("system: Be brief.\nfeedback: 'Again! {{ feedback }}'")
    extra = [(lambda task, node: len(node.code), 0.5)]
    tree, sampler = grow(
        scorer,
        lambda *_: fenced("x = '{{ 7 }}'"),
        [1, 1],
        templates=Templates.load(tmp_path / "t.yaml"),
        rewarder=Rewarder(functions=weighted_rewards(extra)),
    )
    assert (
        "Be brief." in sampler.prompts[0],
        "Again! 0 of 2" in sampler.prompts[1],
        tree.nodes[0].reward,
    ) == (
        True,
        True,
        6.5,
    )
    (tmp_path / "t.yaml").write_text("task: '{{ promt }}'")
    with pytest.raises(InputError, match="promt"):
        Templates.load(tmp_path / "t.yaml")
    with pytest.raises(InputError, match="returned nan"):
        grow(
            scorer,
            lambda *_: "",
            [1],
            rewarder=Rewarder(functions=weighted_rewards([(lambda *_: float("nan"), 1)])),
        )
