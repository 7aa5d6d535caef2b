"""A short form of benchmarks/controlled.py: training must help on held-out tasks, and for the right reason."""

import pytest
from controlled import METHODS, Study

from murphy.train import trainer
from murphy.train.engine import update


@pytest.fixture(scope="module")
def study(tmp_path_factory, scorer):
    return Study(tmp_path_factory.mktemp("controlled"), scorer)


@pytest.fixture(scope="module")
def gain(study):
    before = study.evaluate(study.base, "validation", "Base")

    def after_training(name):
        model = study.train(name, learning_rate=3e-4, seed=1, **METHODS["MURPHY-MaRS"])
        return study.evaluate(model, "validation", name) - before

    return after_training


def test_training_raises_the_held_out_pass_rate(gain):
    assert gain("right") > 0.15


def test_flipped_advantages_lower_it(gain, monkeypatch):
    def flipped(tree, args):
        update.judge(tree, args)
        for node in tree.nodes:
            node.advantage = -node.advantage

    monkeypatch.setattr(trainer, "judge", flipped)
    assert gain("flipped") < 0
