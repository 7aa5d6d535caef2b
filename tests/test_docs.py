"""`python tests/test_docs.py` rewrites docs/options.md from the options' declarations."""

import argparse
import dataclasses
import importlib
import re
import shlex
import subprocess
import sys
from typing import Literal, get_args, get_origin

import pytest
from helpers import ROOT

from murphy.rewards import load_tasks
from murphy.scripts.launch import launch_command
from murphy.scripts.main import COMMANDS
from murphy.train.config import MurphyConfig
from murphy.train.config.catalog import options_of
from murphy.train.config.options import MurphyOptions
from murphy.train.config.recipes import parse_config
from murphy.train.config.trl_options import LACKING
from murphy.train.experiments.experiment import EXPERIMENTS, Experiment

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
OPTIONS = options_of(MurphyConfig)
INTRODUCTION = """# Training options

Give each as `--name value`, as `name: value` in a recipe, or as `MurphyConfig(name=value)`.
Those marked * may change when a run is continued. Task sets and templates go by their content, so
only their paths may.

An option that would be ignored is refused, also when it is set to its default, unless that
default turns something off. `null` takes back what an earlier recipe has set."""
TRL_NAMES = """TRL's options of the names above mean the same here. These are translated:

| TRL's | Ours |
|---|---|
| `chat_template_kwargs={"enable_thinking": X}` | `thinking` |
| `model_init_kwargs`, with `dtype` or `revision` | `dtype`, `model_revision` |
| `max_tool_calling_iterations` | `max_tool_calls`, which counts each call of a turn |
| `vllm_max_model_length` | `max_context_length` |
| `vllm_importance_sampling_cap` | `vllm_importance_sampling_clip_max` |

The rest are refused, unless they ask for what happens anyway, as `top_p=1.0` does:"""


def blocks(page, language):
    return re.findall(rf"^ *```(?:{language})\n(.*?)^ *```$", page.read_text(), re.S | re.M)


def commands(page):
    """The words after each `murphy` in a page's examples. Among output, `$` marks a command."""
    shell = "\n".join(blocks(page, "sh|bash")).replace("\\\n", " ").splitlines()
    console = "\n".join(blocks(page, "console")).replace("\\\n", " ")
    for line in shell + re.findall(r"^\$ (.*)", console, re.M):
        line = re.sub(r".*\btrain_grpo\.py", "murphy train", line)
        if found := re.match(r" *(?:\w+=\S+ +)*(?:\S*/)?murphy (.*?)(?: [|>&] .*| &)?$", line):
            with_optional = re.sub(r"\[(--.*?)\]", r"\1", found[1])
            yield shlex.split(with_optional, comments=True)


def marked(option):
    return f"`{option.name}`" + ("\\*" if option.declared.may_change else "")


def limits(option):
    """Sentences that give its bounds, and what it needs."""
    words = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
    bounds = re.findall(r"\((gt|ge|lt|le)=([\d.]+)\)", repr(option.declared.rule))
    if bounds:
        text = " and ".join(f"{words[kind]} {float(value):g}" for kind, value in bounds)
        yield f"{text.capitalize()}."
    if option.declared.needs:
        yield f"Needs {' and '.join(condition.text for condition in option.declared.needs)}."


def table(names):
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for option in map(OPTIONS.get, names):
        default = "" if option.default in (None, [], "") else f"`{option.default}`"
        meaning = " ".join([option.declared.help, *limits(option)])
        if get_origin(option.kind) is Literal:
            meaning += f" One of `{'`, `'.join(get_args(option.kind))}`."
        rows.append(f"| {marked(option)} | {default} | {meaning} |")
    return "\n".join(rows)


