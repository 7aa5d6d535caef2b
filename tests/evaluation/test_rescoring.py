"""An evaluation records all that decides its result, and a change is redone or refused."""

import contextlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import ASSERTS, RIGHT, ScriptedSampler, fenced, row, task, write_rows
from tiny_models import byte_tokenizer

from murphy.common.files import read_journal
from murphy.evaluation.evaluate import evaluate
from murphy.evaluation.records import EvalSettings, Manifest, read_episodes
from murphy.models.model_facts import ModelFacts
from murphy.rewards import Scorer
from murphy.rollout.conversation import Prompts
from murphy.rollout.sampled_model import SampledModel
from murphy.scripts.main import main
from murphy.tasks.task import digest_of

TASKS = [task(ASSERTS, task_id="plain"), task(ASSERTS, task_id="numpy", prompt="With numpy.")]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A scorer whose runtime has no numpy."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    with Scorer(folder) as scorer:
        yield scorer


@pytest.fixture
def run(tiny):
    """Evaluates a scripted model. Returns its pass rate, and how many answers it gave."""
    settings = EvalSettings(iterations=1, max_completion_length=100)
    chat_format = ModelFacts.read(tiny()).chat_format(settings.max_completion_length, False)

    def script(prompt, _):
        return fenced("import numpy\n" * ("numpy" in prompt) + RIGHT)

    def run(folder, scorer):
        sampler = ScriptedSampler(byte_tokenizer(), script)
        model = SampledModel(sampler, chat_format, settings.sampling)
        manifest = Manifest(folder.name, "m", "t", ["plain", "numpy"], digest_of(TASKS), settings)
        opened = (lambda: contextlib.nullcontext(model), lambda: contextlib.nullcontext(scorer))
        summary = evaluate(manifest, TASKS, folder, *opened, Prompts())
        return summary["iterations"][0]["pass@1"], len(sampler.prompts)

    return run


@pytest.mark.parametrize("was_recorded", [True, False])
def test_only_what_a_mended_runtime_changes_is_redone(run, bare, scorer, tmp_path, was_recorded):
    assert run(tmp_path, bare) == (0.5, 2)
    if not was_recorded:
        replace(Manifest.load(tmp_path), runtime=None).save(tmp_path)
    assert (run(tmp_path, scorer), run(tmp_path, scorer)) == ((1.0, 1), (1.0, 0))
    assert Manifest.load(tmp_path).runtime == scorer.fingerprint
    assert sorted(episode.task_id for episode in read_episodes(tmp_path)) == ["numpy", "plain"]
    (replaced,) = read_journal(tmp_path / "replaced.jsonl")
    assert replaced["attempts"][0]["reason"] == "missing_library"


def test_compare_refuses_another_runtime_sampler_or_dtype(run, bare, scorer, tmp_path, capsys):
    first, second = tmp_path / "a", tmp_path / "b"
    run(first, bare), run(second, scorer)
    compare = ["compare", str(first), str(second)]
    assert main(compare) == 1
    assert "The runtime differs" in capsys.readouterr().err
    run(first, scorer)
    assert main(compare) == 0
    for part, values in {"sampler": ("vLLM", "transformers"), "dtype": ("a", "b")}.items():
        for folder, value in zip((first, second), values, strict=True):
            replace(Manifest.load(folder), **{part: value}).save(folder)
        assert main(compare) == 1
        assert f"The {part} differs" in capsys.readouterr().err
        replace(Manifest.load(first), **{part: None}).save(first)  # not known
        assert main(compare) == 0


def test_another_dtype_or_chat_template_is_refused(tiny, tmp_path, capsys):
    model = shutil.copytree(tiny(), tmp_path / "model")
    tasks = write_rows(tmp_path / "tasks.jsonl", [row(ASSERTS)])
    command = f"eval {model} --tasks {tasks} --out {tmp_path}/out --max-completion-length 4".split()
    assert main([*command, "--bf16", "false"]) == 0
    stored = json.loads((tmp_path / "out" / "eval.json").read_text())
    assert (stored["sampler"], stored["dtype"]) == ("transformers", "float32")
    assert main([*command, "--bf16", "true"]) == 1
    assert "dtype was 'float32', is 'bfloat16'" in capsys.readouterr().err
    template = model / "chat_template.jinja"
    template.write_text("Be brief. " + template.read_text())
    assert main([*command, "--bf16", "false"]) == 1
    assert "model_files was" in capsys.readouterr().err
