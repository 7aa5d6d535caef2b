"""The one private part of torch that is used. test_cpu_products.py fails if it moves."""

import torch
from torch import Tensor


def onednn_linear(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T` on a CPU, by the operator that `torch.compile` uses. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
