"""How a model is asked: the flags, over the protocol's defaults, over what the model passes on."""

import argparse
from dataclasses import dataclass, fields
from typing import Any, get_args

from ..common.console import say
from ..evaluation import official
from ..evaluation.origin import Origin
from ..evaluation.records import CONTROL_TEMPERATURE, EvalSettings, ProtocolName
from ..models.chat_format import read_prefix
from ..rollout.prompts import Templates
from ..rollout.retry_views import RETRY_VIEWS, view_name
from ..tasks.formats import PROMPT_STYLES
from ..tasks.task import Task
from .options import flag, option, positive


def add_prompt_options(parser: argparse.ArgumentParser) -> None:
    """The options that decide what a model reads."""
    whose = "official: each benchmark's own prompt, prefill, stop rule and length (murphy)"
    option(parser, "--protocol", choices=get_args(ProtocolName), help=whose)
    views = f"what a retry sees: {', '.join(RETRY_VIEWS.built_in)} or file.py:name (dialogue)"
    option(parser, "--retry-view", metavar="VIEW", help=views)
    budget = f"characters of feedback at most ({EvalSettings.feedback_budget})"
    option(parser, "--feedback-budget", type=positive, metavar="N", help=budget)
    flag(parser, "--thinking", help="the chat template's thinking mode (off)")
    begins = "begins every answer; a code block that it opens ends the answer"
    option(parser, "--response-prefix", type=read_prefix, metavar="TEXT", help=begins)
    option(parser, "--max-completion-length", type=positive, metavar="N", help="tokens (1280)")
    option(parser, "--max-context-length", type=positive, metavar="N", help="default: the model's")
    option(parser, "--prompt-style", choices=PROMPT_STYLES, help="BigCodeBench's (instruct)")
    option(parser, "--templates", metavar="FILE", help="your own prompt and feedback templates")


@dataclass(frozen=True)
class TaskSet:
    """One set's tasks, and how they are asked."""

    spec: str
    tasks: list[Task]
    settings: EvalSettings
    templates: Templates


class Setup:
    """What a command's flags mean for one model. Flags that conflict are refused at once."""

    def __init__(self, args: argparse.Namespace, origin: Origin) -> None:
        flags = {item.name: getattr(args, item.name, None) for item in fields(EvalSettings)}
        self._flags = {name: value for name, value in flags.items() if value is not None}
        self._is_official = args.protocol == "official"
        self._inherited = {
            name: value
            for name, value in origin.prompt_options.items()
            if not (self._is_official and name in official.NOT_INHERITED)
        }
        self._templates = origin.templates(args.templates)
        control = "blind" if args.feedback == "resample" else None
        self.view = origin.retry_view(args.retry_view or control)
        self._common = self._settings({})
        self.prompt_style = self._common.prompt_style

    def task_set(self, spec: str, tasks: list[Task]) -> TaskSet:
        """Under the official protocol, it says where the flags depart from that."""
        if not self._is_official:
            return TaskSet(spec, tasks, self._common, self._templates)
        benchmark = official.benchmark_of(tasks, spec)
        settings = self._settings(benchmark.defaults(self._common.thinking))
        if departures := benchmark.departures(settings):
            say(f"{spec} departs from {benchmark.name}'s protocol: {'; '.join(departures)}")
        return TaskSet(
            spec=spec,
            tasks=[official.as_judged_officially(task) for task in tasks],
            settings=settings,
            templates=benchmark.templates(self._templates, self.prompt_style),
        )

    def _settings(self, defaults: dict[str, Any]) -> EvalSettings:
        given = self._inherited | defaults | self._flags
        given |= {"templates": self._templates.digest, "retry_view": view_name(self.view)}
        if given.get("repeats", 1) > 1 or given["retry_view"] == "blind":
            given.setdefault("temperature", CONTROL_TEMPERATURE)
        if self._is_official:
            given.setdefault("top_p", official.top_p_at(given.get("temperature", 0)))
        return EvalSettings(**given)
