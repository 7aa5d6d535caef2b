"""The schedule of `max_staleness`, with samplers in this process that stand in for a server."""

import asyncio
import threading
import time

import pytest
import torch
from helpers import ScriptedSampler
from tiny_models import byte_tokenizer, config, stop_after, tiny_model, trees_in, weights_in

from murphy.common.errors import InputError
from murphy.evaluation.runs import RunFolder
from murphy.rollout.samplers.base import SamplerError
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.train import DapoLoss, Grpo, ShuffledOrder
from murphy.train.config.recipes import parse_config
from murphy.train.run.stopping import Stopped

pytestmark = pytest.mark.slow

URL = "http://127.0.0.1:1"  # never called, since each run is given a sampler
SMALL = {"num_generations": [2], "prompts_per_step": 1, "max_completion_length": 4}
AHEAD = {**SMALL, "vllm_server_base_url": URL, "max_staleness": 2, "max_steps": 5}
SCRIPTED = {**AHEAD, "max_logprob_gap": 100}


class Live(ScriptedSampler):
    """Its answers follow from the seed alone, so a run does not depend on timing."""

    loads_while_sampling = True

    def __init__(self):
        super().__init__(byte_tokenizer(), lambda _, request: "aé"[request.seed % 2] * 2)


class Choosy(ShuffledOrder):
    """Refuses every second step's first tree, and notes what it had seen at each proposal."""

    def __init__(self):
        self.observed, self.draws = 0, []

    def propose(self, draw):
        self.draws.append((draw.step, draw.round, self.observed))
        return super().propose(draw)

    def accept(self, tree):
        return tree.step % 2 == 1 or self.draws[-1][1] > 0

    def observe(self, trees):
        self.observed = trees[0].step

    def state_dict(self):
        return {"observed": self.observed, "draws": self.draws}


def test_a_slow_answer_holds_up_only_its_own_step(train):
    class Slow(Live):
        async def sample(self, request):
            began, is_third = self.version, len(self.requests) == 4
            completion = await super().sample(request)
            while is_third and self.version < began + 2:  # it ends once step 2 has been trained
                await asyncio.sleep(0.01)
            return completion

    folder = train(sampler=Slow(), **SCRIPTED)
    assert [row["sampler/staleness"] for row in folder.read_metrics()] == [0, 1, 2, 2, 2]


def test_proposals_lag_by_max_staleness_and_a_resumed_run_has_the_same(train, tmp_path):
    def run(name, **more):
        order = Choosy()
        options = {**SCRIPTED, "eval_tasks": "starter:test", "max_eval_tasks": 1, "eval_steps": 2}
        return train(name, sampler=Live(), task_sampler=order, **options | more), order.draws

    whole, draws = run("whole")
    firsts = [(step, 0, max(0, step - 3)) for step in range(1, 6)]
    assert sorted(draws) == sorted([*firsts, (2, 1, 1), (4, 1, 3)])
    assert whole.evaluation_steps() == [0, 2, 4, 5]
    with pytest.raises(Stopped):
        run("run", callbacks=stop_after(1))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rollouts")]
    with pytest.raises(InputError, match="max_staleness was 2, is 1"):
        run("run", max_staleness=1)
    resumed, resumed_draws = run("run")
    assert resumed_draws == draws
    tasks = [[(one.step, one.task_id) for one in trees_in(folder)] for folder in (whole, resumed)]
    assert tasks[0] == tasks[1]
    torch.testing.assert_close(weights_in(resumed.path), weights_in(whole.path), rtol=0, atol=0)


def test_stale_samples_are_weighted_and_only_fresh_ones_are_judged(train):
    examples, seen = [], []

    class Noted(Grpo):
        def examples(self, trees):
            examples.append(list(super().examples(trees))[:1])
            return examples[-1]

    class Watching(DapoLoss):
        def has_signal(self, example):
            return True

        def token_losses(self, tokens):
            seen.append((tokens.old_logprobs, tokens.sampler_weights))
            return super().token_losses(tokens) - tokens.logprobs

    sampler = TransformersSampler(tiny_model(), is_copy=True)
    folder = train(sampler=sampler, algorithm=Noted, loss=Watching, max_logprob_gap=1e-3, **AHEAD)
    assert [example.version for (example,) in examples] == [0, 0, 0, 1, 2]
    for (example,), (trained, weights) in zip(examples, seen, strict=True):
        ratio = (trained - torch.tensor(example.sampler_logprobs)).exp()
        torch.testing.assert_close(weights, ratio.clamp(max=3))
    first, *later = folder.read_metrics()
    assert first["sampler/fresh_logprob_gap"] == first["sampler/logprob_gap"] < 1e-4
    assert all(row["sampler/logprob_gap"] > 1e-2 for row in later)
    assert not any("sampler/fresh_logprob_gap" in row for row in later)
    with pytest.raises(SamplerError, match="max_logprob_gap"):
        train("stranger", sampler=Live(), loss=Watching, **AHEAD)


def test_no_rollout_runs_while_a_piece_is_called(train):
    ticks, overlaps = [], {}

    class Ticking(Live):
        async def sample(self, request):
            began, is_ahead = self.version, len(self.requests) >= 2
            completion = await super().sample(request)
            while is_ahead and self.version == began:  # all through the first step
                ticks.append(await asyncio.sleep(0.001))
            return completion

    def watch(hook):
        before = len(ticks)
        time.sleep(0.05)
        overlaps[hook] = overlaps.get(hook, 0) + len(ticks) - before
        return {}

    class Watchful(ShuffledOrder):
        def observe(self, trees):
            watch("observe")

        def metrics(self):
            return watch("metrics")

        def state_dict(self):
            return watch("state_dict")

    train(sampler=Ticking(), task_sampler=Watchful(), **SCRIPTED | {"max_steps": 2})
    assert ticks
    assert overlaps == {"observe": 0, "metrics": 0, "state_dict": 0}


def test_a_failure_ahead_ends_the_run_at_its_own_step_saved(train, tmp_path):
    class Failing(Live):
        async def sample(self, request):
            if len(self.requests) == 4:
                raise SamplerError("gone")
            return await super().sample(request)

    with pytest.raises(SamplerError, match="gone"):
        train(sampler=Failing(), **SCRIPTED)
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vllm_server_base_url": None}, "max_staleness needs `vllm_server_base_url`"),
        ({"vllm_importance_sampling_correction": False}, "max_staleness needs `vllm_importance"),
        ({"num_iterations": 2}, "max_staleness needs `num_iterations: 1`"),
        ({"max_staleness": -1}, "max_staleness must be greater than or equal to 0"),
        ({"vllm_server_base_url": [URL, f"{URL}/v1"]}, "names a server twice"),
        ({"vllm_server_base_url": [URL, "node:8000"]}, "'node:8000' is not a server's URL"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        config("model", "run", **AHEAD | changes)


@pytest.mark.parametrize("urls", [URL, [URL, "http://127.0.0.1:2"]])
def test_the_flag_takes_one_server_or_several(urls):
    words = [urls] if isinstance(urls, str) else urls
    assert parse_config(["--vllm_server_base_url", *words]).vllm_server_base_url == urls
