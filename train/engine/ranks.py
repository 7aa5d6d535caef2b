"""The few things that ranks say to each other outside the model. Every rank must make the same calls."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch.distributed as dist
from accelerate import PartialState

from ...common.errors import MurphyError

_T = TypeVar("_T")


class Ranks:
    def __init__(self) -> None:
        state = PartialState()
        self.index, self.count = state.process_index, state.num_processes
        self.is_main = self.index == 0

    def share(self, items: Sequence[_T]) -> Sequence[_T]:
        return items[self.index :: self.count]

    def gather(self, value: _T) -> list[_T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def each(self, work: Callable[[], _T]) -> list[_T]:
        """Every rank's result. If one fails in a way that users should hear of, all raise its error, and none hangs."""
        try:
            result = work()
        except (MurphyError, OSError) as error:
            result = error
        results = self.gather(result)
        if error := next(
            (item for item in (result, *results) if isinstance(item, MurphyError | OSError)), None
        ):
            raise error
        return results  # pyright: ignore[reportReturnType]

    def on_main(self, work: Callable[[], _T]) -> _T:
        return self.each(lambda: work() if self.is_main else None)[0]  # pyright: ignore[reportReturnType]
