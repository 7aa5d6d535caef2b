"""Calls the hooks that any piece may have: `observe`, `metrics`, and those of its state."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch

from ...common.pieces import PieceError, blaming
from ...common.user_code import name_of
from ...rollout.tree import Tree
from ..engine.ranks import Ranks, main_rank_logger
from .piece_calls import seeded

logger = main_rank_logger(__name__)

_PLAIN = (int, float, str, list, dict, set, tuple)


class PieceHooks:
    """All of a run's pieces, each under its option's name. Later algorithms are numbered."""

    def __init__(self, pieces: Iterable[tuple[str, Any]], ranks: Ranks) -> None:
        self._ranks = ranks
        self._pieces: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        for option, piece in pieces:
            seen[option] += 1
            self._pieces[option if seen[option] == 1 else f"{option}_{seen[option]}"] = piece
        # Pieces that save nothing, with their attributes as they began.
        self._stateless = {
            name: _attributes(piece)
            for name, piece in self._pieces.items()
            if not self._call(name, "state_dict")
        }

    def observe(self, trees: Sequence[Tree], seed: int) -> None:
        """Show every piece a step's trees."""

        def show() -> None:
            with seeded(seed):
                for name in self._pieces:
                    self._call(name, "observe", trees)

        self._ranks.own(show)

    def metrics(self) -> dict[str, float]:
        """The pieces' own figures, averaged over the ranks that have them."""
        values = defaultdict(list)
        for figures in self._ranks.each(self._own_metrics):
            for name, value in figures.items():
                values[name].append(value)
        return {name: fmean(listed) for name, listed in values.items()}

    def snapshot(self) -> bytes:
        """This rank's pieces as they are now. A state that could not be loaded again is refused."""
        return self._ranks.own(lambda: _saved({name: self._state(name) for name in self._pieces}))

    def restore(self, snapshot: bytes) -> None:
        """Continue from a snapshot."""
        for name, state in _loaded(snapshot).items():
            if state:
                piece = self._pieces[name]
                with blaming(name, piece):
                    getattr(piece, "load_state_dict", vars(piece).update)(state)

    def _call(self, name: str, hook: str, *arguments: Any) -> Any:
        piece = self._pieces[name]
        with blaming(name, piece):
            return getattr(piece, hook)(*arguments) if hasattr(piece, hook) else None

    def _own_metrics(self) -> dict[str, float]:
        figures = {}
        for name, piece in self._pieces.items():
            given = self._call(name, "metrics") or {}
            if not isinstance(given, Mapping):
                raise PieceError.of(name, piece, f"gave metrics that are no dict: {given!r:.60}")
            for key, value in given.items():
                if not (hasattr(value, "__float__") and math.isfinite(value)):
                    raise PieceError.of(name, piece, f"gave the metric {key} = {value!r:.60}")
                figures[f"{name.rstrip('_0123456789')}/{key}"] = float(value)
        return figures

    def _state(self, name: str) -> Any:
        piece, state = self._pieces[name], self._call(name, "state_dict")
        if not state:
            self._warn_if_changed(name)
            return None
        try:
            return _loaded(_saved(state))
        except Exception:  # pickling fails in many ways
            problem = (
                "has a state that a checkpoint cannot hold. `state_dict` may return numbers, text, "
                "tensors, and plain lists, tuples, sets and dicts of them"
            )
            raise PieceError.of(name, piece, problem) from None

    def _warn_if_changed(self, name: str) -> None:
        before, now = self._stateless.get(name), _attributes(self._pieces[name])
        if before is not None and now != before:
            del self._stateless[name]
            changed = ", ".join(key for key in now if now[key] != before.get(key))
            logger.warning(
                "The %s %s has changed its %s, but its `state_dict` holds nothing, so a resumed "
                "run would start it afresh.",
                name,
                name_of(self._pieces[name]),
                changed,
            )


def _attributes(piece: Any) -> dict[str, str]:
    """The public ones that hold plain data. A private one may be a cache."""
    attributes = getattr(piece, "__dict__", {}).items()
    plain = [(name, value) for name, value in attributes if isinstance(value, _PLAIN)]
    return {name: repr(value) for name, value in plain if not name.startswith("_")}


def _saved(value: Any) -> bytes:
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def _loaded(data: bytes) -> Any:
    """It runs no code, so a checkpoint from someone else is safe to continue."""
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
