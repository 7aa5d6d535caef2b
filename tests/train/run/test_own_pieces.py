"""Users' own pieces in real runs: their state, their identity, and their mistakes."""

import asyncio
import math
import random
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from helpers import ROOT, row, write_rows
from peft import LoraConfig
from tiny_models import config, low_ids, stop_after, trees_in, weights_in

from murphy.common.errors import InputError
from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.scripts.main import main
from murphy.train import (
    Algorithm,
    Allocation,
    DapoLoss,
    Example,
    Grpo,
    Loss,
    MurphyTrainer,
    PieceError,
    RetryView,
    ShuffledOrder,
    TaskSampler,
)
from murphy.train.run.stopping import Stopped

EXAMPLES = ROOT / "examples"


class Counting:
    """Makes a piece's answers depend on how many steps it has seen."""

    steps = 0

    def observe(self, trees):
        self.steps += 1

    def metrics(self):
        return {"steps": self.steps}

    def state_dict(self):
        return {"steps": self.steps}


class Tasks(Counting):  # no subclass of the protocol, and it uses the global generator
    asked = 0

    def propose(self, draw):
        self.asked += 1
        return [random.choice(draw.tasks[self.asked + self.steps :])]

    def state_dict(self):
        return {"steps": self.steps, "asked": self.asked}


class Retries(Counting, Allocation):
    def children(self, tree, failures):
        return [2 * (index == self.steps % 3) for index in range(len(failures))]


class View(Counting, RetryView):
    def show(self, task, history):
        return [replace(history[-1], feedback="!" * self.steps)]


class Scaled(Counting, Grpo):
    def advantages(self, siblings):
        return np.array(super().advantages(siblings), dtype=np.float32) * (1 + self.steps)


@dataclass(kw_only=True)
class Weighted(Counting, DapoLoss):
    size: float = 1.0

    def token_losses(self, tokens):
        return super().token_losses(tokens) + self.size * self.steps * tokens.entropy


def all_five():
    pieces = {"task_sampler": Tasks(), "allocation": Retries([3, 2]), "retry_view": View()}
    return {**pieces, "algorithm": Scaled, "loss": Weighted(size=0.01), "max_steps": 4}


@pytest.mark.slow
def test_every_pieces_state_is_saved_as_it_was_before_an_abandoned_step(train):
    whole = train("whole", **all_five())
    with pytest.raises(Stopped):
        train(callbacks=stop_after(2), **all_five())
    resumed = train(**all_five())
    torch.testing.assert_close(weights_in(resumed.path), weights_in(whole.path), rtol=0, atol=0)
    for option in ("task_sampler", "allocation", "retry_view", "algorithm", "loss"):
        assert [item[f"{option}/steps"] for item in resumed.read_metrics()] == [1, 2, 3, 4]
    assert resumed.read_manifest()["config"]["loss"].startswith("<Weighted(")
    (resumed.checkpoint(4) / "pieces.pt").unlink()
    longer = train(**all_five() | {"max_steps": 5})  # from the checkpoint before
    assert [item["loss/steps"] for item in longer.read_metrics()] == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_built_in_pieces_by_name_train_as_the_released_options_do(train):
    released = train("released", credit="none", loss_type="dapo", epsilon=0.1)
    pieces = {"task_sampler": ShuffledOrder(), "allocation": "fixed", "algorithm": "grpo"}
    named = train(loss="dapo(epsilon=0.1)", **pieces)
    torch.testing.assert_close(weights_in(named.path), weights_in(released.path), rtol=0, atol=0)


def piece(base, *arguments, **methods):
    return type("Mine", (base,), methods)(*arguments)


def making(**changes):
    def examples(self, trees):
        return [Example.from_node(node, **changes) for node in trees[0].nodes]

    return {"algorithm": piece(Algorithm, examples=examples)}


def computing(function, **methods):
    return {"loss": piece(Loss, token_losses=lambda self, tokens: function(tokens), **methods)}


def allocating(function):
    children = {"children": lambda self, tree, failures: function(failures)}
    return {"allocation": piece(Allocation, [3, 2], **children)}


def proposing(function, **methods):
    return {
        "task_sampler": piece(TaskSampler, propose=lambda self, draw: function(draw), **methods)
    }


