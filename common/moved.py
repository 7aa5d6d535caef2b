"""Keeps the imports of release 0.1 working, from one table of where each module and name lives now.

Importing this module installs the look-up. Each package with a moved module imports it first,
and Python imports a package before it looks for any module inside.
"""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Released module: {name: its new `module`, or `module:name` if it was renamed}.
# `*` stands for all other names.
MOVED: dict[str, dict[str, str]] = {
    "evaluation.alignment": {"*": "reports.alignment"},
    "evaluation.charts": {"*": "reports.charts"},
    "evaluation.comparison": {"*": "reports.comparison"},
    "evaluation.conclusions": {"*": "reports.conclusions"},
    "evaluation.methods": {"*": "reports.methods"},
    "evaluation.outputs": {"*": "reports.outputs"},
    "evaluation.ratings": {"*": "reports.ratings"},
    "evaluation.records": {"Protocol": "evaluation.records:EvalSettings"},
    "evaluation.references": {"*": "reports.references"},
    "evaluation.report": {"*": "reports.report"},
    "evaluation.results": {"*": "reports.results"},
    "evaluation.sources": {"*": "reports.sources"},
    "evaluation.spending": {"*": "reports.spending"},
    "evaluation.standings": {"*": "reports.standings"},
    "evaluation.statistics": {
        "*": "reports.statistics",
        "ALPHA": "evaluation.pass_rates",
        "Z": "evaluation.pass_rates",
        "pass_at_k": "evaluation.pass_rates",
        "mean_interval": "evaluation.pass_rates",
    },
    "evaluation.tables": {"*": "reports.tables"},
    "evaluation.tracking": {"*": "common.tracking"},
    "evaluation.tree_index": {"*": "reports.viewer.tree_index"},
    "evaluation.viewer": {"*": "reports.viewer.app"},
    "rewards.cache": {"*": "common.cache"},
    "rewards.client": {"*": "rewards.server.client", "checked_url": "common.urls"},
    "rewards.console": {"*": "common.console"},
    "rewards.domains": {"*": "tasks.domains"},
    "rewards.fields": {"*": "tasks.fields"},
    "rewards.files": {
        "*": "common.files",
        "Record": "common.records",
        "make_record": "common.records",
        "read_records": "common.records",
    },
    "rewards.folders": {"*": "tasks.folders"},
    "rewards.formats": {"*": "tasks.formats"},
    "rewards.fusion": {"*": "rewards.server.fusion"},
    "rewards.hub": {"*": "common.hub"},
    "rewards.loading": {"*": "tasks.loading"},
    "rewards.overlap": {"*": "tasks.overlap"},
    "rewards.server": {"*": "rewards.server.app"},
    "rewards.serving": {"*": "rewards.server.serving"},
    "rewards.suites": {"*": "tasks.suites"},
    "rewards.tasks": {"*": "tasks.task", "stable_hash": "common.hashing"},
    "rewards.wire": {"*": "rewards.server.wire"},
    "rollout.attention": {"*": "rollout.samplers.attention"},
    "rollout.checksum": {
        "*": "rollout.samplers.checksum",
        "Tally": "rollout.samplers.checksum:ChecksummedTensors",
    },
    "rollout.codec": {"*": "rollout.chat_format", "Codec": "rollout.chat_format:ChatFormat"},
    "rollout.decoding": {"*": "rollout.samplers.decoding"},
    "rollout.drawing": {"*": "rollout.samplers.drawing"},
    "rollout.endpoint": {"*": "rollout.samplers.endpoint"},
    "rollout.growth": {
        "Grower": "train.released",
        "RewardFunction": "rollout.rewarding",
        "max_rollouts": "rollout.allocation",
    },
    "rollout.sampler": {"*": "rollout.samplers.base"},
    "rollout.server_sampler": {"*": "rollout.samplers.server_sampler"},
    "rollout.transformers_sampler": {"*": "rollout.samplers.transformers_sampler"},
    "rollout.vllm_sampler": {"*": "rollout.samplers.vllm_sampler"},
    "sandbox.errors": {"*": "common.errors"},
    "sandbox.outputs": {"judge": "sandbox.outputs:check_output"},
    "train.checkpoints": {"*": "train.run.checkpoints"},
    "train.config": {
        "MurphyOptions": "train.config.options",
        "parse_widths": "train.config.validation",
    },
    "train.credit": {"*": "train.algorithms.credit"},
    "train.curriculum": {"*": "train.run.task_sets", "Curriculum": "train.run.task_pool:TaskPool"},
    "train.estimate": {"*": "train.run.estimate"},
    "train.evaluations": {
        "*": "train.run.evaluations",
        "print_before_and_after": "reports.before_and_after",
    },
    "train.experiment": {"*": "train.config.experiment"},
    "train.forward": {"*": "train.engine.forward"},
    "train.logbook": {"*": "train.run.metrics_log", "Logbook": "train.run.metrics_log:MetricsLog"},
    "train.loss": {
        "*": "train.algorithms.losses",
        "Objective": "train.config.objective",
        "STATISTICS": "train.released",
        "summed_loss": "train.released",
    },
    "train.metrics": {"*": "train.algorithms.metrics"},
    "train.packing": {"*": "train.engine.packing", "deal": "train.engine.packing:shard_rows"},
    "train.plan": {"*": "train.run.plan"},
    "train.policy": {"*": "train.engine.policy", "PolicyWeights": "train.engine.weights"},
    "train.pruning": {"*": "train.algorithms.pruning"},
    "train.ranks": {"*": "train.engine.ranks"},
    "train.recipes": {"*": "train.config.recipes", "read_yaml": "common.yaml_files"},
    "train.rollouts": {"*": "train.run.rollouts"},
    "train.services": {"*": "train.run.services"},
    "train.session": {"*": "train.run.session"},
    "train.stopping": {"*": "train.run.stopping"},
    "train.store": {"*": "train.run.store", "identity_of": "train.released"},
    "train.update": {"*": "train.released"},
    "train.validation": {"*": "train.config.validation", "UNSUPPORTED": "train.config.inherited"},
}
_PREFIX = __name__.removesuffix("common.moved")


class _Finder:
    """Loads a module of the table so that the names it lacks are found in their new places."""

    @staticmethod
    def find_spec(
        fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(_PREFIX) or fullname.removeprefix(_PREFIX) not in MOVED:
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(fullname, _GoneModuleLoader())
        spec.loader = _KeptModuleLoader(fullname, spec.origin)
        return spec


class _KeptModuleLoader(SourceFileLoader):
    """For a module that is still there, and has lost some names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


class _GoneModuleLoader(Loader):
    """For a module whose file has moved. `import *` and `dir` work on it too."""

    def exec_module(self, module: ModuleType) -> None:
        places = MOVED[module.__name__.removeprefix(_PREFIX)]
        successor = importlib.import_module(_PREFIX + places["*"])
        names = sorted(
            name for name in {*vars(successor), *places} if not name.startswith(("_", "*"))
        )
        vars(module).update(
            __all__=names, __dir__=lambda: names, __getattr__=partial(_look_up, module.__name__)
        )


def _look_up(released_module: str, name: str) -> Any:
    places = MOVED[released_module.removeprefix(_PREFIX)]
    place = places.get(name, places.get("*"))
    if place is None or name.startswith("__"):
        raise AttributeError(f"module {released_module!r} has no attribute {name!r}")
    module, _, new_name = place.partition(":")
    return getattr(importlib.import_module(_PREFIX + module), new_name or name)


sys.meta_path.insert(0, _Finder)
