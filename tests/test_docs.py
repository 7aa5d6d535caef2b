"""`python tests/test_docs.py` rewrites docs/options.md from the options' own help."""

import re
from dataclasses import MISSING, fields
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from helpers import ROOT

from murphy.rewards import load_tasks
from murphy.train.config import MurphyConfig, MurphyOptions
from murphy.train.config.validation import UNSUPPORTED

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=page.stem)
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def options_page():
    known = {item.name: item for item in fields(MurphyConfig)}
    lines = [
        "# Training options",
        "",
        "Give each as `--name value`, or as `name: value` in a recipe.",
        "",
    ]
    lines += ["| Option | Default | Meaning |", "|---|---|---|"]
    for item in (
        known[name] for name in (*MurphyOptions.__annotations__, *MurphyConfig.__annotations__)
    ):
        default = item.default_factory() if item.default is MISSING else item.default
        kind = get_type_hints(MurphyConfig)[item.name]
        choices = f" One of `{'`, `'.join(get_args(kind))}`." if get_origin(kind) is Literal else ""
        lines.append(
            f"| `{item.name}` | {'' if default in (None, []) else f'`{default}`'} | {item.metadata['help']}{choices} |"
        )
    lines += [
        "",
        "The other options of `transformers.TrainingArguments` and `trl.ModelConfig` apply too, "
        "such as `model_name_or_path`,",
    ]
    lines += [
        "`max_steps`, `eval_steps`, `seed`, `use_peft` and `lora_r`. These are refused:",
        "",
        "| Options | Because |",
        "|---|---|",
    ]
    for why in dict.fromkeys(UNSUPPORTED.values()):
        lines.append(
            f"| `{'`, `'.join(name for name in UNSUPPORTED if UNSUPPORTED[name] == why)}` | {why} |"
        )
    return "\n".join(lines) + "\n"


def test_the_options_page_is_current():
    assert (ROOT / "docs" / "options.md").read_text() == options_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    assert "verdict" in names or (tmp_path / "runs" / "example" / "adapter_config.json").exists()


def test_the_example_task_passes(tmp_path, scorer):
    (tmp_path / "t.jsonl").write_text(
        re.search(r"```json\n(.*?)```", (ROOT / "docs" / "tasks.md").read_text(), re.S)[1]
    )
    (task,) = load_tasks(tmp_path / "t.jsonl")
    assert (scorer.score(task, task.reference).passed, task.visible) == (2, ("test_1",))


if __name__ == "__main__":
    (ROOT / "docs" / "options.md").write_text(options_page())
