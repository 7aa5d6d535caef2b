"""Worked examples and properties of the methods beyond MURPHY."""

import asyncio
import contextlib
import copy
import random
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from accelerate import Accelerator
from datasets import Dataset
from helpers import task
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import byte_tokenizer, gradients, tiny_model
from trl.experimental.sdpo import SDPOConfig, SDPOTrainer
from trl.rewards import get_soft_overlong_punishment
from trl.trainer.utils import pad

from murphy.environments.trial import Outcome
from murphy.models.chat_format import ChatFormat
from murphy.rewards import Verdict
from murphy.rollout.conversation import Prompts
from murphy.rollout.rewarding import Penalties, Rewarder
from murphy.train import (
    AdaptiveOrder,
    Draw,
    Grpo,
    MaxRl,
    Murphy,
    Node,
    RepairDistillation,
    Sdpo,
    Tree,
)
from murphy.train.algorithms.adaptive_order import has_signal
from murphy.train.algorithms.algorithm import Prompter
from murphy.train.engine.policy import prepare
from murphy.train.engine.update import Update

TOKENIZER, TASK = byte_tokenizer(), task()
PROMPTER = Prompter(ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], 1024), Prompts(), 10)


def node(name, reward, penalty=0.0, **fields):
    status = "pass" if reward == 1 else "fail"
    prompt = [1] * (name.count(".") + 1)
    values = {"reward": reward - penalty, "penalty": penalty, "rewards": {"tests": reward}}
    return Node(name, prompt, [5, 6], [-1.0, -1.0], status=status, **values | fields)


def tree_of(*nodes, task=TASK, step=1):
    return Tree(task.task_id, max(item.turn for item in nodes), list(nodes), step, task=task)


def test_maxrl_weights_hard_tasks_up():
    hard, easy = (tree_of(*(node(str(n), n < solved) for n in range(4))) for solved in (1, 3))
    advantages = [example.advantage for example in MaxRl().examples([hard, easy])]
    assert advantages == pytest.approx([3, -1, -1, -1, 1 / 3, 1 / 3, 1 / 3, -1], abs=1e-4)


def test_maxrl_divides_by_the_reward_before_penalties_and_never_by_nothing():
    penalised = tree_of(node("0", 1, 1.0), node("1", 0, 1.0))
    unsolved = tree_of(node("0", 0, 0.5), node("1", 0))
    advantages = [example.advantage for example in MaxRl().examples([penalised, unsolved])]
    assert advantages == pytest.approx([1, -1, -0.25, 0.25], abs=1e-4)


def test_a_repair_is_distilled_by_how_often_first_answers_failed():
    first = [node("0", 1), node("1", 0), node("2", 0.5), node("3", 0)]
    retries = [node("1.0", 1), node("1.1", 0.9), node("2.0", 1, truncated=True)]
    (example,) = RepairDistillation().examples([tree_of(*first, *retries)])
    assert (example.prompt_ids, example.completion_ids) == (first[0].prompt_ids, [5, 6])
    assert (example.advantage, example.sampler_logprobs, example.version) == (0.375, None, None)


def test_a_penalty_stays_with_its_node_whatever_its_retries_earn():
    tree = tree_of(node("0", 0, 0.5), node("1", 0, 0.5), node("2", 0), node("0.0", 1, 0.25))
    Murphy().assign(tree)
    assert [item.credit for item in tree.nodes] == [0.5, -0.5, 0, 0.75]


def test_truncated_answers_can_be_left_out_of_the_baseline():
    def advantages(**options):
        tree = tree_of(node("0", 1), node("1", 0.5), node("2", 0, truncated=True))
        algorithm = Grpo(mask_truncated_completions=True, scale_rewards="none", **options)
        return [example.advantage for example in algorithm.examples([tree])]

    assert (advantages(), advantages(mask_truncated_baseline=True)) == ([0.5, 0], [0.25, -0.25])


OUTCOMES = st.tuples(st.sampled_from([0, 0, 0.25, 1]), st.integers(1, 10), st.booleans())


