"""The memory plan against measured bytes, and the shipped recipes against their hardware."""

import itertools
import logging
import random
import re
import shlex
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
import yaml
from backbones import BACKBONES, CARD_GIB, shape
from tiny_models import arguments, byte_tokenizer, config, tiny_model
from transformers import AutoConfig
from trl.kernels.chunked_logprob import ChunkedLogProbFunction

from murphy.common.errors import InputError
from murphy.common.hub import HubError
from murphy.common.yaml_files import read_yaml
from murphy.models.attention import with_attention
from murphy.rollout.tree import Node
from murphy.scripts.main import main
from murphy.train import MurphyTrainer
from murphy.train.checkup.measures import peak_bytes
from murphy.train.config.recipes import COMBINED, CONFIGS, parse_config, shipped_names
from murphy.train.engine import cpu_head
from murphy.train.engine.forward import row_logprobs
from murphy.train.engine.packing import pack
from murphy.train.engine.row_attention import SegmentAttention
from murphy.train.planning.default_recipe import default_recipe
from murphy.train.planning.hardware import GIB
from murphy.train.planning.memory import plan_memory

SMALL = {
    "qwen3": shape(128, 384, 3, 4, 2, vocab_size=4096),
    "llama": shape(96, 512, 4, 3, 1, vocab_size=2048),
    "olmo2": shape(192, 512, 2, 6, 6, vocab_size=1024),
    "qwen3_moe": shape(128, 384, 2, 4, 2, vocab_size=1024, moe_intermediate_size=96, num_experts=8),
    "qwen3_5": shape(128, 384, 2, 4, 2, vocab_size=1024),
}


def plan_of(line, launcher=()):
    args = parse_config([*shlex.split(line), "--dry_run"])
    return plan_memory(args, BACKBONES[args.model_name_or_path], launcher=launcher)


def gib(plan, term, phase="update"):
    return plan.phases[phase].get(term, 0) / GIB


def bytes_of(tensors):
    return sum(tensor.nbytes for tensor in tensors)


