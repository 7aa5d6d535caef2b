"""One turn of ours against `trl.GRPOTrainer`, on the completions that TRL sampled."""

import contextlib
import copy
from dataclasses import replace

import pytest
import torch
from accelerate import Accelerator
from datasets import Dataset
from helpers import task
from tiny_models import byte_tokenizer, gradients, random_trees, tiny_model
from trl import GRPOConfig, GRPOTrainer

from murphy.rewards import trl_reward
from murphy.rollout.tree import Node, Tree
from murphy.train import DapoLoss, Example, MurphyConfig
from murphy.train.config.pieces import Pieces
from murphy.train.engine.policy import prepare
from murphy.train.engine.row_loss import RowOutputs, TokenMeans, summed_loss
from murphy.train.engine.update import Update

REWARDS = [0, 0.5, 1, 0.25, 0.5, 0.5, 0.5, 0.5, 0, 0, 0, 1]
PROMPTS = Dataset.from_dict({"prompt": ["Add two numbers", "Sort", "Reverse a text, please"]})


def nudge(model, seed, size):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += size * torch.randn_like(parameter)


def backward(trees, model, args, reference=None, update=None):
    pieces = Pieces(args)
    made = pieces.algorithms[0].examples(trees)
    examples = [replace(example, loss=pieces.loss) for example in made]
    update = update or Update(examples, Accelerator(cpu=True), pack_tokens=args.pack_tokens)
    return update, update.backward(model, lambda: contextlib.nullcontext(reference), lambda: None)[
        1
    ]


@pytest.mark.parametrize("clipping", [False, True])
@pytest.mark.parametrize("beta", [0, 0.3])
@pytest.mark.parametrize(
    "settings",
    [
        {"loss_type": "grpo"},
        {"loss_type": "dr_grpo", "scale_rewards": "none"},
        {"loss_type": "dapo", "epsilon_high": 0.28},
        {"loss_type": "cispo", "epsilon_high": 1.2},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.02},
        {"loss_type": "dapo", "use_bias_correction_kl": False},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_gradients_equal_trls(tiny, tmp_path, settings, beta, clipping):
    shared = {
        **settings,
        "beta": beta,
        "temperature": 0.8,
        "max_completion_length": 10,
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
    }
    ends = {"eos_token_id": list(range(256, 300))}  # so that the lengths differ
    config = GRPOConfig(
        str(tmp_path),
        num_generations=4,
        per_device_train_batch_size=12,
        gradient_checkpointing=False,
        generation_kwargs=ends,
        **shared,
    )
    theirs = GRPOTrainer(str(tiny()), lambda completions, **_: REWARDS, config, PROMPTS)
    nudge(theirs.model, 1, 0.01)  # away from the reference
    theirs.model.train()
    theirs.current_gradient_accumulation_steps = 1
    batch = theirs._generate_and_score_completions([item for item in PROMPTS for _ in range(4)])
    for index, length in enumerate([3, 10, 1, 7] * 3):
        batch["completion_mask"][index, length:] = 0
    batch["num_items_in_batch"] = batch["completion_mask"].sum()

    def ids(kind, index):
        return batch[f"{kind}_ids"][index][batch[f"{kind}_mask"][index].bool()].tolist()

    nodes = [
        Node(
            str(i % 4),
            ids("prompt", i),
            ids("completion", i),
            [0.0] * len(ids("completion", i)),
            reward=REWARDS[i],
        )
        for i in range(12)
    ]
    trees, args = (
        [Tree("t", 1, nodes[start : start + 4]) for start in (0, 4, 8)],
        MurphyConfig(num_generations=4, pack_tokens=40, **shared),
    )
    ours, reference = prepare(tiny_model(), 0.8), prepare(tiny_model(), 0.8)
    ours.load_state_dict(theirs.model.state_dict())
    update, metrics = backward(trees, ours, args, reference)
    if clipping:  # a second pass over the same rollout, after the weights have moved
        whole = [
            torch.cat([batch[f"prompt_{part}"], batch[f"completion_{part}"]], 1)
            for part in ("ids", "mask")
        ]
        with torch.no_grad():
            batch["old_per_token_logps"] = theirs._get_per_token_logps_and_entropies(
                theirs.model, *whole, batch["completion_ids"].size(1)
            )[0]
        nudge(theirs.model, 2, 0.02)
        ours.load_state_dict(theirs.model.state_dict())
        ours.zero_grad()
        metrics = backward(trees, ours, args, reference, update)[1]
    theirs._compute_loss(theirs.model, batch).backward()
    assert (metrics["clip_ratio"] > 0.05) == clipping
    torch.testing.assert_close(gradients(ours), gradients(theirs.model), rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize("loss_type", ["grpo", "dr_grpo", "dapo"])
def test_masked_answers_leave_the_denominator_and_skipped_ones_stay(loss_type):
    model, args = (
        prepare(tiny_model(), 1.0),
        MurphyConfig(
            loss_type=loss_type,
            mask_truncated_completions=True,
            scale_rewards="none",
            credit="none",
            max_completion_length=9,
        ),
    )

    def gradient(trees):
        metrics = backward(trees, model, args)[1]
        return gradients(model), metrics["tokens/trained"]

    first, second = random_trees()
    for node in first.nodes + second.nodes:
        node.reward = node.advantage
    alone, trained = gradient([first])
    masked, silent, faint = (copy.deepcopy(second) for _ in range(3))
    for nodes in zip(masked.nodes, silent.nodes, faint.nodes, strict=True):
        nodes[0].truncated, nodes[1].reward, nodes[2].reward = True, 0.0, nodes[2].reward * 1e-11
    torch.testing.assert_close(gradient([first, masked])[0], alone)
    skipping, computing = gradient([first, silent]), gradient([first, faint])
    torch.testing.assert_close(skipping[0], computing[0])
    assert skipping[1] == trained < computing[1]


def test_the_samplers_ratio_is_truncated_per_token_and_logged_raw():
    logprobs = torch.tensor([-1.0, -1.0, -1.0], requires_grad=True)
    ratios = torch.tensor([0.5, 1.0, 10.0])
    sampled = Example(
        [1], [1, 2, 3], loss=DapoLoss(), sampler_logprobs=(-1 - ratios.log()).tolist()
    )
    outputs, means = RowOutputs(logprobs, torch.zeros(3), logprobs.detach()), TokenMeans()
    summed_loss(sampled.loss, [sampled], outputs, 3, means).backward()
    assert logprobs.grad.tolist() == pytest.approx([-0.5, -1, -3])
    logged = TokenMeans.means([means.totals()])
    assert (logged["sampler/ratio"], logged["sampler/truncated_share"]) == pytest.approx(
        (11.5 / 3, 1 / 3)
    )


def test_a_stock_trl_trainer_takes_our_reward(tiny, tmp_path, scorer):
    config = GRPOConfig(
        str(tmp_path),
        num_generations=2,
        per_device_train_batch_size=2,
        max_completion_length=4,
        max_steps=1,
        use_cpu=True,
        bf16=False,
        report_to="none",
        logging_steps=1,
        save_strategy="no",
    )
    rows = Dataset.from_list(
        [{"prompt": [{"role": "user", "content": task().prompt}], "task_id": "add"}]
    )
    trainer = GRPOTrainer(
        str(tiny()), trl_reward([task()], scorer), config, rows, processing_class=byte_tokenizer()
    )
    trainer.train()
    assert trainer.state.log_history[0]["rewards/unit_tests/mean"] == 0
