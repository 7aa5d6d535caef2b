"""Checks that are short runs of the real trainer, with the starter tasks and the real sandbox."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch
from transformers import TrainerCallback

from ...models.loading import wants_vllm
from ...rollout.tree import Node
from ...tasks.task import Task
from ..config import MurphyConfig
from ..planning.hardware import GIB
from ..planning.memory import MemoryPlan, plan_memory
from ..trainer import MurphyTrainer
from .measures import peak_bytes
from .server import vllm_server
from .setting import Finding, Setting, judged

# On average a token. Rounding to bf16 gives hundredths, and other random weights about 1.
_LARGEST_GAP = 0.1
_PLAN_TOLERANCE = 1.1
_QUICK_VLLM = {"use_vllm": True, "vllm_engine_kwargs": {"enforce_eager": True}}  # compiles nothing


def check_training(setting: Setting) -> Iterator[Finding]:
    """Two steps as a recipe would make them, and their peak beside the plan's."""
    args, trainers = _fitting_config(setting), []
    measured = peak_bytes(lambda: trainers.append(_trained(args)), setting.device)
    plan, last = trainers[0].plan.memory(), _metrics(trainers[0])[-1]
    yield _judge_run(trainers[0], "training")
    speed = last["tokens/generated"] / last["time/rollout"]
    yield "ok", "sampling", f"{speed:,.0f} tokens a second with {plan.sampler}, scoring included"
    yield judge_peak(measured, plan)


def judge_peak(measured: int, plan: MemoryPlan) -> Finding:
    """The plan is for the longest rows, so a run may well take less."""
    planned = plan.peak - plan.phases["update"].get("reserve", 0)  # which is not for tensors
    text = f"tensors took {measured / GIB:.3g} GiB at most, and {planned / GIB:.3g} were planned"
    return judged(measured <= _PLAN_TOLERANCE * planned, "memory plan", text)


def check_sync(setting: Setting) -> Iterator[Finding]:
    """An adapter is merged on its way to vLLM in process, which sleeps between rollouts."""
    sleeps = setting.device.type == "cuda"
    args = _fitting_config(setting, use_peft=True, vllm_enable_sleep_mode=sleeps, **_QUICK_VLLM)
    yield _judge_run(_trained(args), "sync")


def check_resume(setting: Setting) -> Iterator[Finding]:
    """A second trainer must start with exactly what the first ended with, and make its step."""
    options = {"use_peft": True, "use_vllm": False, "save_strategy": "steps"}
    first = _trained(_config(setting, max_steps=1, **options))
    saved, restored = _state_of(first.model, first.optimizer), _FirstState()
    second = _trained(_config(setting, **options), restored)
    found = restored.state
    same = sum(name in found and torch.equal(value, found[name]) for name, value in saved.items())
    steps = [row["step"] for row in _metrics(second)]
    text = f"{same} of {len(saved)} tensors of the adapter and the optimiser came back exactly"
    yield judged(same == len(saved) and steps == [1, 2], "resume", text)


def check_fsdp2(setting: Setting) -> Iterator[Finding]:
    """Each of two ranks calls it."""
    trainer = _trained(_fitting_config(setting, **(_QUICK_VLLM if wants_vllm(None) else {})))
    if trainer.is_fsdp_enabled:
        yield _judge_run(trainer, "fsdp2")
    else:
        yield "FAIL", "fsdp2", "accelerate did not shard the model"


def check_server(setting: Setting) -> Iterator[Finding]:
    """A vLLM server on the second GPU takes the weights over NCCL; on a CPU, from a folder."""
    with vllm_server(setting) as url:
        trainer = _trained(_config(setting, use_peft=True, vllm_server_base_url=url))
    yield _judge_run(trainer, "server")


def even_share(task: Task, node: Node) -> float:
    """A random model passes no test, so this reward gives its groups a signal."""
    return fmean(token % 2 == 0 for token in node.completion_ids)


def _config(setting: Setting, **options: Any) -> MurphyConfig:
    shape = setting.shape
    shared: dict[str, Any] = {
        "model_name_or_path": str(setting.model_path()),
        "output_dir": str(setting.work / "run"),
        "train_tasks": "starter:train",
        "check_repeats": 1,
        "reward": "binary",
        "num_generations": [shape.group_size] * 2,
        "prompts_per_step": 2,
        "max_completion_length": shape.answer_tokens,
        "max_context_length": shape.row_tokens,
        "pack_tokens": shape.row_tokens,
        "max_steps": 2,
        "learning_rate": 1e-5,
        "beta": 0.04,
        "bf16": setting.bf16,
        "gradient_checkpointing": True,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    return MurphyConfig(**shared | options)


def _fitting_config(setting: Setting, **options: Any) -> MurphyConfig:
    """Full fine-tuning if it fits, and else LoRA, which leaves vLLM more of a small card."""
    args = _config(setting, **options)
    if plan_memory(args).fits:
        return args
    return _config(setting, **options | {"use_peft": True, "vllm_gpu_memory_utilization": 0.45})


def _trained(args: MurphyConfig, *callbacks: TrainerCallback) -> MurphyTrainer:
    trainer = MurphyTrainer(args=args, reward_funcs=[even_share], callbacks=list(callbacks))
    trainer.train()
    return trainer


def _metrics(trainer: MurphyTrainer) -> list[dict[str, Any]]:
    return trainer.plan.store.folder.read_metrics()


def _judge_run(trainer: MurphyTrainer, subject: str) -> Finding:
    """The run itself has compared vLLM's checksums. Log-probs show what those cannot: order."""
    rows, sampler = _metrics(trainer), trainer.plan.sampler_kind
    gap = max(row["sampler/logprob_gap"] for row in rows)
    kind = "LoRA" if trainer.args.use_peft else "full fine-tuning"
    if not all(row["grad_norm"] > 0 for row in rows):
        return "FAIL", subject, f"{kind} had no gradient"
    sampler += " that sleeps" * trainer.args.vllm_enable_sleep_mode
    checksums = "" if sampler == "transformers" else "checksums agree, and "
    text = f"{kind} with {sampler}: {checksums}log-probs differ by {gap:.3f} a token"
    return judged(gap < _LARGEST_GAP, subject, text)


def _state_of(model: Any, optimizer: Any) -> dict[str, torch.Tensor]:
    """Copies of the trained weights, and of what the optimiser keeps for each."""
    state = {name: value for name, value in model.named_parameters() if value.requires_grad}
    for index, kept in optimizer.state_dict()["state"].items():
        state |= {f"{index}.{name}": value for name, value in kept.items()}
    return {name: value.detach().to("cpu", copy=True) for name, value in state.items()}


class _FirstState(TrainerCallback):
    """Notes the state that training begins with."""

    state: dict[str, torch.Tensor]

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self.state = _state_of(given["model"], given["optimizer"])
