"""Fails when a private part of a library moves, or is used outside the one file for that."""

import ast
import inspect

import pytest
import trl.trainer.utils
from accelerate import Accelerator
from helpers import ROOT
from tiny_models import tiny_model
from transformers import Trainer

from murphy.train.engine import internals

OVERRIDDEN = {
    "_get_output_dir": ("_save_checkpoint", ["self", "trial"]),
    "_load_from_checkpoint": ("_prepare_for_training", ["self", "resume_from_checkpoint"]),
    "_prepare_for_training": ("_inner_training_loop", ["self"]),
    "_maybe_log_save_evaluate": ("_run_epoch", ["self", "tr_loss", "grad_norm"]),
}


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_trainer_still_calls_the_methods_that_we_override(name):
    caller, parameters = OVERRIDDEN[name]
    assert f"self.{name}(" in inspect.getsource(getattr(Trainer, caller))
    assert (
        list(inspect.signature(getattr(Trainer, name)).parameters)[: len(parameters)] == parameters
    )


def test_the_other_private_parts_are_there():
    assert "self._tr_loss.item()" in inspect.getsource(Trainer._finalize_training)
    assert "learning_rate=learning_rate" in inspect.getsource(Trainer._run_epoch)
    assert list(inspect.signature(Trainer._save_checkpoint).parameters) == [
        "self",
        "model",
        "trial",
    ]
    assert all(hasattr(Trainer, name) for name in internals.UNUSED_METHODS)
    assert internals.attention_in_use(tiny_model()) == "sdpa"
    with internals.other_head(lambda *_: None, tile=7):
        assert trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE == 7
    assert list(inspect.signature(internals.ChunkedLogProbFunction.forward).parameters)[1:9] == [
        *("hidden", "weight", "bias", "targets", "temperature", "chunk_size"),
        *("final_logit_softcapping", "logit_scale"),
    ]
    accelerator = Accelerator(cpu=True)
    for last in (False, True):
        internals.mark_last_backward(accelerator, last)
        assert accelerator.sync_gradients == last


def private_names(tree):
    """Private attributes of other objects, private imports, and private members of Trainer."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            is_documented = ast.unparse(node) == "os._exit"
            if not is_documented and (not is_own or hasattr(Trainer, node.attr)):
                yield node.attr
        elif isinstance(node, ast.FunctionDef) and hasattr(Trainer, node.name):
            yield node.name
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (alias.name for alias in node.names)


def test_no_other_file_touches_one():
    paths = [
        path for name in ("train", "rollout", "evaluation") for path in ROOT.glob(f"{name}/**/*.py")
    ]
    for path in paths:
        tree = ast.parse(path.read_text())
        own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        fields = (node.target for node in ast.walk(tree) if isinstance(node, ast.AnnAssign))
        own |= {ast.unparse(field) for field in fields}
        own -= set(dir(Trainer))
        private = {name for name in private_names(tree) if name[0] == "_" and name[1] != "_"}
        assert bool(private - own) == (path.name == "internals.py"), (path, private - own)
