"""Writes the model card: README.md, with the YAML header that the hub reads."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from ...common.options import listed
from ...environments import Answer, Environment
from ...evaluation.exports import ADAPTER, RETRY_VIEW, TEMPLATES, ExportRecord, Result
from ...evaluation.summary import rate_with_interval
from ...models.chat_template import ChatTemplate, NoThinkingMode
from ...rollout.prompts import Templates
from ...sandbox.suite import NO_TESTS
from ...tasks.task import Task
from .results import THIS

CARD = "README.md"
_FEEDBACK = {
    "visible": "feedback from the visible tests only",
    "self": "feedback from the model's own tests",
    "all": "feedback from all tests, which makes it an upper bound",
    "resample": "retries without feedback",
}
_USAGE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

name = {name!r}
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)
messages = [
{messages}
]
prompt = tokenizer.apply_chat_template(
    messages, tokenize=False, add_generation_prompt=True{variables}
){prefix}
inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
output = model.generate(**inputs, max_new_tokens={length}, do_sample=False, repetition_penalty=1.0)
print(tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))"""


def model_card(
    name: str,
    record: ExportRecord,
    templates: Templates,
    tokenizer: Any,
    manifest: Mapping[str, Any],
) -> str:
    """`name` is what its example loads, and `manifest` is the run's."""
    last = record.stages[-1]
    environments = manifest.get("environments", {"Code": True})  # and whether tests judge in each
    writes_code = all(environments.values())
    purpose = "to write Python that passes its tests"
    if not writes_code:
        purpose = f"in the environment {', '.join(map(_code, environments))}"
        wording = Answer.wording if Answer.__name__ in environments else Environment.wording
        templates = templates.with_defaults(wording)
    if tools := manifest["identity"].get("tools"):
        purpose += f", with the tools {', '.join(map(_code, tools))}"
    parts = [
        f"---\n{_as_yaml(_metadata(record, writes_code))}\n---",
        f"# {_code(record.backbone)} after {_code(last.method)}",
        f"Trained with murphy-rl {purpose}. "
        f"These are the weights of step {record.step}, in {record.dtype}.",
        "## Use",
        *_usage(name, record, templates, tokenizer, writes_code),
        *_weights(record),
        *_results(record),
        *_licenses(record),
        *_training(record),
    ]
    return "\n\n".join(parts) + "\n"


def loading_from(repo: str, card: str) -> str:
    """The card, with an example that loads the model from this repository."""
    return re.sub(r"(?m)^name = .*(?=\ntokenizer = )", f"name = {repo!r}", card, count=1)


def _metadata(record: ExportRecord, writes_code: bool) -> dict[str, Any]:
    repos = (repo for stage in record.stages for repo in stage.data.values() if repo)
    fields = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "base_model": record.backbone if record.backbone_on_hub else None,
        "license": record.license and record.license.split(", ")[0],
        "datasets": sorted(set(repos)),
        "tags": ["code", "murphy-rl"] if writes_code else ["murphy-rl"],
    }
    return {name: value for name, value in fields.items() if value}


def _usage(
    name: str, record: ExportRecord, templates: Templates, tokenizer: Any, writes_code: bool
) -> Iterator[str]:
    options, flags = record.options, _flags_for_own_code(record.options)
    if writes_code:
        yield "`murphy solve` runs your tests in a sandbox, and retries with their feedback:"
        command = 'murphy solve MODEL --prompt "Write add(a, b)." --tests test_add.py'
        task = Task("", "Write add(a, b).", NO_TESTS)
    else:
        yield "`murphy eval` lets it attempt tasks as it did in training:"
        command = "murphy eval MODEL --tasks TASKS"
        task = Task("", "TASK", NO_TESTS)
    yield _block("sh", " ".join([command, *flags]))
    if flags:
        yield "The code that those flags name is not part of this export."
    yield (
        f"It takes the prompts that the model was trained with from `{TEMPLATES}` and "
        "`murphy.json`. With transformers alone, a first attempt in those words is:"
    )
    try:
        chat = ChatTemplate.of(tokenizer, options["thinking"])
    except NoThinkingMode:  # an older run may have set it to no effect
        chat = ChatTemplate.of(tokenizer)
    messages = chat.adapted(templates.opening(task))
    used = {
        key: value for key, value in chat.variables.items() if key in str(tokenizer.chat_template)
    }
    prefix = options.get("response_prefix")
    code = _USAGE.format(
        name=name,
        messages="\n".join(f"    {message!r}," for message in messages),
        variables="".join(f", {key}={value!r}" for key, value in used.items()),
        prefix=f" + {prefix!r}" if prefix else "",
        length=options["max_completion_length"],
    )
    yield _block("python", code)
    if RETRY_VIEW in record.files:
        yield f"What a retry sees is decided by `{RETRY_VIEW}`, which runs only if you name it."


