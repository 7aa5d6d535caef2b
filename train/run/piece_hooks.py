"""Calls the hooks that any piece may have: `observe`, `metrics`, and those of its state."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

import torch

from ...common.pieces import PieceError, blaming
from ...common.user_code import name_of
from ...rollout.tree import Tree
from ..engine.ranks import main_rank_logger, ranks
from .piece_calls import seeded

logger = main_rank_logger(__name__)

_PLAIN = (int, float, str, list, dict, set, tuple)
_CHANGED = "attributes that it changed"  # the state of a piece that declares none


class PieceHooks:
    """All of a run's pieces, each under its option's name. Later algorithms are numbered."""

    def __init__(self, pieces: Iterable[tuple[str, Any]]) -> None:
        self._pieces: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        for option, piece in pieces:
            seen[option] += 1
            self._pieces[option if seen[option] == 1 else f"{option}_{seen[option]}"] = piece
        self._warn_once = cache(logger.warning)
        # Pieces that declare no state, with their attributes as they began.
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

        ranks.own(show)

    def metrics(self) -> dict[str, float]:
        """The pieces' own figures, averaged over the ranks that have them."""
        values = defaultdict(list)
        for figures in ranks.each(self._own_metrics):
            for name, value in figures.items():
                values[name].append(value)
        return {name: fmean(listed) for name, listed in values.items()}

    def snapshot(self) -> bytes:
        """This rank's pieces as they are now. A state that could not be loaded again is refused."""
        return ranks.own(lambda: _saved({name: self._state(name) for name in self._pieces}))

    def restore(self, snapshot: bytes) -> None:
        """Continue from a snapshot."""
        for name, state in _loaded(snapshot).items():
            piece = self._pieces[name]
            if isinstance(state, dict) and _CHANGED in state:
                _restore_attributes(piece, state[_CHANGED])
            elif state:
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
            return self._changed_attributes(name)
        try:
            return _loaded(_saved(state))
        except Exception:  # pickling fails in many ways
            problem = (
                "has a state that a checkpoint cannot hold. `state_dict` may return numbers, text, "
                "tensors, and plain lists, tuples, sets and dicts of them"
            )
            raise PieceError.of(name, piece, problem) from None

    def _changed_attributes(self, name: str) -> dict[str, Any] | None:
        """What a piece without a `state_dict` has changed, so that a resumed run goes on alike."""
        piece, before = self._pieces[name], self._stateless.get(name)
        if before is None:
            return None
        changed = {}
        for key, text in _attributes(piece).items():
            if text == before.get(key):
                continue
            value = vars(piece)[key]
            try:
                is_remade = isinstance(value, defaultdict) and key in before
                plain = dict(value) if is_remade else value
                changed[key] = _loaded(_saved(plain))
            except Exception:  # pickling fails in many ways
                self._warn_once(
                    f"The {name} {name_of(piece)} has changed its {key}, which a checkpoint cannot "
                    "hold, so a resumed run would start that afresh. Give it a `state_dict`."
                )
        return {_CHANGED: changed} if changed else None


def _restore_attributes(piece: Any, saved: Mapping[str, Any]) -> None:
    for key, value in saved.items():
        initial = vars(piece).get(key)
        if isinstance(initial, defaultdict):  # a checkpoint holds no function, so not its factory
            value = defaultdict(initial.default_factory, value)
        vars(piece)[key] = value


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
