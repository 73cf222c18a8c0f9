"""The check of a timed result."""

import torch
from torch import Tensor


def is_product(d: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Whether all of a bf16 d is within the bound of docs/numerics.md of a @ b.T. NaN is not."""
    a, b = a.double(), b.double()
    exact = a @ b.T
    ulp = torch.exp2(exact.abs().log2().floor() - 7)
    return ((d - exact).abs() <= (a.shape[1] / 4 + 16) * 2**-24 * (a.abs() @ b.abs().T) + ulp).all()