def _flags_for_own_code(options: Mapping[str, Any]) -> list[str]:
    """An export never runs code unasked, so a command must name the environment and the tools."""
    flags = []
    for option in ("environment", "environment_factory", "tools"):
        specs = [spec for spec in listed(options.get(option)) if ":" in spec or "<" in spec]
        if specs:
            named = ("FILE.py:NAME" if "<" in spec else spec for spec in specs)
            flags.append(shlex.join([f"--{option.replace('_', '-')}", *named]))
    return flags


def _weights(record: ExportRecord) -> Iterator[str]:
    if record.needs_rounding:
        yield "Serve it with `--dtype float32`: the nearest bf16 values lack much of its training."
    elif record.has_fine_changes:
        yield "The weights were rounded stochastically, which keeps small changes from training."
    if any(name.startswith(f"{ADAPTER}/") for name in record.files):
        yield (
            f"`{ADAPTER}/` holds the LoRA adapter, for the model that it names. These weights "
            "include it already, so do not apply it to them."
        )


def _results(record: ExportRecord) -> Iterator[str]:
    yield "## Results"
    if all(result.model != THIS for result in record.results):
        yield "These weights have not been evaluated."
        return
    yield "Iter-k is pass@1 in %, judged in full, after at most k attempts, with a 95% interval."
    tables: dict[tuple[str, int], list[Result]] = {}
    for result in record.results:
        key = _conditions(result), len(result.summary["iterations"])
        tables.setdefault(key, []).append(result)
    for (conditions, iterations), results in tables.items():
        header = ["", *(f"Iter-{number + 1}" for number in range(iterations))]
        rows = [[one.model, *map(rate_with_interval, one.summary["iterations"])] for one in results]
        yield conditions
        yield _table(header, rows)
    if record.chosen_by:
        yield (
            f"This step was chosen as the best by {_code(record.chosen_by)}, so its figures on the "
            "run's own evaluation tasks are optimistic."
        )
    if record.dtype != "float32":
        yield f"The run's own figures are from before the weights were saved as {record.dtype}."


def _conditions(result: Result) -> str:
    settings, summary = result.settings, result.summary
    temperature = settings["temperature"]
    facts = [
        "the benchmark's own prompts" if settings["protocol"] == "official" else "murphy's prompts",
        f"{summary['tasks']} tasks × {summary['repeats']}",
        f"temperature {temperature:g}, top-p {settings['top_p']:g}" if temperature else "greedy",
        f"{settings['max_completion_length']} new tokens",
        _FEEDBACK[settings["feedback"]],
        f"retry view {_code(settings['retry_view'])}",
        *(name for name in ("thinking", "reflect") if settings[name]),
    ]
    return f"{_code(result.tasks)}: {', '.join(facts)}."


def _licenses(record: ExportRecord) -> Iterator[str]:
    data = dict.fromkeys(name for stage in record.stages for name in stage.data or [""])
    sources = [("Base model", record.backbone), *(("Training data", name) for name in data)]
    rows = []
    for role, name in sources:
        stated = record.licenses.get(name)
        source = _code(name) if name else "tasks given in code"
        rows.append([role, source, _code(stated) if stated else "not stated"])
    yield "## Base model, data and licences"
    yield _table(["", "Source", "Licence"], rows)
    if any(re.search(r"\bnc\b", text.lower()) for text in record.licenses.values()):
        yield "**At least one of these licences does not allow commercial use.**"


def _training(record: ExportRecord) -> Iterator[str]:
    yield "## Recipe"
    for stage in record.stages:
        yield f"{_code(stage.method)}, up to step {stage.steps}. Other options have their defaults."
        yield _block("yaml", _as_yaml(stage.recipe))
        if stage.recipe.get("load_in_4bit"):
            yield "That adapter was trained on a 4-bit base, and is merged into that base's values."
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    yield f"Versions: {versions}."


def _as_yaml(fields: dict[str, Any]) -> str:
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=100).strip()


def _code(text: str) -> str:
    """A name, kept from being read as markup."""
    return "`" + re.sub(r"[`|\s]+", " ", text) + "`"


def _block(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