def measured_terms(trainer, row):
    """The trainer's own models and optimiser, in the second pass of a step."""
    model, cpu = trainer.model.train(), torch.device("cpu")
    share = trainer.plan.memory().is_packed
    base = model.get_base_model() if trainer.args.use_peft else model
    if trainer.args.gradient_checkpointing:
        model.gradient_checkpointing_enable()

    def autocast():
        return torch.autocast("cpu", enabled=trainer.args.bf16)

    def whole():
        with autocast():
            logprobs = row_logprobs(model, row, cpu, share)[0]
        logprobs.sum().backward()

    def layers():
        ids = {
            name: torch.tensor(getattr(row, name))[None] for name in ("input_ids", "position_ids")
        }
        attention = with_attention(SegmentAttention(row, cpu)) if share else {"use_cache": False}
        with autocast():
            total = base.model(**ids, **attention)[0].sum()
        total.backward()

    def head():
        with autocast():
            outputs = cpu_head.plain_head(hidden, weight, labels, 1.0)
            tiled = None, labels, 1.0, cpu_head.TILE, None, 1.0, ("entropy",)
            outputs = outputs or ChunkedLogProbFunction.apply(hidden, weight, *tiled)
        outputs[0].sum().backward()

    weight, labels = base.lm_head.weight, torch.tensor(row.labels)
    hidden = torch.randn(len(row), weight.shape[1], dtype=weight.dtype, requires_grad=True)
    whole()
    optimizer = trainer.create_optimizer()
    optimizer.step()
    reference = trainer.models.frozen
    return {
        "weights": bytes_of(model.parameters()),
        "gradients": bytes_of(item.grad for item in model.parameters() if item.grad is not None),
        "optimiser": bytes_of(
            item for state in optimizer.state.values() for item in state.values()
        ),
        "reference": bytes_of(reference.parameters()) if reference else 0,
        "activations": peak_bytes(layers, cpu),
        "logits": peak_bytes(head, cpu),
    }, peak_bytes(whole, cpu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "trained", "as_on"),
    [
        *itertools.product(["qwen3", "llama", "olmo2"], ["full", "lora"], ["cpu", "gpu"]),
        ("qwen3_moe", "lora", "gpu"),
        ("qwen3_5", "full", "gpu"),
    ],
)
def test_each_term_is_within_a_tenth_of_the_measured_bytes(kind, trained, as_on, tmp_path):
    """Both with a CPU's defaults, and with a GPU's: bf16 and gradient checkpointing."""
    tiny_model(kind, **SMALL[kind]).save_pretrained(tmp_path / "model")
    byte_tokenizer().save_pretrained(tmp_path / "model")
    defaults = dict.fromkeys(["bf16", "gradient_checkpointing"], as_on == "gpu")
    lora = {"use_peft": True, "lora_r": 4} if trained == "lora" else {}
    args = config(tmp_path / "model", tmp_path / "run", beta=0.1, **lora, **defaults)
    trainer, rng = MurphyTrainer(args=args), random.Random(0)
    answers = [[index, *rng.choices(range(256), k=39)] for index in range(8)]
    if kind == "qwen3_5":  # which is not packed
        answers = [list(itertools.chain(*answers))]
    (row,) = pack([Node(str(ids[0]), [1] * 64, ids) for ids in answers], 512)
    with torch.backends.mkldnn.flags(enabled=False):  # its scratch space differs from CPU to CPU
        measured, peak = measured_terms(trainer, row)

    plan = trainer.plan.memory()
    this_row = replace(
        plan.row, positions=len(row), keys=sum(len(path) for _, path in row.segments)
    )
    passes = {
        "activations": plan.sizes.activations(this_row),
        "logits": plan.sizes.logits(this_row),
    }
    planned = {name: (plan.phases["update"] | passes).get(name, 0) for name in measured}
    assert planned == pytest.approx(measured, rel=0.1)
    assert peak < 1.1 * sum(passes.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_names())
def test_every_recipe_fits_the_hardware_that_it_states(name):
    """A row of the table has a key for it, and a file a line such as `# Hardware: 1x24`."""
    row = read_yaml(COMBINED).get(name)
    text = f"# Hardware: {row['hardware']}" if row else (CONFIGS / f"{name}.yaml").read_text()
    stated, count, card = re.search(r"^# Hardware: (a CPU|(\d+)x(\d+))", text, re.M).groups()
    if stated == "a CPU":
        assert plan_memory(parse_config(["--config", name, "--use_cpu"])).peak < 16 * GIB
        return
    launcher = ["accelerate", "launch"]
    launcher += ["--config_file", f"{CONFIGS}/accelerate/fsdp2.yaml"] if count == "8" else []
    assert plan_of(f"--config {name} --gpus {count}x{CARD_GIB[card]}", launcher).verdict == "fits"


def test_vllms_share_is_counted_unless_it_sleeps_or_is_elsewhere():
    plan = plan_of("--config murphy-qwen3-1.7b --gpus 1x80")
    assert (plan.sizes.parameters, gib(plan, "vLLM's share")) == (1_720_574_976, 24)
    terms = [gib(plan, name) for name in ("weights", "gradients", "optimiser", "reference")]
    assert terms == pytest.approx([6.41, 6.41, 12.82, 3.2], abs=0.01)
    sleeping = plan_of("--config murphy --gpus 1x80 --vllm_enable_sleep_mode")
    assert [gib(sleeping, "vLLM's share", phase) for phase in sleeping.phases] == [24, 0, 0]
    served = plan_of("--config murphy --gpus 1x80 --vllm_server_base_url http://127.0.0.1:1")
    assert plan.peak - served.peak == pytest.approx(24 * GIB)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--config murphy-qwen3-1.7b --gpus 1x24", "the update phase takes"),
        ("--config grpo-qwen3-4b --gpus 1x80", "the update phase takes"),
        ("--config murphy-olmo2-7b --gpus 1x80", "the update phase takes"),
        (
            "--config murphy-qwen3-4b-1x80 --gpus 1x40 --vllm_gpu_memory_utilization 0.2",
            "vLLM needs",
        ),
        ("--config murphy --gpus 1x48 --gradient_checkpointing false", "the update phase takes"),
    ],
)
def test_each_remedy_is_accepted_and_fits(line, cause):
    problem, _, remedies = plan_of(line).verdict.partition(". It would fit with ")
    assert re.match(rf"does not fit on \d+x\d+, as {cause}", problem)
    assert remedies
    for remedy in remedies.split("; or with "):
        assert plan_of(f"{line} {remedy}").fits, remedy


