import contextlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import ASSERTS, ROOT, row, write_rows
from local_hub import TOKEN, local_hub
from tiny_models import CHATML, config, plain_logprobs, trees_in, weights_in
from transformers import AutoModelForCausalLM

from murphy.common.errors import InputError
from murphy.evaluation.exports import ExportRecord
from murphy.evaluation.origin import Origin
from murphy.evaluation.records import Manifest, read_episodes
from murphy.evaluation.runs import RunFolder
from murphy.evaluation.trained_files import trained_files
from murphy.rollout.prompts import Templates
from murphy.scripts.main import main
from murphy.train import MurphyTrainer
from murphy.train.export import export_run
from murphy.train.export.public_names import public_piece, public_tasks

TEMPLATES = {"system": "Sé breve.\n```\n---", "task": "Task: {{ prompt }}  \n"}
VIEW = ROOT / "examples" / "error_line.py"


@pytest.fixture(scope="module")
def project(tiny, scorer, tmp_path_factory):
    """A user's folder, with a full run and a LoRA run that were given relative paths."""
    root = tmp_path_factory.mktemp("project")
    base = shutil.copytree(tiny(), root / "base")
    (base / "README.md").write_text("---\nlicense: mit\n---\n")
    (root / "data" / "add").mkdir(parents=True)
    (root / "data" / "add" / "prompt.md").write_text("Write add(a, b).")
    (root / "data" / "add" / "test_add.py").write_text(ASSERTS)
    (root / "data" / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    write_rows(root / "held.jsonl", [row(task_id="held", prompt="Sum two numbers.")])
    (root / "words.yaml").write_text(json.dumps(TEMPLATES))
    common = {"train_tasks": "data", "prompts_per_step": 1, "save_steps": 1, "temperature": 0.8}
    common |= {"learning_rate": 1e-2, "num_generations": [3, 1], "allow_overlap": True}
    full = {"templates": "words.yaml", "response_prefix": "Sure:", "retry_view": "feedback"}
    full |= {"eval_tasks": str(root / "held.jsonl"), "eval_iterations": 2, "eval_steps": 1}
    with contextlib.chdir(root):
        for name, options in {
            "full": full | {"load_best_model_at_end": True, "metric_for_best_model": "iter_1"},
            "lora": {"use_peft": True},
        }.items():
            args = config("base", f"runs/{name}", **common | options)
            MurphyTrainer(args=args, scorer=scorer).train()
    (root / "words.yaml").write_text("task: 'Changed since. {{ prompt }}'")
    return root


@pytest.fixture(scope="module")
def published(tiny, tmp_path_factory):
    """The options of one small step, from weights that are bf16 values, as published ones are."""
    folder = shutil.copytree(tiny(), tmp_path_factory.mktemp("published") / "base")
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    small = {"num_generations": [3], "prompts_per_step": 1, "max_train_tasks": 1, "max_steps": 1}
    return {"model_name_or_path": str(folder), **small}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path / "hub-cache") as hub:
        yield hub


def export(run, out, *options):
    return main(["export", str(run), "--out", str(out), *map(str, options)])


def evaluate(model, project, out):
    command = ["eval", str(model), "--tasks", str(project / "held.jsonl"), "--out", str(out)]
    assert main([*command, "--python", sys.executable, "--feedback", "all"]) == 0
    return Manifest.load(out), read_episodes(out)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def flat(weights):
    return torch.cat([weights[name].detach().float().flatten() for name in sorted(weights)])