@given(
    st.lists(st.tuples(OUTCOMES, st.lists(OUTCOMES, max_size=3)), min_size=2, max_size=5),
    st.sampled_from([Murphy, MaxRl]),
    st.sampled_from(["mars", "mers", "none"]),
    st.builds(Penalties, st.just(10), st.integers(0, 10), st.floats(0.1, 5), st.floats(0, 5)),
)
def test_no_mix_of_methods_and_penalties_flips_a_sign(outcomes, kind, credit, penalties):
    nodes = []
    for index, (own, retries) in enumerate(outcomes):
        named = [
            (f"{index}.{n}", outcome) for n, outcome in enumerate(retries if own[0] < 1 else [])
        ]
        for name, (share, length, repeated) in [(str(index), own), *named]:
            verdict = Verdict("pass" if share == 1 else "fail", "", int(4 * share), 4)
            made = Node(name, [1], [2] * length, status=verdict.status, repeated=repeated)
            judged = (made, None, Outcome(verdict.solved, verdict.reward, verdict=verdict))
            asyncio.run(Rewarder(penalties=penalties).assign(TASK, [judged]))
            nodes.append(made)
    tree = Tree("t", 2, sorted(nodes, key=lambda item: item.turn))
    kind(credit=credit).assign(tree)
    for group in tree.groups().values():
        mean = fmean(item.credit for item in group)
        assert all(item.advantage * (item.credit - mean) >= 0 for item in group)
        assert all(abs(item.advantage) < 1000 for item in group)
    assert all(example.advantage >= 0 for example in RepairDistillation().examples([tree]))
    harsher = copy.deepcopy(tree)  # a further penalty on one answer never raises its advantage
    harsher.nodes[0].reward -= 1
    harsher.nodes[0].penalty += 1
    kind(credit=credit).assign(harsher)
    assert harsher.nodes[0].credit == pytest.approx(tree.nodes[0].credit - 1)
    assert harsher.nodes[0].advantage <= 1e-9 or tree.nodes[0].advantage > 0


@given(st.integers(1, 60), st.integers(1, 50))
def test_the_overlong_penalty_equals_trls(length, buffer):
    ours = Penalties(50, buffer).of(Node("0", completion_ids=[1] * length))["overlong"]
    assert [-ours] == get_soft_overlong_punishment(50, buffer)([[1] * length])


def test_sdpos_teacher_sees_feedback_and_a_passing_sibling_but_never_the_answer_itself():
    tree = tree_of(node("0", 1, code="right = 1"), node("1", 0, code="wrong", feedback="It broke."))
    algorithm = Sdpo()
    algorithm.prompter = PROMPTER
    solved, failed = algorithm.examples([tree])
    told = TOKENIZER.decode(failed.teacher_prompt_ids)
    assert all(part in told for part in (TASK.prompt, "right = 1", "It broke."))
    assert (solved.weight, failed.weight, "wrong\n" in told) == (0, 1, False)


@pytest.mark.parametrize("teacher", ["live", "frozen"])
@pytest.mark.parametrize("moved", [False, True])
def test_sdpos_gradient_equals_trls(tiny, tmp_path, teacher, moved):
    rng = random.Random(0)
    lone_pass = [
        node("0", 1, code="a"),
        node("1", 0, feedback="no"),
        node("2", 0, feedback="never"),
    ]
    two_passes = [node("0", 1, code="b"), node("1", 1, code="c"), node("2", 0, feedback="wrong")]
    for item in lone_pass + two_passes:
        item.prompt_ids = PROMPTER.prompt_ids(TASK)
        item.completion_ids = [rng.randrange(256) for _ in range(rng.randint(1, 10))]
        item.sampler_logprobs = [0.0] * len(item.completion_ids)
    algorithm = Sdpo()
    algorithm.prompter = PROMPTER
    examples = list(algorithm.examples([tree_of(*lone_pass), tree_of(*two_passes)]))

    settings = {
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": "none",
    }
    kind = "live" if teacher == "live" else "base"
    config = SDPOConfig(str(tmp_path), temperature=0.8, teacher_model_kind=kind, **settings)
    prompts = Dataset.from_dict({"prompt": ["?"]})
    theirs = SDPOTrainer(str(tiny()), lambda **_: [], config, prompts, processing_class=TOKENIZER)
    theirs.current_gradient_accumulation_steps = 1
    batch = {"self_distillation_mask": torch.tensor([example.weight for example in examples])}
    for part, side in (("prompt", "left"), ("teacher_prompt", "left"), ("completion", "right")):
        ids = [torch.tensor(getattr(example, f"{part}_ids")) for example in examples]
        batch[f"{part}_ids"] = pad(ids, padding_side=side)
        batch[f"{part}_mask"] = pad([torch.ones_like(item) for item in ids], padding_side=side)
    for theirs_name, part in (("teacher_input_ids", "ids"), ("teacher_attention_mask", "mask")):
        batch[theirs_name] = torch.cat(
            [batch[f"teacher_prompt_{part}"], batch[f"completion_{part}"]], 1
        )

    ours, frozen = prepare(tiny_model(), 0.8), prepare(tiny_model(), 0.8)
    if moved:  # so that a frozen teacher is no longer the policy
        ours.load_state_dict(tiny_model(seed=1).state_dict())
        theirs.model.load_state_dict(ours.state_dict())
    other = (lambda: contextlib.nullcontext(frozen)) if teacher == "frozen" else None
    Update(examples, Accelerator(cpu=True), pack_tokens=200).backward(ours, teacher=other)
    theirs.compute_loss(theirs.model.train(), batch).backward()
    torch.testing.assert_close(gradients(ours), gradients(theirs.model), rtol=1e-3, atol=1e-5)