@pytest.mark.parametrize(
    ("line", "changes", "fits"),
    [
        ("--config murphy-qwen3-1.7b-1x24 --gpus 1x24", {}, True),
        ("--config murphy-qwen3-1.7b-1x24 --gpus 1x14", {"vllm_enable_sleep_mode": True}, True),
        ("--config murphy-qwen3-1.7b --gpus 1x24", {"pack_tokens": 2048}, False),
        ("--config murphy-qwen3-1.7b --gpus 1x24 --pack_tokens 4096", {}, False),
    ],
)
def test_the_plan_sets_only_what_the_user_has_not(line, changes, fits):
    plan = plan_of(line)
    assert (plan.changes, plan.fits) == (changes, fits)


def test_a_run_on_a_cpu_turns_on_gradient_checkpointing_to_fit(tiny, tmp_path, monkeypatch, caplog):
    def made(**options):
        return MurphyTrainer(args=config(tiny(), tmp_path, **options))

    monkeypatch.setattr("murphy.train.planning.memory_use._RESERVE", (0, 0))
    assert not made().args.gradient_checkpointing
    peaks = [made(gradient_checkpointing=on).plan.memory().peak for on in (True, False)]
    monkeypatch.setattr("murphy.train.planning.hardware._ram", lambda: sum(peaks) / 2)
    with caplog.at_level(logging.INFO):
        trainer = made()
    assert "the run sets --gradient_checkpointing true" in caplog.text
    assert trainer.args.gradient_checkpointing
    assert trainer.plan.store.config["gradient_checkpointing"]
    assert not made(gradient_checkpointing=False).args.gradient_checkpointing


@pytest.mark.parametrize(
    ("flags", "recipe"),
    [
        ("--use_cpu", "quickstart"),
        ("--dry_run --gpus 1x16", "quickstart"),
        ("--dry_run --gpus 1x22", "murphy-qwen3-1.7b-1x24"),
        ("--dry_run --gpus 4x40", "murphy-qwen3-1.7b-1x24"),
        ("--dry_run --gpus 1x79", "murphy-qwen3-1.7b-1x80"),
        ("--dry_run --gpus 2x140", "murphy-qwen3-1.7b-1x80"),
        ("--dry_run --gpus 8x79", "murphy-qwen3-1.7b-8x80"),
    ],
)
def test_without_a_recipe_or_a_model_one_is_chosen_that_fits(flags, recipe):
    args = parse_config([*flags.split(), "--seed", "5"], lambda given: default_recipe(given)[0])
    assert (args.output_dir, args.seed) == (f"runs/{recipe}", 5)
    assert plan_memory(args, BACKBONES.get(args.model_name_or_path)).fits


