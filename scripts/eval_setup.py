"""How a model is asked: the flags, over the protocol's defaults, over what the model passes on."""

from dataclasses import dataclass, fields, replace
from typing import Any

from ..common.console import say
from ..evaluation import official
from ..evaluation.origin import Origin
from ..evaluation.records import EvalSettings, view_for
from ..rollout.conversation import Prompts
from ..tasks.loading import Reading
from ..tasks.task import Task


@dataclass(frozen=True)
class TaskSet:
    """One set's tasks, and how they are asked."""

    spec: str
    tasks: list[Task]
    settings: EvalSettings
    prompts: Prompts


class Setup:
    """What a command's flags mean for one model. Flags that conflict are refused at once."""

    def __init__(self, args: Any, origin: Origin) -> None:
        flags = {item.name: getattr(args, item.name, None) for item in fields(EvalSettings)}
        self._flags = {name: value for name, value in flags.items() if value is not None}
        self._is_official = args.protocol == "official"
        self._inherited = {
            name: value
            for name, value in origin.prompt_options.items()
            if not (self._is_official and name in official.NOT_INHERITED)
        }
        self.reading: Reading
        self.prompts, self.reading = origin.prompts(
            templates=args.templates,
            retry_view=view_for(args.feedback, args.retry_view),
            environment=args.environment,
            environment_factory=args.environment_factory,
            tools=args.tools,
        )
        self._recorded = self.prompts.recorded()
        self._common = self._settings({})
        self.prompt_style = self._common.prompt_style

    def task_set(self, spec: str, tasks: list[Task]) -> TaskSet:
        """Under the official protocol, it says where the flags depart from that."""
        if not self._is_official:
            return TaskSet(spec, tasks, self._common, self.prompts)
        benchmark = official.benchmark_of(tasks, spec)
        settings = self._settings(benchmark.defaults(self._common.thinking))
        if departures := benchmark.departures(settings):
            say(f"{spec} departs from {benchmark.name}'s protocol: {'; '.join(departures)}")
        templates = benchmark.templates(self.prompts.templates, self.prompt_style)
        return TaskSet(
            spec=spec,
            tasks=[official.as_judged_officially(task) for task in tasks],
            settings=settings,
            prompts=replace(self.prompts, templates=templates),
        )

    def _settings(self, defaults: dict[str, Any]) -> EvalSettings:
        given = self._inherited | defaults | self._flags | self._recorded
        if self._is_official:
            temperature = EvalSettings.chosen(**given).temperature
            given.setdefault("top_p", official.top_p_at(temperature))
        return EvalSettings.chosen(**given)