def gap_to_the_run(folder, run, step):
    """The weights of one step sampled the next step's trees."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    nodes = [node for tree in trees_in(RunFolder(run), step + 1) for node in tree.nodes]
    with torch.no_grad():
        ours = [plain_logprobs(model, one.prompt_ids, one.completion_ids, 0.8) for one in nodes]
    sampled = [value for node in nodes for value in node.sampler_logprobs]
    return float((torch.cat(ours) - torch.tensor(sampled)).abs().max())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["full", "lora"])
def test_an_export_has_the_runs_logprobs_in_plain_transformers(project, tmp_path, name):
    run = project / "runs" / name
    assert export(run / "checkpoint-1", tmp_path, "--dtype", "float32") == 0
    assert gap_to_the_run(tmp_path, run, 1) < 1e-4 < 1e-2 < gap_to_the_run(project / "base", run, 1)
    files = files_in(tmp_path)
    assert files == ExportRecord.find(tmp_path).files
    assert not [name for name in files if name.startswith(("adapter_", "optimizer", "training"))]
    assert json.loads((tmp_path / "config.json").read_text())["use_cache"]
    for file in files:
        assert not re.search(f"{project.parent}|{ROOT}".encode(), (tmp_path / file).read_bytes())
    assert "--dtype float32" in (tmp_path / "README.md").read_text()


@pytest.mark.slow
def test_the_adapter_lies_beside_the_model_and_goes_with_its_export(project, tmp_path, hub):
    run, out = project / "runs" / "lora", tmp_path / "out"
    assert export(run / "checkpoint-1", out, "--push", "me/coder") == 0
    assert sorted(hub.files["me/coder", "main"]) == files_in(out)
    with contextlib.chdir(project):  # where its base is
        trained_files(str(out / "adapter")).save_merged(tmp_path / "whole", torch.float32)
    assert gap_to_the_run(tmp_path / "whole", run, 1) < 1e-4

    assert export(project / "runs" / "full", out, "--overwrite", "--push", "me/coder") == 0
    assert sorted(hub.files["me/coder", "main"]) == files_in(out)
    assert not (out / "adapter").exists()
    (out / "adapter").mkdir()
    (out / "adapter" / "adapter_config.json").write_text("mine")
    with pytest.raises(InputError, match="no part of the export"):
        export_run(run, out, overwrite=True)
    assert (out / "adapter" / "adapter_config.json").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(("lora", "bf16"), [(True, True), (True, False), (False, False)])
def test_a_small_step_is_kept_by_whatever_holds_it_in_bf16(published, tmp_path, train, lora, bf16):
    """vLLM rounds a float32 model to the nearest bf16 values."""
    rate = 1e-5 if lora else 2e-6
    run = train(use_peft=lora, bf16=bf16, learning_rate=rate, **published).path
    exact = export_run(run, tmp_path / "exact", dtype="float32")
    base = flat(weights_in(Path(published["model_name_or_path"])))
    change = flat(weights_in(exact)) - base

    def kept(weights):
        return float((flat(weights).bfloat16() - base).dot(change) / change.dot(change))

    assert kept(weights_in(exact)) < 0.3
    assert kept(weights_in(export_run(run, tmp_path / "out"))) == pytest.approx(1, abs=0.1)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out").dtype == torch.bfloat16
    if lora:  # as an older export has it
        record = json.loads((exact / "murphy.json").read_text())
        del record["has_fine_changes"]
        (exact / "murphy.json").write_text(json.dumps(record))
    for folder in (run, exact):
        evaluated = trained_files(str(folder)).load(torch.bfloat16)
        torch.testing.assert_close(
            dict(evaluated.named_parameters()), weights_in(tmp_path / "out"), rtol=0, atol=0
        )


@pytest.mark.slow
def test_a_whole_model_trained_in_bf16_ships_as_its_trainer_rounded_it(published, tmp_path, train):
    run = train(bf16=True, **published).path
    out = export_run(run, tmp_path / "out")
    torch.testing.assert_close(weights_in(out), weights_in(run), rtol=0, atol=0)
    for folder in (run, out):
        evaluated = dict(trained_files(str(folder)).load(torch.bfloat16).named_parameters())
        assert torch.equal(flat(evaluated), flat(weights_in(run)).bfloat16().float())


@pytest.mark.parametrize(("checkpoint", "step"), [(None, 1), ("best", 1), ("last", 2), (2, 2)])
def test_the_chosen_step_gives_its_weights_and_results(project, tmp_path, checkpoint, step):
    """No step solves anything, so the earliest is the best, and is the run's final model."""
    run = RunFolder(shutil.copytree(project / "runs" / "full", tmp_path / "run"))
    for number in (0, 1, 2):
        path = run.evaluation(number) / "summary.json"
        path.write_text(path.read_text().replace('"pass@1": 0.0', f'"pass@1": 0.{number}5'))
    (run.checkpoint(2) / "optimizer.pt").unlink()
    out = export_run(run.path, tmp_path / "out", checkpoint=checkpoint, dtype="bf16")
    torch.testing.assert_close(
        flat(weights_in(out)), flat(weights_in(run.checkpoint(step))), rtol=2**-7, atol=0
    )
    assert AutoModelForCausalLM.from_pretrained(out).dtype == torch.bfloat16
    card = (out / "README.md").read_text()
    assert re.findall(r"\| (Before training|This model) \| ([\d.]+)", card) == [
        ("Before training", "5.0"),
        ("This model", f"{step}5.0"),
    ]
    assert ("chosen as the best" in card) == (step == 1)


