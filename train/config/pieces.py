"""Builds a run's pieces from its options. The built-in ones come through the same door.

A piece's constructor is given the options that it names. An option that the user set, and
that no piece of its kind takes, would be silently ignored, so it is refused. The environment
depends on the data too, so train/run/attempt_setup.py builds it.
"""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from ...common.errors import InputError
from ...common.options import declared_options, is_same, listed
from ...common.pieces import PieceSpec, describe
from ...common.user_code import code_digest, name_of
from ...evaluation.records import view_for
from ...rollout.allocation import ALLOCATIONS, Allocation, check_shape
from ...rollout.retry_views import RETRY_VIEWS, RetryView
from ..algorithms.algorithm import Algorithm
from ..algorithms.built_in import ALGORITHMS, TASK_SAMPLERS
from ..algorithms.distillation import RepairDistillation, Sdpo
from ..algorithms.group_relative import Murphy
from ..algorithms.loss import Loss
from ..algorithms.losses import LOSSES, CispoLoss
from ..algorithms.task_sampler import TaskSampler
from .options import MurphyOptions

_KINDS = {
    kind.option: kind for kind in (TASK_SAMPLERS, ALLOCATIONS, RETRY_VIEWS, ALGORITHMS, LOSSES)
}
_OFFERED_TO_ALL = ("max_completion_length", "prompts_per_step")


class Pieces:
    """What makes each of a step's decisions: the pieces that the options name, constructed."""

    def __init__(self, args: Any) -> None:
        specs = {option: _specs(args, option) for option in _KINDS}
        self._built = built = {option: build_pieces(args, option) for option in _KINDS}
        _check_together(args, built)
        if view := view_for(args.eval_feedback, args.eval_retry_view):
            specs["eval_retry_view"] = [PieceSpec.parse(view, "eval_retry_view")]
            built["eval_retry_view"] = [RETRY_VIEWS.build(specs["eval_retry_view"][0])]

        self.task_sampler: TaskSampler = built["task_sampler"][0]
        self.allocation: Allocation = built["allocation"][0]
        self.retry_view: RetryView = built["retry_view"][0]
        self.algorithms: Sequence[Algorithm] = built["algorithm"]
        self.loss: Loss = built["loss"][0]
        self.eval_retry_view: RetryView = built.get("eval_retry_view", built["retry_view"])[0]

        # By option: the classes with their arguments, or None where it is unset.
        self.identity: dict[str, Any] = {"eval_retry_view": None}
        self.code: dict[str, str] = {}  # by option: a digest of the user's own code
        for option, pieces in built.items():
            named = ", ".join(map(_identity, specs[option], pieces))
            self.identity[option] = None if getattr(args, option) is None else named
            self.code[option] = " ".join(filter(None, map(_digest, specs[option], pieces)))
        if stored := [item for item in built["algorithm"] if hasattr(item, "content_digest")]:
            self.identity["the stored answers"] = " ".join(item.content_digest for item in stored)

    @property
    def needs_reference(self) -> bool:
        """Whether a loss or a teacher reads the model that training started from."""
        asked = any(getattr(piece, "needs_reference", False) for _, piece in self)
        return asked or self.teacher[0] == "frozen"

    @property
    def teacher(self) -> tuple[str, float]:
        """The kind of teacher that the algorithms ask for, and how fast a moving average moves."""
        asked = {
            (item.teacher, getattr(item, "teacher_update_rate", Sdpo.teacher_update_rate))  # pyright: ignore[reportAttributeAccessIssue]
            for item in self.algorithms
            if hasattr(item, "teacher")
        }
        if len(asked) > 1 or any(kind not in ("live", "frozen", "ema") for kind, _ in asked):
            raise InputError(
                f"the algorithms must share a live, frozen or ema teacher, not {asked}"
            )
        return asked.pop() if asked else ("live", 0.0)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Each piece with its option."""
        for option, pieces in self._built.items():
            if option != "eval_retry_view" or pieces[0] is not self.retry_view:
                yield from ((option, piece) for piece in pieces)


def check_built_in_pieces(args: Any) -> None:
    """Find what mistakes can be found without running any of the user's code."""
    options = [name for name in _KINDS if all(spec.is_built_in for spec in _specs(args, name))]
    _check_together(args, {option: build_pieces(args, option) for option in options})


def build_pieces(args: Any, option: str) -> list[Any]:
    """The pieces of one option. Only `algorithm` may have several."""
    # Our own defaults, since a subclass of the config changes an option by giving it another.
    kind, catalog = _KINDS[option], declared_options(MurphyOptions)
    own = [name for name, item in catalog.items() if item.declared.piece == option]
    values = {name: getattr(args, name) for name in (*own, *_OFFERED_TO_ALL)}
    changed = {name for name in values if catalog[name].is_changed(values[name])}
    # A warm start reads the default of `num_generations` as "whatever it needs".
    named = args.named - {"num_generations"} if args.warm_start else args.named
    given = frozenset(changed | (named & values.keys()))
    specs = [kind.load(spec) for spec in _specs(args, option)]
    pieces = [kind.build(spec, values, given) for spec in specs]
    for name in filter(given.__contains__, own):
        value = values[name]
        if any(_follows(*pair, name, value) for pair in zip(specs, pieces, strict=True)):
            continue
        is_contradicted = any(hasattr(piece, name) for piece in pieces)
        if is_contradicted or catalog[name].is_asked_for(value, given):
            names = " and ".join(map(name_of, pieces))
            raise InputError(
                f"{name} is {value}, which conflicts with the {option} {names}: it does not take "
                f"that option. Leave {name} out (`null` undoes a recipe's), or add it to the "
                "piece's arguments."
            )
    if kind is ALLOCATIONS:
        check_shape(pieces[0])
    if kind is ALGORITHMS:
        _refuse_unused_loss(args, pieces)
    return pieces