def tasks_of(*sizes):
    return [
        replace(TASK, task_id=f"{number}/{index}", metadata={"task_set": number})
        for number, size in enumerate(sizes)
        for index in range(size)
    ]


def draw(tasks, count, step=1, round_number=0):
    return Draw(tasks, count, step, round_number, 0, 0, random.Random(0))


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 9)), min_size=2, max_size=4))
def test_sets_are_mixed_by_weight_and_each_is_gone_through_evenly(sets):
    sizes, weights = zip(*sets, strict=True)
    tasks, sampler, counts = tasks_of(*sizes), AdaptiveOrder(train_task_weights=weights), Counter()
    for step in range(sum(weights)):
        counts.update(item.task_id for item in sampler.propose(draw(tasks, 3, step + 1)))
        restored = AdaptiveOrder(train_task_weights=weights)
        restored.load_state_dict(copy.deepcopy(sampler.state_dict()))
        sampler = restored
    for number, weight in enumerate(weights):
        own = [counts[item.task_id] for item in tasks if item.metadata["task_set"] == number]
        assert (sum(own), max(own) - min(own) <= 1) == (3 * weight, True)


def test_a_task_rests_when_always_or_never_solved_and_is_then_tried_again():
    tasks, sampler = tasks_of(3), AdaptiveOrder(set_aside_after=2, set_aside_steps=3)
    outcomes = dict(zip((item.task_id for item in tasks), [(1, 1), (0, 0), (0, 1)], strict=True))
    proposed = []
    for step in range(1, 9):
        chosen = sampler.propose(draw(tasks, 3, step))
        proposed.append({item.task_id for item in chosen})
        sampler.observe(
            [
                tree_of(*map(node, "01", outcomes[item.task_id]), task=item, step=step)
                for item in chosen
            ]
        )
    assert [len(ids) for ids in proposed[:5]] == [3, 3, 1, 1, 1]
    assert (proposed[2], set().union(*proposed[5:7])) == ({"0/2"}, set(outcomes))
    assert (proposed[7], sampler.metrics()) == ({"0/2"}, {"set_aside": 2})


def test_dynamic_sampling_takes_trees_with_a_signal_up_to_its_limit():
    trees = [
        tree_of(node("0", 1), node("1", 1)),
        tree_of(node("0", 0, penalty=1.0), node("1", 0)),
        tree_of(node("0", 0), node("1", 0.5)),
        tree_of(node("0", 0), node("1", 0), node("0.0", 1), node("0.1", 1)),
    ]
    sampler = AdaptiveOrder(dynamic_sampling=True, dynamic_sampling_rounds=2)
    assert [*map(sampler.accept, trees)] == [*map(has_signal, trees)] == [False, False, True, True]
    assert [len(sampler.propose(draw(tasks_of(5), 2, 1, n))) for n in range(4)] == [2, 2, 2, 0]