@pytest.mark.slow
def test_an_export_is_evaluated_as_its_run_is_also_from_the_hub(project, tmp_path, hub):
    run, out = project / "runs" / "full", tmp_path / "out"
    hub.create('{"organization": "me", "name": "coder"}')
    hub.files["me/coder", "main"] = {"adapter_config.json": b"{}", "LICENSE": b"mine"}
    assert export(run, out, "--dtype", "float32") == 0
    (out / "notes.txt").write_text("not for the hub")
    with (out / "README.md").open("a") as card:
        card.write("A line of my own.\n")
    assert export(run, out, "--dtype", "float32", "--push", "me/coder") == 0
    own = {name: (out / name).read_bytes() for name in ExportRecord.find(out).files}
    assert hub.files["me/coder", "main"] == own | {"LICENSE": b"mine"}
    assert own["README.md"].endswith(b"A line of my own.\n")
    assert b"\nname = 'me/coder'\n" in own["README.md"]

    expected, episodes = evaluate(run, project, tmp_path / "of-run")
    settings = expected.protocol
    assert (settings.templates, settings.response_prefix, settings.retry_view) == (
        Templates(**TEMPLATES).digest,
        "Sure:",
        "feedback",
    )
    for number, model in enumerate((out, "me/coder")):
        manifest, others = evaluate(model, project, tmp_path / str(number))
        assert (manifest.protocol, manifest.train_seed, others) == (settings, 42, episodes)
        assert manifest.licenses == {"base": "mit", "data": "cc-by-nc-4.0"}

    results = ["--evaluations", tmp_path / "of-run", tmp_path / "0", "--overwrite"]
    assert export(run, out, *results, "--dtype", "float16") == 0
    assert (len(ExportRecord.find(out).results), (out / "notes.txt").exists()) == (4, True)
    with pytest.raises(InputError, match="neither the weights of step 2"):
        export_run(run, tmp_path / "other", checkpoint=2, evaluations=[tmp_path / "of-run"])