NONSENSE = {
    "proposed 3 tasks": proposing(lambda draw: draw.tasks[:3]),
    "proposed no task": proposing(lambda draw: []),
    "not one of the objects": proposing(lambda draw: [draw.tasks[0].task_id]),
    "None from `accept`": proposing(lambda draw: draw.tasks[:1], accept=lambda *_: None),
    "7 children, with 6 left": allocating(lambda failures: [7, 0, 0]),
    "1 counts for 3 failures": allocating(lambda failures: [1]),
    "-1 as a number": allocating(lambda failures: [-1, 0, 0]),
    "KeyError.*test_own_pieces.py, line": allocating(lambda failures: {}[1]),
    "expected a list of Turn": {"retry_view": piece(RetryView, show=lambda *_: "text")},
    "advantage = nan": making(advantage=math.nan),
    "advantage of length 99": making(advantage=[1.0] * 99),
    "weight = -1": making(weight=-1),
    "mask of length 0": making(mask=[]),
    "outside the model's vocabulary": making(prompt_ids=[320]),
    "no list of one or more token ids": making(completion_ids="text"),
    "None in place of an Example": {"algorithm": piece(Algorithm, examples=lambda *_: None)},
    "nan for a token": computing(lambda tokens: tokens.logprobs.sqrt()),
    "the shape \\[\\]": computing(lambda tokens: tokens.logprobs.sum()),
    "without a gradient": computing(lambda tokens: tokens.old_logprobs),
    "the denominator 0": computing(lambda tokens: tokens.logprobs, denominator=lambda *_: 0),
    "the metric x = nan": computing(
        lambda tokens: tokens.logprobs, metrics=lambda _: {"x": math.nan}
    ),
    "a checkpoint cannot hold": computing(id, state_dict=lambda _: {"x": defaultdict(lambda: 0)}),
    "has no `token_losses`": {"loss": piece(object)},
}


@pytest.mark.slow
@pytest.mark.parametrize("message", NONSENSE)
def test_a_piece_that_returns_nonsense_is_named(train, message):
    (option,) = NONSENSE[message]
    with pytest.raises(PieceError, match=f"^the {option} Mine .*{message}"):
        train(**NONSENSE[message])


def test_a_sampler_that_never_fills_a_step_is_stopped(train, monkeypatch):
    monkeypatch.setattr("murphy.train.step.MAX_ROUNDS", 3)
    with pytest.raises(PieceError, match="has not filled step 1 in 3 rounds"):
        train(**proposing(lambda draw: draw.tasks[:1], accept=lambda *_: False))