def _check_together(args: Any, built: dict[str, list[Any]]) -> None:
    """Check what one piece asks of another, or of the options. Any may be missing from `built`."""
    for task_sampler in built.get("task_sampler", ()):
        weights = getattr(task_sampler, "train_task_weights", ())
        if len(weights) not in (0, len(listed(args.train_tasks))):
            raise InputError("train_task_weights needs one weight for each set of train_tasks")
    for loss in built.get("loss", ()):
        if isinstance(loss, CispoLoss) and loss.upper_epsilon < 1:
            message = "for cispo, epsilon_high caps the ratio itself, as in TRL; a usual value is 5"
            warnings.warn(message, stacklevel=1)
    for allocation in built.get("allocation", ()):
        if problem := next(_tree_problems(args, allocation, built.get("algorithm", [])), None):
            raise InputError(problem)


def _tree_problems(args: Any, allocation: Allocation, algorithms: list[Any]) -> Iterator[str]:
    """What needs wider or deeper trees than the allocation grows."""
    widths = list(getattr(allocation, "num_generations", [allocation.budget]))
    has_retries = allocation.turns > 1
    budget = getattr(allocation, "rollout_budget", None)
    if budget and budget < widths[0] + min(2, sum(widths[1:2])):
        yield f"rollout_budget is {budget}, too few for the first answers and retries in {widths}"
    if args.repeat_penalty and not has_retries:
        yield "repeat_penalty needs retries"
    if not has_retries and any(isinstance(item, RepairDistillation) for item in algorithms):
        yield "distill_repairs needs retries"
    for algorithm in (item for item in algorithms if isinstance(item, Murphy)):
        if algorithm.pruning == "inter" and not has_retries:
            yield "`pruning: inter` chooses among retries, and num_generations has one turn"
        if algorithm.pruning == "intra" and algorithm.prune_keep < 2:
            yield "prune_keep must be at least 2 for `pruning: intra`, or no group has a signal"
        if algorithm.pruning == "intra" and algorithm.prune_keep >= max(widths):
            yield "prune_keep is not below num_generations, so `pruning` would keep everything"
        if max(widths) == 1:
            message = "num_generations has only groups of one, whose advantage is always 0"
            warnings.warn(message, stacklevel=1)


def _specs(args: Any, option: str) -> list[PieceSpec]:
    given = getattr(args, option)
    if given is None:
        given = _default(args, option)
    if isinstance(given, list | tuple) and (option != "algorithm" or not given):
        expected = "at least one piece" if option == "algorithm" else "one piece"
        raise InputError(f"{option} takes {expected}, not {given!r}")
    specs = [PieceSpec.parse(item, option) for item in listed(given)]
    if option == "algorithm" and args.distill_repairs and not any(map(_distills, specs)):
        specs.append(PieceSpec("distill_repairs"))  # it goes with any other algorithm
    return specs


def _distills(spec: PieceSpec) -> bool:
    return spec.target == "distill_repairs" or isinstance(spec.target, RepairDistillation)


def _default(args: Any, option: str) -> Any:
    """The built-in piece that follows the other options."""
    if args.warm_start and option in ("allocation", "algorithm", "loss"):
        return _warm_start_default(args, option)
    if option == "task_sampler":
        adapts = args.train_task_weights or args.dynamic_sampling or args.set_aside_after
        return "adaptive" if adapts else "shuffled"
    if option == "allocation":
        return "distinct" if args.retry_parents or args.rollout_budget else "fixed"
    return {"retry_view": "dialogue", "algorithm": "murphy", "loss": args.loss_type}[option]


def _warm_start_default(args: Any, option: str) -> Any:
    if option == "loss":
        return "likelihood"
    if option == "algorithm":
        stored = {"name": "stored_answers"}
        named = ("references", "corrections")
        return [item if item in named else {**stored, "folder": item} for item in args.warm_start]
    if "corrections" not in args.warm_start:
        return "none"
    if declared_options(MurphyOptions)["num_generations"].is_changed(args.num_generations):
        return "fixed"
    return {"name": "fixed", "num_generations": args.num_generations[:1]}


def _refuse_unused_loss(args: Any, algorithms: Sequence[Any]) -> None:
    if any(getattr(algorithm, "uses_run_loss", True) for algorithm in algorithms):
        return
    for name, option in declared_options(MurphyOptions).items():
        is_of_loss = "loss" in (name, option.declared.piece)
        if is_of_loss and option.is_asked_for(getattr(args, name), args.named):
            names = " and ".join(map(name_of, algorithms))
            raise InputError(f"{name} would do nothing, since {names} brings its own loss")


def _follows(spec: PieceSpec, piece: Any, name: str, value: Any) -> bool:
    """Whether a piece was given this option's value, or has that value anyway."""
    if isinstance(spec.target, type) and name in inspect.signature(type(piece)).parameters:
        return True
    return hasattr(piece, name) and is_same(getattr(piece, name), value)


def _identity(spec: PieceSpec, piece: Any) -> str:
    """A file's path is no part of it, so that a run can move."""
    if spec.is_built_in:
        return str(PieceSpec(spec.target.lower(), dict(sorted(spec.arguments.items()))))
    if spec.is_named:
        return str(PieceSpec(name_of(piece), dict(sorted(spec.arguments.items()))))
    return describe(piece)


def _digest(spec: PieceSpec, piece: Any) -> str:
    return "" if spec.is_built_in else code_digest(piece, fresh=spec.runs_anew)
