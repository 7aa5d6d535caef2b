"""The few things that ranks say to each other outside the model."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch.distributed as dist
from accelerate import PartialState

from ...common.errors import MurphyError

_T = TypeVar("_T")


class Ranks:
    """This process among the run's. Every rank must make the same calls, in the same order."""

    @property
    def index(self) -> int:
        """This rank's number, from 0."""
        return PartialState().process_index

    @property
    def count(self) -> int:
        """How many ranks the run has."""
        return PartialState().num_processes

    @property
    def is_main(self) -> bool:
        """Whether this is the rank that writes the run's files."""
        return self.index == 0

    def share(self, items: Sequence[_T]) -> Sequence[_T]:
        """This rank's part of the items."""
        return items[self.index :: self.count]

    def gather(self, value: _T) -> list[_T]:
        """Every rank's value."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def each(self, work: Callable[[], _T]) -> list[_T]:
        """Every rank's result. If one fails with an error for users, all raise it; none hangs."""
        result: Any
        try:
            result = work()
        except (MurphyError, OSError) as error:
            result = error
        results = self.gather(result)
        for item in (result, *results):  # this rank's own error first, since it has a traceback
            if isinstance(item, MurphyError | OSError):
                raise item
        return results

    def own(self, work: Callable[[], _T]) -> _T:
        """Like `each`, but the result stays on its rank, and only errors are passed on."""
        results: list[_T] = []
        self.each(lambda: results.append(work()))
        return results[0]

    def on_main(self, work: Callable[[], _T]) -> _T:
        """The main rank does the work, and all get its result or its error."""
        results: list[Any] = self.each(lambda: work() if self.is_main else None)
        return results[0]


ranks = Ranks()


def main_rank_logger(name: str) -> logging.Logger:
    """A logger that is silent on all ranks but the first, for messages that all would give."""
    logger = logging.getLogger(name)
    logger.addFilter(lambda _: not dist.is_initialized() or dist.get_rank() == 0)
    return logger