@pytest.mark.slow
def test_a_piece_that_fails_later_leaves_the_run_saved(train, tmp_path):
    class Late(Counting, Loss):
        def token_losses(self, tokens):
            return tokens.logprobs / (1 - self.steps // 2)

    with pytest.raises(PieceError, match="the loss Late returned -inf"):
        train(loss=Late())
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [1]


@pytest.mark.slow
def test_state_that_a_checkpoint_cannot_hold_is_warned_of(train, caplog):
    def propose(self, draw):
        self.step, self.seen = draw.step, [object()]
        return draw.tasks[: draw.count]

    train(task_sampler=piece(TaskSampler, propose=propose))
    assert caplog.text.count("which a checkpoint cannot hold") == 1
    assert "Mine has changed its seen" in caplog.text


@pytest.mark.slow
def test_losses_made_anew_for_each_example_share_one_denominator(train):
    def examples(self, trees):
        return [replace(item, loss=DapoLoss()) for item in Grpo().examples(trees)]

    own = train(algorithm=piece(Algorithm, examples=examples)).read_metrics()[0]
    expected = train("plain", algorithm="grpo", loss="dapo").read_metrics()[0]
    assert own["grad_norm"] == pytest.approx(expected["grad_norm"])


@pytest.mark.slow
def test_changed_code_or_arguments_are_refused_but_a_file_may_move(train, tmp_path):
    path = shutil.copy(EXAMPLES / "entropy_bonus.py", tmp_path / "a.py")
    train(loss=f"{path}:EntropyBonus(bonus=0.1)", max_steps=1)
    with pytest.raises(InputError, match=r"loss was EntropyBonus\(bonus=0.1\), is .*0.2"):
        train(loss=f"{path}:EntropyBonus(bonus=0.2)")
    moved = path.rename(tmp_path / "b.py")
    train(loss=f"{moved}:EntropyBonus(bonus=0.1)")
    moved.write_text(moved.read_text().replace("-gain - ", "-gain + "))
    with pytest.raises(InputError, match="the code of loss has changed"):
        train(loss=f"{moved}:EntropyBonus(bonus=0.1)", max_steps=3)
    folder = train(loss=f"{moved}:EntropyBonus(bonus=0.1)", max_steps=3, allow_code_changes=True)
    assert folder.tree_steps() == [1, 2, 3]


@pytest.mark.slow
def test_what_is_given_in_code_is_part_of_the_run(train):
    def in_code(scale=1, rank=2, size=1.0, steps=2):
        given = {"reward_funcs": [lambda task, node: scale * len(node.response)]}
        given["peft_config"] = LoraConfig(r=rank, target_modules=["q_proj", "v_proj"])
        return train(given=given, loss=Weighted(size=size), max_steps=steps)

    weights = weights_in(in_code(steps=1).path)
    assert {(name.split(".")[-3], min(value.shape)) for name, value in weights.items()} == {
        ("q_proj", 2),
        ("v_proj", 2),
    }
    for change, message in (
        ("scale", "code of reward_funcs"),
        ("rank", "peft_config"),
        ("size", "loss"),
    ):
        with pytest.raises(InputError, match=f"other settings .*{message}"):
            in_code(**{change: 3})
    assert in_code().tree_steps() == [1, 2]


def test_overriding_compute_loss_is_refused(tiny, tmp_path):
    class Mine(MurphyTrainer):
        def compute_loss(self, *_, **__):
            return torch.zeros(())

    with pytest.raises(InputError, match=r"`compute_loss`.*murphy\.train\.Loss"):
        Mine(args=config(tiny(), tmp_path))


def test_rewards_may_be_async_read_metadata_and_each_have_a_curve(train, tmp_path):
    loops = set()

    async def bonus(task, node):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return task.metadata["bonus"]

    def with_bonus(value):
        tasks = str(write_rows(tmp_path / "t.jsonl", [row(Bonus=value)]))
        given = {"reward_funcs": [bonus]}
        return train(train_tasks=tasks, reward_weights=[2, 0.5], given=given)

    folder = with_bonus(3)
    first = folder.read_metrics()[0]
    assert (first["rewards/bonus"], first["rewards/tests"], len(loops)) == (3, 0, 1)
    assert first["reward"] == pytest.approx(2 * first["rewards/low_ids"] + 1.5)
    with pytest.raises(InputError, match="train_tasks was"):
        with_bonus(4)


@pytest.mark.slow
def test_a_failing_reward_ends_the_run_saved_or_leaves_its_node_out(train, tmp_path):
    def flaky(task, node):
        return 1 / (node.id != "1" or node.version == 0) * low_ids(task, node)

    with pytest.raises(InputError, match=r"flaky failed on .*ZeroDivisionError"):
        train(reward_funcs=[flaky])
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [1]
    folder = train(reward_funcs=[flaky], reward_errors="missing", credit="mars")
    assert [item["missing"] for item in folder.read_metrics()] == [0, 2]
    for tree in trees_in(folder, 2):
        first, missing, last = tree.nodes[:3]
        assert (missing.missing, missing.advantage, first.advantage) == (
            True,
            0,
            pytest.approx(-last.advantage),
        )


@pytest.mark.slow
def test_evaluation_inherits_the_view_unless_told_otherwise(train, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(EXAMPLES)
    folder = train(retry_view="error_line.py:ErrorLine", max_steps=1)
    in_code = train("in-code", retry_view=View(), max_steps=1)
    monkeypatch.chdir(tmp_path)

    def retry_tokens(run, out, *flags):
        options = f"--tasks starter:test --limit 1 --iterations 2 --out {out}".split()
        assert main(["eval", str(run.path), *options, *flags]) == 0
        first, retry = read_journal(tmp_path / out / "episodes.jsonl")[0]["attempts"]
        return retry["prompt_tokens"] - first["prompt_tokens"]

    dialogue = retry_tokens(folder, "a", "--retry-view", "dialogue")
    assert (
        dialogue
        > retry_tokens(folder, "b")
        > retry_tokens(folder, "c", "--retry-view", "blind")
        == 0
    )
    assert retry_tokens(folder, "c", "--feedback", "resample") == 0  # it is the same evaluation
    assert main(["eval", str(in_code.path), "--tasks", "starter:test", "--out", "d"]) == 1
    assert "name one with --retry-view" in capsys.readouterr().err
