"""A short form of benchmarks/controlled.py: training must help, and for the right reason."""

import pytest
from controlled import METHODS, Study
from tiny_models import ON_GPU
from transformers import AutoModelForCausalLM

from murphy.evaluation.runs import RunFolder
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.train import Murphy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory, scorer):
    return Study(tmp_path_factory.mktemp("controlled"), scorer)


@pytest.fixture(scope="module")
def gain(study):
    before = study.evaluate(study.base, "validation", "Base")

    def after_training(name, method="MURPHY-MaRS", **options):
        model = study.train(name, learning_rate=3e-4, seed=1, **METHODS[method] | options)
        return study.evaluate(model, "validation", name) - before

    return after_training


@pytest.mark.parametrize("method", ["MURPHY-MaRS", "Focused"])
def test_training_raises_the_held_out_pass_rate(gain, method, device):
    options = ON_GPU if device == "cuda" else {}
    assert gain(f"{method}-{device}", method, **options) > 0.15


def test_it_does_so_on_samples_that_are_four_steps_stale(study, gain, monkeypatch):
    """A copy stands in for the server. benchmarks/staleness.py uses a real one."""
    sampler = TransformersSampler(AutoModelForCausalLM.from_pretrained(study.base), is_copy=True)
    monkeypatch.setattr("murphy.train.run.services._new_sampler", lambda *_, **__: sampler)
    assert gain("stale", vllm_server_base_url="http://127.0.0.1:1", max_staleness=4) > 0.15
    rows = RunFolder(study.folder / "runs" / "stale").read_metrics()
    assert [row["sampler/mean_staleness"] for row in rows] == [0, 1, 2, 3, 4, 4, 4, 4, 4, 4]


def test_flipped_advantages_lower_it(gain):
    class Flipped(Murphy):
        def advantages(self, siblings):
            return [-value for value in super().advantages(siblings)]

    assert gain("flipped", algorithm=Flipped) < 0
