"""`python tests/test_docs.py` rewrites docs/options.md from the options' declarations."""

import re
from typing import Literal, get_args, get_origin

import pytest
from helpers import ROOT

from murphy.rewards import load_tasks
from murphy.train.config import MurphyConfig
from murphy.train.config.catalog import options_of
from murphy.train.config.options import MurphyOptions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONS = options_of(MurphyConfig)
INTRODUCTION = """# Training options

Give each as `--name value`, as `name: value` in a recipe, or as `MurphyConfig(name=value)`.
Those marked * may change when a run is continued. Task sets and templates go by their content, so
only their paths may."""


def blocks(language):
    return [
        pytest.param(code, id=page.stem)
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def marked(option):
    return f"`{option.name}`" + ("\\*" if option.declared.may_change else "")


def table(names):
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for option in map(OPTIONS.get, names):
        default = "" if option.default in (None, [], "") else f"`{option.default}`"
        meaning = option.declared.full_help
        if get_origin(option.kind) is Literal:
            meaning += f" One of `{'`, `'.join(get_args(option.kind))}`."
        rows.append(f"| {marked(option)} | {default} | {meaning} |")
    return "\n".join(rows)


def options_page():
    parts = [INTRODUCTION]
    for group in MurphyOptions.__bases__:
        title, _, rest = group.__doc__.partition(".")
        parts += [f"## {title}", rest.strip(), table(group.__annotations__)]
    inherited = [option for option in OPTIONS.values() if not option.is_ours]
    reasons = dict.fromkeys(filter(None, (option.declared.refused for option in inherited)))
    refused = ["| Options | Because |", "|---|---|"]
    for why in reasons:
        names = [option.name for option in inherited if option.declared.refused == why]
        refused.append(f"| `{'`, `'.join(names)}` | {why} |")
    parts += [
        "## Inherited options",
        "These of `transformers.TrainingArguments` and `trl.ModelConfig` have other defaults:",
        table(MurphyConfig.__annotations__),
        "These work as they do there. `max_steps` may change only under a constant schedule.",
        ", ".join(marked(option) for option in inherited if not option.declared.refused) + ".",
        "These are refused, unless they ask for what happens anyway, as `logging_steps: 1` does:",
        "\n".join(refused),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def test_the_options_page_is_current():
    assert (ROOT / "docs" / "options.md").read_text() == options_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", item.lower()).replace(" ", "-") for item in headings
        ]


def test_the_architecture_page_names_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    paths = set(re.findall(r"(?<![\w/])(?:[a-z_]+/)+[a-z_]+\.py", text))
    assert (len(paths) > 20, [path for path in paths if not (ROOT / path).exists()]) == (True, [])


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if any(code in path.read_text() for path in (ROOT / "examples").glob("*.py")):
        return  # it quotes an example, and test_examples.py runs those
    exec(code, names := {})
    assert "verdict" in names or (tmp_path / "runs" / "example" / "adapter_config.json").exists()


def test_the_example_task_passes(tmp_path, scorer):
    row = re.search(r"```json\n(.*?)```", (ROOT / "docs" / "tasks.md").read_text(), re.S)[1]
    (tmp_path / "t.jsonl").write_text(row)
    (task,) = load_tasks(tmp_path / "t.jsonl")
    assert (scorer.score(task, task.reference).passed, task.visible) == (2, ("test_1",))


if __name__ == "__main__":
    (ROOT / "docs" / "options.md").write_text(options_page())