def options_page():
    parts = [INTRODUCTION]
    for group in MurphyOptions.__bases__:
        title, _, rest = group.__doc__.partition(".")
        parts += [
            f"## {title}",
            rest.strip(),
            table(item.name for item in dataclasses.fields(group)),
        ]
    inherited = [option for option in OPTIONS.values() if not option.is_ours]
    reasons = dict.fromkeys(filter(None, (option.declared.refused for option in inherited)))
    refused = ["| Options | Because |", "|---|---|"]
    for why in reasons:
        names = [option.name for option in inherited if option.declared.refused == why]
        refused.append(f"| `{'`, `'.join(names)}` | {why} |")
    lacking = ["| Options | Here |", "|---|---|"]
    for instead in dict.fromkeys(instead for instead, _ in LACKING.values()):
        names = [name for name in LACKING if LACKING[name][0] == instead]
        lacking.append(f"| `{'`, `'.join(names)}` | {instead} |")
    parts += [
        "## Inherited options",
        "These of `transformers.TrainingArguments` and `trl.ModelConfig` have other defaults:",
        table(MurphyConfig.__annotations__),
        "These work as they do there. `max_steps` may change only under a constant schedule.",
        ", ".join(marked(option) for option in inherited if not option.declared.refused) + ".",
        "These are refused, unless they ask for what happens anyway, as `do_train: true` does:",
        "\n".join(refused),
        "## Options of TRL",
        TRL_NAMES,
        "\n".join(lacking),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def test_the_options_page_is_current():
    assert (DOCS / "options.md").read_text() == options_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_outside_the_site_too(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", item.lower()).replace(" ", "-") for item in headings
        ]


def test_the_architecture_page_names_files_that_exist():
    text = (DOCS / "architecture.md").read_text()
    paths = set(re.findall(r"(?<![\w/])(?:[a-z_]+/)+[a-z_]+\.py", text))
    assert (len(paths) > 20, [path for path in paths if not (ROOT / path).exists()]) == (True, [])


@pytest.mark.slow
def test_the_site_builds_with_every_page_link_and_public_name(tmp_path):
    command = [sys.executable, "-P", "-m", "mkdocs", "build", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    documented = (tmp_path / "api.html").read_text()
    for package in ("murphy.train", "murphy.rewards"):
        for name in set(importlib.import_module(package).__all__) - {"MurphyConfig"}:
            assert re.search(rf'id="murphy\.\w+\.{name}"', documented), name


def test_the_index_names_every_command():
    assert set(re.findall(r"\| `murphy (\w+)`", (DOCS / "index.md").read_text())) == set(COMMANDS)


class Parsed(Exception):
    """A command has accepted its arguments, and is not to run."""


@pytest.mark.parametrize(
    "page", [one for one in PAGES if any(commands(one))], ids=lambda one: one.stem
)
def test_commands_take_the_arguments_shown(page, monkeypatch):
    def stop_after(owner, name):
        parse = getattr(owner, name)

        def parse_and_stop(*args, **options):
            parse(*args, **options)
            raise Parsed

        monkeypatch.setattr(owner, name, parse_and_stop)

    monkeypatch.chdir(ROOT)
    stop_after(argparse.ArgumentParser, "parse_args")
    stop_after(Experiment, "load")
    for command, *words in commands(page):
        assert command in COMMANDS
        is_experiment = words and (EXPERIMENTS / f"{words[0]}.yaml").exists()
        if command in ("train", "prepare") and not is_experiment:
            parse_config([*["--config"] * (command == "prepare"), *words, "--dry_run"])
        elif command == "launch":
            launch = launch_command([*words, "--num_processes", "8"])
            parse_config([*launch[launch.index("train") + 1 :], "--dry_run"])
        else:
            with pytest.raises(Parsed):
                importlib.import_module(f"murphy.scripts.{command}").main(words)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [one for one in PAGES if blocks(one, "python")], ids=lambda one: one.stem
)
def test_python_examples_run(page, tiny, train, tmp_path, monkeypatch):
    """With a tiny model in place of the real one. Files of examples/ have tests of their own."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page, "python"):
        for run in set(re.findall(r'diagnose\("(runs/[\w-]+)"', code)):
            train(run, max_steps=1)
        if not any(code in path.read_text() for path in (ROOT / "examples").glob("*.py")):
            exec(code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny())), names)


def test_the_example_task_passes(tmp_path, scorer):
    row = re.search(r"```json\n(.*?)```", (DOCS / "tasks.md").read_text(), re.S)[1]
    (tmp_path / "t.jsonl").write_text(row)
    (task,) = load_tasks(tmp_path / "t.jsonl")
    assert (scorer.score(task, task.reference).passed, task.visible) == (2, ("test_1",))


if __name__ == "__main__":
    (DOCS / "options.md").write_text(options_page())
