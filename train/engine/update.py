"""One rollout's gradient: chooses the nodes, packs them, and runs each row forward and backward."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from accelerate import Accelerator, DistributedType

from ...rollout.tree import Tree
from ..algorithms.credit import assign_credit
from ..algorithms.loss import STATISTICS, Objective, summed_loss
from ..algorithms.pruning import prune_between_groups, prune_within_groups
from ..config.options import MurphyConfig
from .forward import row_logprobs
from .packing import Row, shard_rows


def judge(tree: Tree, args: MurphyConfig) -> None:
    """Set each node's credit and advantage, and whether it is pruned."""

    def credit() -> None:
        assign_credit(tree, args.credit, args.gamma, args.scale_rewards == "group")

    if not args.prune_first:
        credit()
    if args.pruning == "intra":
        prune_within_groups(tree, args.prune_keep)
    elif args.pruning == "inter":
        prune_between_groups(tree, args.prune_keep, args.prune_mean_weight, args.prune_std_weight)
    if args.prune_first:
        credit()


class Update:
    """Every rank builds it from all the step's trees, and takes its own hand of the rows."""

    def __init__(
        self,
        trees: Sequence[Tree],
        args: MurphyConfig,
        objective: Objective,
        accelerator: Accelerator,
        share: bool,
    ) -> None:
        self._objective, self._accelerator, self._share = objective, accelerator, share
        nodes = [
            node
            for tree in trees
            for node in tree.kept()
            if not (args.mask_truncated_completions and node.truncated)
        ]
        self._denominator = objective.denominator(nodes)
        nodes = [
            node for node in nodes if node.advantage or objective.beta
        ]  # the rest have a gradient of exactly 0
        hands = shard_rows(nodes, args.pack_tokens, accelerator.num_processes, share=share)
        self._rows = hands[accelerator.process_index]
        self._sizes = {
            "tokens/trained": sum(len(node.completion_ids) for node in nodes),
            "tokens/packed": sum(len(row) for hand in hands for row in hand if row.nodes),
            "tokens/unpacked": sum(
                len(node.prompt_ids) + len(node.completion_ids) for node in nodes
            ),
        }
        # Taken on the first pass and kept, for `num_iterations`.
        self._old: list[torch.Tensor] = []
        self._reference: list[torch.Tensor] = []

    def backward(
        self, model: Any, reference: Callable[[], Any], before_row: Callable[[], None]
    ) -> tuple[torch.Tensor, dict[str, float]]:
        """Accumulate the gradient. `reference` gives a context that yields the reference model.

        Returns this rank's loss, scaled so that the ranks' mean is the step's, and the step's metrics.
        """
        accelerator, started = self._accelerator, time.perf_counter()
        if self._objective.beta and not self._reference:
            with torch.no_grad(), reference() as frozen:
                for row in self._rows:
                    before_row()
                    self._reference.append(self._logprobs(frozen, row)[0])
        referenced = time.perf_counter()
        model.train()
        total = torch.zeros((), device=accelerator.device)
        sums = torch.zeros(len(STATISTICS), device=accelerator.device)
        for index, row in enumerate(self._rows):
            before_row()
            with self._syncing(model, last=index == len(self._rows) - 1):
                logprobs, entropy = self._logprobs(model, row)
                if index == len(self._old):
                    self._old.append(logprobs.detach())
                frozen = self._reference[index] if self._reference else None
                loss, statistics = summed_loss(
                    self._objective, row.nodes, logprobs, entropy, self._old[index], frozen
                )
                loss = (
                    loss * accelerator.num_processes / self._denominator
                )  # ranks' gradients are averaged
                deepspeed = accelerator.distributed_type == DistributedType.DEEPSPEED
                accelerator.backward(loss, **({"scale_wrt_gas": False} if deepspeed else {}))
            total += loss.detach()
            sums += statistics
        tokens, *totals = accelerator.reduce(sums, "sum").tolist()  # pyright: ignore[reportAttributeAccessIssue]
        means = {
            name: value / tokens
            for name, value in zip(STATISTICS[1:], totals, strict=True)
            if tokens
        }
        if not self._objective.beta:
            means.pop("kl", None)
        times = {
            "time/reference": referenced - started,
            "time/update": time.perf_counter() - referenced,
        }
        return total, {**means, **self._sizes, **times}

    def _logprobs(self, model: Any, row: Row) -> tuple[torch.Tensor, torch.Tensor]:
        with self._accelerator.autocast():
            return row_logprobs(model, row, self._accelerator.device, self._share)

    def _syncing(self, model: Any, last: bool) -> contextlib.AbstractContextManager[Any]:
        """DeepSpeed steps whenever `sync_gradients` is set. FSDP reduces each row, to hold no whole gradient."""
        self._accelerator.gradient_state._set_sync_gradients(last)
        defers = isinstance(model, torch.nn.parallel.DistributedDataParallel) and not last
        return model.no_sync() if defers else contextlib.nullcontext()