def test_the_chosen_recipe_is_named_and_a_model_keeps_it_away(tiny, tmp_path, capsys):
    assert main(["train", "--use_cpu", "--dry_run"]) == 0
    assert "For a CPU, this is `--config quickstart`" in capsys.readouterr().err
    assert main(["train", *arguments(tiny(), tmp_path), "--dry_run"]) == 0
    assert "--config quickstart" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "bytes_a_parameter"),
    [
        ("ddp", [4, 4, 8]),
        ("fsdp2", [0.5, 0.5, 1]),
        ("zero2", [2, 0.25, 1.5]),
        ("zero3", [0.25, 0.25, 1.5]),
    ],
)
def test_a_launcher_decides_what_is_divided(name, bytes_a_parameter):
    launcher = ["accelerate", "launch", f"--config_file={CONFIGS}/accelerate/{name}.yaml"]
    plan = plan_of("--config murphy-olmo2-7b --gpus 8x80", launcher)
    terms = [plan.phases["update"][term] for term in ("weights", "gradients", "optimiser")]
    assert [size / plan.sizes.parameters for size in terms] == bytes_a_parameter
    assert (plan.fits, "launch fsdp2" in plan.verdict) == (name != "ddp", name == "ddp")


def test_a_dry_run_needs_only_the_config_and_ends_with_the_verdict(tmp_path, capsys):
    BACKBONES["Qwen/Qwen3-1.7B"].save_pretrained(tmp_path)
    last_lines = []
    for recipe in ("murphy-qwen3-1.7b-1x24", "murphy-qwen3-1.7b"):
        line = f"train --config {recipe} --model_name_or_path {tmp_path} --dry_run --gpus 1x24"
        assert main(line.split()) == 0
        printed = capsys.readouterr().out
        assert yaml.safe_load(printed)["memory estimate, GiB"]["update"]["vLLM's share"] > 7
        last_lines.append(printed.splitlines()[-1])
    assert last_lines[0] == "verdict: fits"
    assert re.fullmatch(r"verdict: does not fit.*--use_peft true.*", last_lines[1])


def test_tasks_that_cannot_be_fetched_leave_the_memory_plan(tiny, tmp_path, capsys, monkeypatch):
    failure = Mock(side_effect=HubError("cannot reach the hub"))
    monkeypatch.setattr("murphy.train.run.plan.load_task_sets", failure)
    words = ["train", *arguments(tiny(), tmp_path), "--dry_run"]
    with pytest.warns(UserWarning, match="only the memory is planned: cannot reach"):
        assert main([*words, "--gpus", "1 X 24GB"]) == 0
    assert capsys.readouterr().out.endswith("verdict: fits\n")
    assert main(words) == 1


@pytest.mark.parametrize("kind", ["gemma3n_text", "gemma4", "mamba"])
def test_configs_of_other_builds_are_planned(kind):
    """They have sizes that differ by layer, other names for them, or a nested text config."""
    args = parse_config(["--config", "murphy", "--dry_run", "--gpus", "64x800"])
    plan = plan_memory(args, AutoConfig.for_model(kind))
    assert (plan.fits, 0.01 < gib(plan, "activations") < 20) == (True, True)


def test_a_run_is_refused_before_its_weights_are_read(tmp_path, capsys):
    huge = shape(16384, 1 << 21, 4, 128, 8, vocab_size=128256)
    AutoConfig.for_model("llama", **huge).save_pretrained(tmp_path / "model")
    byte_tokenizer().save_pretrained(tmp_path / "model")
    assert main(["train", *arguments(tmp_path / "model", tmp_path / "run")]) == 1
    assert "weights, gradients and optimiser alone take 6" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("gpus", "warns"), [("1x1", True), ("1x24", False)])
def test_a_run_that_may_not_fit_gets_a_warning(tiny, tmp_path, caplog, gpus, warns):
    with caplog.at_level(logging.WARNING):
        MurphyTrainer(args=config(tiny(), tmp_path, gpus=gpus))
    assert ("does not fit on 1x1" in caplog.text) == warns


@pytest.mark.parametrize("gpus", ["24", "0x24", "1x0", "1x-4", "1xnan", "H100", "1x24x2"])
def test_gpus_that_cannot_be_read_are_refused(gpus):
    with pytest.raises(InputError, match="count x GiB"):
        plan_of(f"--config murphy --gpus {gpus}")
