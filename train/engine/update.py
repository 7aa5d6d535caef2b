"""One step's gradient: packs the examples, and runs each row forward and backward."""

import contextlib
import math
import numbers
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor

from ...common.pieces import PieceError, blaming
from ..algorithms.example import Example
from ..algorithms.loss import Loss
from .forward import row_logprobs
from .internals import mark_last_backward
from .packing import Row, shard_rows, smaller_budget
from .ranks import ranks
from .row_loss import RowOutputs, TokenMeans, needs_reference, summed_loss

# Gives a context within which a model with other weights than the policy's can be called.
OtherModel = Callable[[], contextlib.AbstractContextManager[Any]]


class Update:
    """Every rank builds it from all the step's examples, and computes its own share of the rows.

    Each example must hold its `Loss` object. Those with the same object share a denominator.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        accelerator: Accelerator,
        *,
        pack_tokens: int,
        preferred_tokens: int | None = None,
        share: bool = True,
        max_sampler_ratio: float | None = None,
    ) -> None:
        """Rows have `preferred_tokens`, if that is smaller and repeats little.

        `share` is for `pack`. Without `max_sampler_ratio`, the sampler is not corrected for.
        """
        self._accelerator, self._share = accelerator, share
        self._pack_tokens, self._preferred_tokens = pack_tokens, preferred_tokens or pack_tokens
        self._max_sampler_ratio = max_sampler_ratio
        examples = [example for example in examples if example.trained_tokens]
        losses = {id(example.loss): example.loss for example in examples}.values()
        self._denominators = [(loss, _denominator(loss, examples)) for loss in losses]
        self._examples = [example for example in examples if _has_signal(example)]
        shards = self._shard(self._examples)
        self._rows = shards[ranks.index]
        self._sizes = _sizes(self._examples, [row for shard in shards for row in shard])
        # One entry a row, taken on the first pass and kept for `num_iterations`.
        self._old: list[Tensor] = []
        self._reference: list[Tensor | None] = [None] * len(self._rows)
        self._teacher: list[Tensor | None] = [None] * len(self._rows)

    def backward(
        self,
        model: Any,
        reference: OtherModel | None = None,
        before_row: Callable[[], None] = lambda: None,
        teacher: OtherModel | None = None,
    ) -> tuple[Tensor, dict[str, float]]:
        """Accumulate the gradient. Without a `teacher`, the policy is its own.

        Returns this rank's loss, scaled so that the ranks' mean is the step's, and the metrics.
        """
        accelerator, started = self._accelerator, time.perf_counter()
        if not self._old:
            self._read_reference(reference, before_row)
            self._read_teacher(teacher or (lambda: contextlib.nullcontext(model)), before_row)
        referenced = time.perf_counter()
        model.train()
        total, means = torch.zeros((), device=accelerator.device), TokenMeans()
        deepspeed = accelerator.distributed_type == DistributedType.DEEPSPEED
        for index, row in enumerate(self._rows):
            before_row()
            with self._syncing(model, last=index == len(self._rows) - 1):
                outputs = self._outputs(model, index)
                loss = self._row_loss(row, outputs, means)
                accelerator.backward(loss, **({"scale_wrt_gas": False} if deepspeed else {}))
            total += loss.detach()
        metrics = TokenMeans.means(ranks.gather(means.totals())) | self._sizes
        metrics["time/reference"] = referenced - started
        metrics["time/update"] = time.perf_counter() - referenced
        return total, metrics

    def _shard(self, examples: Sequence[Example]) -> list[list[Row]]:
        budget = smaller_budget(examples, self._pack_tokens, self._preferred_tokens)
        return shard_rows(examples, budget, ranks.count, share=self._share)

    def _logprobs(self, model: Any, row: Row) -> tuple[Tensor, Tensor]:
        with self._accelerator.autocast():
            return row_logprobs(model, row, self._accelerator.device, self._share)

    def _read_reference(self, reference: OtherModel | None, before_row: Callable[[], None]) -> None:
        loss = next((loss for loss, _ in self._denominators if needs_reference(loss)), None)
        if loss is None:
            return
        if reference is None:
            problem = "needs the reference model, so its algorithm must set `needs_reference`"
            raise PieceError.of("loss", loss, problem)
        with torch.no_grad(), reference() as frozen:
            for index, row in enumerate(self._rows):
                before_row()
                self._reference[index] = self._logprobs(frozen, row)[0]

    def _read_teacher(self, teacher: OtherModel, before_row: Callable[[], None]) -> None:
        """The teacher's prompts are packed apart, so a rank may read what another one trains."""
        taught = [item for item in self._examples if item.teacher_prompt_ids is not None]
        if not taught:
            return
        lessons = [replace(item, prompt_ids=item.teacher_prompt_ids) for item in taught]
        place = {id(lesson): index for index, lesson in enumerate(lessons)}
        read: dict[int, list[float]] = {}
        with torch.no_grad(), teacher() as model:
            for row in self._shard(lessons)[ranks.index]:
                before_row()
                lengths = [len(lesson.completion_ids) for lesson in row.examples]
                parts = self._logprobs(model, row)[0].split(lengths) if lengths else []
                for lesson, part in zip(row.examples, parts, strict=True):
                    read[place[id(lesson)]] = part.tolist()
        logprobs = {
            id(taught[index]): values
            for share in ranks.gather(read)
            for index, values in share.items()
        }
        for index, row in enumerate(self._rows):
            values = []
            for example in row.examples:
                values += logprobs.get(id(example), [math.nan] * len(example.completion_ids))
            self._teacher[index] = torch.tensor(values, device=self._accelerator.device)

    def _outputs(self, model: Any, index: int) -> RowOutputs:
        logprobs, entropy = self._logprobs(model, self._rows[index])
        if index == len(self._old):
            self._old.append(logprobs.detach())
        return RowOutputs(
            logprobs=logprobs,
            entropy=entropy,
            old_logprobs=self._old[index],
            reference_logprobs=self._reference[index],
            teacher_logprobs=self._teacher[index],
        )

    def _row_loss(self, row: Row, outputs: RowOutputs, means: TokenMeans) -> Tensor:
        """If a loss fails on one rank, all raise its error before any starts a backward pass."""

        def compute() -> Tensor:
            total = outputs.logprobs[:0].sum()  # 0, with a path to the weights even in an empty row
            for loss, denominator in self._denominators:
                if any(example.loss is loss for example in row.examples):
                    part = summed_loss(loss, row.examples, outputs, self._max_sampler_ratio, means)
                    total = total + part * ranks.count / denominator  # ranks are averaged
            return total

        return ranks.own(compute)

    def _syncing(self, model: Any, last: bool) -> contextlib.AbstractContextManager[Any]:
        """DDP reduces after the last row only. FSDP reduces each, to hold no whole gradient."""
        mark_last_backward(self._accelerator, last)
        defers = isinstance(model, torch.nn.parallel.DistributedDataParallel) and not last
        return model.no_sync() if defers else contextlib.nullcontext()


def _denominator(loss: Loss, examples: Sequence[Example]) -> float:
    """It is counted before the examples without a signal are skipped, so the gradient is exact."""
    own = [example for example in examples if example.loss is loss]
    if len({example.teacher_prompt_ids is None for example in own}) > 1:
        problem = "is given examples with and without a teacher's prompt; give each kind its own"
        raise PieceError.of("loss", loss, problem)
    with blaming("loss", loss):
        value = loss.denominator(own)
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise PieceError.of("loss", loss, f"returned the denominator {value!r}")
    return float(value)


def _has_signal(example: Example) -> bool:
    has_signal = getattr(example.loss, "has_signal", lambda _: True)
    with blaming("loss", example.loss):
        return example.weight != 0 and bool(has_signal(example))


def _sizes(examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
    unpacked = sum(len(example.prompt_ids) + len(example.completion_ids) for example in examples)
    return {
        "tokens/trained": sum(example.trained_tokens for example in examples),
        "tokens/packed": sum(len(row) for row in rows if row.examples),
        "tokens/unpacked": unpacked,
    }
