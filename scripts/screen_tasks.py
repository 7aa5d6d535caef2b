"""`murphy tasks screen`: the tasks that a model solves sometimes, and so can learn from."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from ..common.errors import InputError
from ..common.files import write_text
from ..common.flags import positional
from ..common.options import option
from ..reports.sources import load_results


@dataclass(kw_only=True)
class Options:
    """List the tasks that some first answers solve and others fail, for train_task_ids."""

    results: list[Path] = positional("RESULTS", "Evaluations with --repeats, counted together.")
    out: Path = option(MISSING, "The file to write, with one id a line.")


def screen(args: Options) -> None:
    """Write the list, and print how many tasks are of each kind."""
    rates: dict[str, list[float]] = {}
    for results in load_results(args.results):
        for task_id, by_iteration in results.rates.items():
            rates.setdefault(task_id, []).append(by_iteration[0])
    never = sum(max(own) == 0 for own in rates.values())
    sometimes = [task_id for task_id, own in rates.items() if max(own) > 0 and min(own) < 1]
    counts = (
        f"Of {len(rates):,} tasks, {len(sometimes):,} are solved sometimes, {never:,} never "
        f"and {len(rates) - len(sometimes) - never:,} always."
    )
    if not sometimes:
        raise InputError(f"{counts} Evaluate with more --repeats, at the training's temperature")
    write_text(args.out, "".join(f"{task_id}\n" for task_id in sometimes))
    print(f"{counts}\nTrain on the first kind with --train_task_ids {args.out}")
