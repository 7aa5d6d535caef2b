"""Trains with real vLLM, and compares the sampler with the new weights and the old at each step.

Run as a script for vLLM in process, which patches classes and so needs a process of its own.
"""

import asyncio
import copy
import importlib.util
import json
import re
import sys
from unittest.mock import MagicMock, call

import torch
from tiny_models import plain_logprobs
from tool_calls import calling_model, check_a_real_call
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback

from murphy.evaluation.records import read_episodes
from murphy.rollout.samplers import vllm_sampler
from murphy.rollout.samplers.base import Request, SamplerError, StopText
from murphy.train import MurphyConfig, MurphyTrainer
from murphy.train.engine.weights import PolicyWeights

PROMPT = [index % 200 for index in range(300)]  # longer than a block of the prefix cache


def answers(folder):
    """Servers drop special tokens and broken characters in their own ways."""
    first = [item.attempts[0] for item in read_episodes(folder)]
    return [
        (re.sub(r"<\|\w+\|>|[^ -~]", "", item.response), item.prompt_tokens, item.completion_tokens)
        for item in first
    ]


def evaluation(model, out, *flags):
    return [
        "eval",
        str(model),
        "--tasks",
        "starter:test",
        "--limit",
        "3",
        "--max-completion-length",
        "12",
        "--out",
        str(out),
        *flags,
    ]


class Compare(TrainerCallback):
    def __init__(self, path):
        self.old = AutoModelForCausalLM.from_pretrained(path)
        self.gaps, self.worker = [], MagicMock()

    def on_step_end(self, args, state, control, model, **_):
        rollouts = self.trainer.session.rollouts
        rollouts.sync(state.global_step)
        self.sampler = rollouts.sampler
        completion = asyncio.run(
            self.sampler.sample(Request(PROMPT, 16, (), seed=1, temperature=0.8))
        )
        sampled = torch.tensor(completion.logprobs)
        with torch.no_grad():
            self.gaps.append(
                [
                    float((plain_logprobs(item, PROMPT, completion.ids, 0.8) - sampled).abs().max())
                    for item in (model, self.old)
                ]
            )
        self.old.load_state_dict(
            copy.deepcopy(dict(PolicyWeights(model, False).module_tensors())), strict=False
        )
        self.check_a_text_stops_it()
        if state.global_step == args.max_steps and args.vllm_mode == "colocate":
            asyncio.run(self.check_more_prompts_than_one_pass_holds())
            if model.config.model_type == "qwen3":
                self.sampler.load(PolicyWeights(calling_model(), True), 98)
                check_a_real_call(self.sampler, calling_model())
            self.check_a_lost_update_is_noticed(model)
            self.pretend_to_sleep()

    def pretend_to_sleep(self):
        """vLLM cannot sleep on a CPU. Its executor still keeps the books, and must be woken."""
        executor = self.sampler._engine.model_executor
        executor.sleeping_tags = {"kv_cache"}
        worker = executor.driver_worker.worker
        worker.wake_up, worker.shutdown = self.worker.wake_up, self.worker.shutdown

    def check_a_text_stops_it(self):
        tokenizer = self.trainer.processing_class
        prompt = tokenizer.encode("```python\n")
        ids = asyncio.run(self.sampler.sample(Request(prompt, 16, (), 1, 0.8))).ids
        letters = [tokenizer.decode([token]) for token in ids]
        letter = next(
            text
            for text in letters[:-2]
            if text.isascii() and text.isprintable() and len(text) == 1
        )
        request = Request(prompt, 16, (), 1, 0.8, stop_text=StopText(letter, lambda _: False))
        end = next(place for place, text in enumerate(letters, 1) if letter in text)
        assert asyncio.run(self.sampler.sample(request)).ids == ids[:end]

    async def check_more_prompts_than_one_pass_holds(self):
        requests = (Request(PROMPT[:126], 2, (), seed=seed) for seed in range(72))
        assert {
            len(item.ids) for item in await asyncio.gather(*map(self.sampler.sample, requests))
        } == {2}

    def check_a_lost_update_is_noticed(self, model):
        class OneTensorLost(PolicyWeights):
            def tensors(self, dtype):
                return (
                    (name, tensor)
                    for name, tensor in super().tensors(dtype)
                    if "layers.1.self_attn.o_proj" not in name
                )

        try:
            self.sampler.load(OneTensorLost(model, False), 99)
        except SamplerError as error:
            assert "checksums differ" in str(error)
        else:
            raise AssertionError("the lost tensor went unnoticed")


def train_and_compare(options, scorer=None):
    compare = Compare(options["model_name_or_path"])
    compare.trainer = MurphyTrainer(
        args=MurphyConfig(**options), scorer=scorer, callbacks=[compare]
    )
    compare.trainer.train()
    assert len(compare.gaps) == options["max_steps"]
    if options.get("use_vllm"):
        assert compare.worker.mock_calls == [call.wake_up(tags=["kv_cache"]), call.shutdown()]
    if options.get("bf16"):
        assert all(new < 0.1 and 3 * new < old for new, old in compare.gaps), compare.gaps
    else:
        assert all(new < 1e-3 < 1e-2 < old for new, old in compare.gaps), compare.gaps
    print("largest log-prob gap to the new and to the old weights:", compare.gaps)


def import_qwen3_5_without_torchvision():
    """PyPI has no torchvision for a CPU's torch. vLLM imports it, but only for images."""
    vllm_sampler._set_environment()
    import vllm

    absent = ("torchvision", "torchvision.transforms", "torchvision.transforms.v2")
    sys.modules.update(dict.fromkeys(absent, MagicMock()))
    from vllm.model_executor.models import qwen3_5

    for name in absent:
        del sys.modules[name]
    for kind in (qwen3_5.Qwen3_5ForConditionalGeneration, qwen3_5.Qwen3_5ForCausalLM):
        vllm.ModelRegistry.register_model(kind.__name__, kind)  # or a subprocess would import it


if __name__ == "__main__":
    for run in map(json.loads, sys.argv[1:]):
        kind = AutoConfig.from_pretrained(run["model_name_or_path"]).model_type
        if kind == "qwen3_5" and not importlib.util.find_spec("torchvision"):
            import_qwen3_5_without_torchvision()
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        train_and_compare(run)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