def test_the_cards_example_asks_as_training_did_and_its_recipe_trains(project, tmp_path, train):
    run = RunFolder(project / "runs" / "full")
    card = (export_run(run.path, tmp_path / "coder") / "README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["license"] == "mit"
    assert "| Training data | `data` | `cc-by-nc-4.0` |" in card
    assert "does not allow commercial use" in card
    with contextlib.chdir(tmp_path):
        exec(re.search(r"(`{3,})python\n(.*?)\n\1\n", card, re.S)[2], names := {})
    assert names["inputs"].input_ids[0].tolist() == trees_in(run, 1)[0].nodes[0].prompt_ids

    recipe = yaml.safe_load(re.search(r"```yaml\n(.*?)```", card, re.S)[1])
    assert recipe.pop("reward_funcs") == ["tiny_models.py:low_ids"]
    assert recipe["templates"] == "words.yaml"
    with contextlib.chdir(project):
        again = train(**recipe | {"templates": str(tmp_path / "coder" / "templates.yaml")})
    torch.testing.assert_close(weights_in(again.path), weights_in(run.checkpoint(2)))


def test_a_base_with_an_unusual_template_and_generation_config_exports(published, tmp_path, train):
    base = shutil.copytree(published["model_name_or_path"], tmp_path / "base")
    (base / "generation_config.json").write_text('{"temperature": 0.7}')
    no_system = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    (base / "chat_template.jinja").write_text(no_system + CHATML + "{{ 'Hm.' if think }}")
    run = train(**published | {"model_name_or_path": str(base)}, use_peft=True, thinking=True)
    card = (export_run(run.path, tmp_path / "coder") / "README.md").read_text()
    with contextlib.chdir(tmp_path):
        exec(re.search(r"(`{3,})python\n(.*?)\n\1\n", card, re.S)[2], names := {})
    assert (names["prompt"][-3:], names["model"].generation_config.temperature) == ("Hm.", 0.7)


@pytest.mark.slow
def test_a_chain_of_runs_is_traced_to_its_backbone(project, tmp_path, train):
    first = export_run(project / "runs" / "lora", tmp_path / "first")
    warm = train(
        "warm",
        model_name_or_path=str(first),
        warm_start=["references"],
        max_completion_length=400,
        max_steps=1,
        reward_funcs=[],
        num_generations=[8, 8],
    )
    last = train(
        "last", model_name_or_path=str(warm.path), max_steps=1, retry_view=f"{VIEW}:ErrorLine"
    )
    out = export_run(last.path, tmp_path / "out")
    record = ExportRecord.find(out)
    assert [(stage.method, stage.steps) for stage in record.stages] == [
        ("MURPHY", 2),
        ("supervised warm start", 1),
        ("MURPHY", 1),
    ]
    assert (record.backbone, record.licenses) == (
        "base",
        {"base": "mit", "data": "cc-by-nc-4.0", "starter:train": "apache-2.0"},
    )
    assert "have not been evaluated" in (out / "README.md").read_text()
    assert not re.search(f"{tmp_path}|{ROOT}", (out / "murphy.json").read_text())
    with pytest.raises(InputError, match="its own retry view") as refusal:
        Origin.of(str(out)).prompts()
    view = (
        Origin.of(str(out)).prompts(None, re.search('"(.*)"', str(refusal.value))[1])[0].retry_view
    )
    assert type(view).__name__ == "ErrorLine"


def test_templates_that_a_run_did_not_store_must_be_unchanged(project, tmp_path):
    root = shutil.copytree(project, tmp_path / "moved")
    run = RunFolder(root / "runs" / "full")
    manifest = json.loads(run.manifest.read_text())
    del manifest["templates"]  # as in format 1
    run.manifest.write_text(json.dumps(manifest | {"finished": False}))
    with pytest.raises(InputError, match=r"moved/words\.yaml holds other templates"):
        export_run(run.path, tmp_path / "out")
    (root / "words.yaml").write_text(json.dumps(TEMPLATES))
    out = export_run(run.path, tmp_path / "out", dtype="float32")
    assert Origin.of(str(out)).templates() == Templates(**TEMPLATES)
    torch.testing.assert_close(weights_in(out), weights_in(run.checkpoint(2)))


def test_mistakes_end_in_a_message_and_lose_nothing(project, tmp_path, hub, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(project / "runs" / "lora", "run")
    (tmp_path / "run/checkpoint-1/adapter_model.safetensors").write_bytes(b"cut")
    hub.create('{"organization": "me", "name": "public"}')
    assert export("run", "out") == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for command, message in {
        "nowhere --out new": "the folder does not exist",
        "out --out new": "it has no run.json",
        "run --out run --overwrite": "but no export",
        "run --out run/run.json": "run/run.json: Not a directory",
        "run --out out --dtype float32": "holds another export (step 2",
        "run --out new --dtype int8": "dtype must be one of",
        "run --out new --checkpoint best": "has kept no best checkpoint",
        "run --out new --checkpoint 7": "its checkpoints: 1, 2",
        "run --out new --evaluations run": "holds no finished evaluation",
        "run --out out --overwrite --checkpoint 1": "cannot read the weights in",
        "run --out out --push me/public --private": "exists and is public",
        "nowhere --out new --push me/never": "the folder does not exist",
    }.items():
        assert main(["export", *command.split()]) == 1
        assert message in capsys.readouterr().err.splitlines()[-1], command
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert export("run", "out", "--push", "me/new") == 1
    assert "hf auth login" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert list(hub.private) == ["me/public"]


def test_push_to_hub_uploads_the_export_and_nothing_else(train, hub, monkeypatch, tmp_path):
    options = {"push_to_hub": True, "hub_private_repo": True, "hub_revision": "v1", "max_steps": 1}
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(InputError, match="hf auth login"):
        train("coder", **options)
    assert not RunFolder(tmp_path / "coder").read_metrics()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    run = train("coder", **options)
    files = hub.files["me/coder", "v1"]
    assert (hub.private, hub.files["me/coder", "main"]) == ({"me/coder": True}, {})
    assert sorted(files) == json.loads(files["murphy.json"])["files"]
    exported = export_run(run.path, tmp_path / "out") / "model.safetensors"
    assert files["model.safetensors"] == exported.read_bytes()
    assert not any(TOKEN.encode() in data for data in files.values())


def test_push_to_hub_takes_the_arguments_of_transformers(tiny, scorer, hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    trainer = MurphyTrainer(args=config(tiny(), tmp_path / "coder", max_steps=1), scorer=scorer)
    trainer.train()
    assert trainer.push_to_hub("Done", False, TOKEN, "v2").result().endswith("/me/coder")
    assert "model.safetensors" in hub.files["me/coder", "v2"]


def test_public_names_hold_no_path_or_key(tmp_path):
    pieces = {
        "/home/ann/judge.py:Judge(key=sk_1, limit=2)": "judge.py:Judge(key=..., limit=2)",
        '{"name": "lib.x:Y", "urls": ["http://a:b@c/it\'s"]}': "lib.x:Y(urls=[...])",
        "<Y(path='/home/ann'), given in code>": "<Y(path=...), given in code>",
        "murphy(credit=mers)": "murphy(credit='mers')",
    }
    assert {text: public_piece(text) for text in pieces} == pieces
    sets = {
        "/home/ann/tasks:train": ("tasks:train", None),
        "secret/tasks.jsonl": ("tasks.jsonl", None),
        "ann/tasks:train": ("ann/tasks:train", "ann/tasks"),
        "MBPP:train": ("mbpp:train", "google-research-datasets/mbpp"),
    }
    assert {spec: public_tasks(spec, tmp_path / "absent") for spec in sets} == sets
