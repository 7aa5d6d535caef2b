"""The decoder for architectures that cannot share a prompt's keys."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

_CACHE_ARGUMENTS = ("past_key_values", "cache_params")  # the second is Mamba's
# RecurrentGemma keeps these in its layers, and not in its cache.
_LAYER_STATES = ("conv1d_state", "recurrent_states")


class PlainDecoder:
    """Rows of one prompt, in the model's own cache. It serves any architecture.

    A model without a cache whose rows can be reordered reads each row whole at every step.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        # PEFT and TRL wrap `forward` in functions that take the cache only among their `**kwargs`.
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        forwards = (model.forward, type(base).forward)
        parameters = {
            name for forward in forwards for name in inspect.signature(forward).parameters
        }
        self._argument = next((name for name in _CACHE_ARGUMENTS if name in parameters), None)
        # Other decoders use the same layers between this one's steps, so it holds its own states.
        self._states: dict[tuple[Any, str], Tensor | None] = {
            (module, name): None
            for module in model.modules()
            for name in _LAYER_STATES
            if name in vars(module)
        }
        self._cache: Any = DynamicCache(config=model.config) if self._states else None
        self._ids = torch.empty(1, 0, dtype=torch.long, device=model.device)  # all that was fed

    def add(self, prompt_ids: list[int], rows: int) -> None:
        """Read all of the prompt but its last token, which is the rows' first input."""
        if len(prompt_ids) > 1:
            self._feed(torch.tensor([prompt_ids[:-1]], device=self._model.device))
        self.keep([0] * rows)

    def step(self, tokens: list[int]) -> Tensor:
        """Feed one token a row. Returns logits as [rows, vocabulary]."""
        return self._feed(torch.tensor(tokens, device=self._model.device)[:, None])

    def keep(self, order: list[int]) -> None:
        """Keep these rows, in this order. A row that is named twice is copied."""
        rows = torch.tensor(order, device=self._model.device)
        if self._cache is not None and self._ids.numel():
            self._cache.reorder_cache(rows)
        self._ids = self._ids[rows]
        for place, state in self._states.items():
            self._states[place] = None if state is None else state[rows]

    def _feed(self, ids: Tensor) -> Tensor:
        """Append [rows, tokens] to the rows. Returns the logits after each row's last."""
        known = self._ids.shape[1]
        self._ids = torch.cat([self._ids, ids], dim=1)
        if self._argument is None:
            return self._model(input_ids=self._ids, use_cache=False).logits[:, -1]
        arguments = {self._argument: self._cache, "use_cache": True, "logits_to_keep": 1}
        if self._states:
            arguments["position_ids"] = known + torch.arange(ids.shape[1], device=ids.device)[None]
        for (module, name), state in self._states.items():
            setattr(module, name, state)
        output = self._model(input_ids=ids, **arguments)
        self._states = {place: getattr(*place) for place in self._states}
        self._cache = output.get(self._argument, self._cache)
        if not hasattr(self._cache, "reorder_cache"):
            self._argument, self._cache = None, None
        return output.logits[:, -1]
