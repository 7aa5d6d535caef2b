"""A short form of benchmarks/controlled.py: training must help, and for the right reason."""

import pytest
from controlled import METHODS, Study

from murphy.train import Murphy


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
def test_training_raises_the_held_out_pass_rate(gain, method):
    assert gain(method, method) > 0.15


def test_flipped_advantages_lower_it(gain):
    class Flipped(Murphy):
        def advantages(self, siblings):
            return [-value for value in super().advantages(siblings)]

    assert gain("flipped", algorithm=Flipped) < 0
