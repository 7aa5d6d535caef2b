"""Whole runs on a GPU, with the transformers sampler. Run `pytest -m gpu`."""

import pytest
import torch
from tiny_models import ON_GPU, After, stop_after, trees_in, weights_in

from murphy.common.errors import MurphyError
from murphy.train.run.stopping import Stopped

pytestmark = pytest.mark.gpu
VARIANTS = {
    "murphy": {"beta": 0.1},
    "lora": {"beta": 0.1, "use_peft": True},
    "grpo": {"num_generations": [6], "num_iterations": 2},
    "focused": {"retry_parents": 2, "credit": "none", "distill_repairs": 0.5},
    "maxrl": {"num_generations": [6], "algorithm": "maxrl"},
    "sdpo": {"num_generations": [6], "algorithm": "sdpo", "teacher": "ema", "reward_funcs": []},
    "moe": {"kind": "qwen3_moe"},
    "window": {"kind": "olmo3"},
    "unpacked": {"kind": "qwen3_5"},
}


def answers(folder):
    return [node.completion_ids for tree in trees_in(folder, 1) for node in tree.nodes]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_in_float32_is_the_cpus(train, variant):
    options = VARIANTS[variant] | {"bf16": False, "learning_rate": 1e-5}
    on_cpu, on_gpu = train("cpu", **options), train("gpu", **options, **ON_GPU)
    assert answers(on_gpu) == answers(on_cpu)
    expected, found = on_cpu.read_metrics()[0], on_gpu.read_metrics()[0]
    assert found["grad_norm"] > 0
    for name in ("loss", "grad_norm", "entropy"):
        assert found[name] == pytest.approx(expected[name], rel=2e-3, abs=1e-5), name


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_run_in_bf16_resumes_and_evaluates(train, variant):
    options = VARIANTS[variant] | ON_GPU | {"max_steps": 4, "learning_rate": 1e-4}
    options |= {"eval_tasks": "starter:test", "eval_iterations": 2, "eval_repeats": 1}
    with pytest.raises(Stopped):
        train(callbacks=stop_after(2), **options)
    rows = train(**options).read_metrics()
    steps = [row for row in rows if "grad_norm" in row]
    assert [(row["step"], row["grad_norm"] > 0) for row in steps] == [
        (n, True) for n in (1, 2, 3, 4)
    ]
    assert max(row["sampler/logprob_gap"] for row in steps) < 0.05
    assert any("eval/iter_2" in row for row in rows)


def test_a_lack_of_memory_is_named_and_the_run_goes_on_later(train):
    options = ON_GPU | {"max_steps": 3, "bf16": False, "learning_rate": 1e-5}

    def take_the_memory():
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.0)

    try:
        with pytest.raises(MurphyError, match=r"ran out of memory.*pack_tokens"):
            train(callbacks=[After(1, take_the_memory)], **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    resumed, whole = train(**options), train("whole", **options)
    torch.testing.assert_close(weights_in(resumed.path), weights_in(whole.path))
