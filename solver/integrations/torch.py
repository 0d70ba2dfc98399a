"""The SELE loss for PyTorch.

No shape and no branch depends on the values of a tensor on an accelerator, so the host never
waits for one.
"""

from contextlib import suppress

from solver._base.errors import needs_extra

with needs_extra("torch", "solver.integrations.torch"):
    import torch
    from torch import Tensor

__all__ = ["SeleLoss"]

# Apple's GPUs and some other accelerators have no float64.
_DEVICES_WITH_FLOAT64 = ("cpu", "cuda")


class SeleLoss(torch.nn.Module):
    """The SELE loss of a batch, in O(n log n) time and O(n) memory on the tensors' device.

    With scores s, losses l and sample weights v, the value is::

        sum_ij v_i v_j l_i max(0, 1 + s_j - s_i) / (sum v)^2

    Minimizing it moves the rows with large losses to the high scores.

    Notes
    -----
    Gradients are those of the formula, and a pair exactly at the kink has none, as in
    `solver.sele_loss`. They reach `losses` too: detach losses that come from a predictor which
    this loss should not train.

    Sums are taken in float64 on the CPU and on CUDA, and in at least float32 elsewhere.

    NaN or infinity in any input, or weights that are all zero, make the value and the gradient
    NaN, which is what a `torch.amp.GradScaler` needs to skip the step. A negative loss or weight
    raises a ValueError on the CPU. On an accelerator, where the check would stall the host, and
    under `torch.compile` or `torch.vmap`, it gives NaN instead.

    Examples
    --------
    >>> import torch
    >>> scores = torch.tensor([0.0, 0.5], requires_grad=True)
    >>> SeleLoss()(scores, torch.tensor([0.0, 1.0])).item()
    0.375
    """

    def forward(
        self, scores: Tensor, losses: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """Return the loss of one batch.

        Parameters
        ----------
        scores : Tensor of shape (n,) or (n, 1)
            Floating-point uncertainty scores. Higher means less trustworthy.
        losses : Tensor of shape (n,) or (n, 1)
            The predictor's non-negative loss on each row. Booleans and integers count as numbers.
        sample_weight : Tensor of shape (n,) or (n, 1), optional
            Non-negative weights. An integer weight equals repeating the row.

        Returns
        -------
        Tensor
            A scalar: float64 for float64 scores, and float32 for all others.
        """
        scores = _as_scores(scores)
        losses = _as_non_negative(losses, "losses", scores)
        if sample_weight is None:
            weights = torch.ones_like(scores)
        else:
            weights = _as_non_negative(sample_weight, "sample_weight", scores)
        result_dtype = torch.promote_types(scores.dtype, torch.float32)
        dtype = torch.float64 if scores.device.type in _DEVICES_WITH_FLOAT64 else result_dtype
        scores, losses, weights = scores.to(dtype), losses.to(dtype), weights.to(dtype)
        value = _sorted_loss(scores, losses, weights) * _one_or_nan(scores, losses, weights)
        return value.to(result_dtype)


def _sorted_loss(scores: Tensor, losses: Tensor, weights: Tensor) -> Tensor:
    """Return the loss as its tangent plane at `scores`, whose slope autograd reads off."""
    scores, order = scores.sort()
    weights = weights[order] / weights.detach().max()  # Their sum's square must not overflow.
    weighted_losses = weights * losses[order]

    # Pair (i, j) is active when s_j > floor_i, and both searches ask exactly that. The second
    # bound keeps ties active where the scores are so large that s - 1 rounds to s.
    fixed = scores.detach()
    floors = torch.minimum(fixed - 1, fixed.nextafter(torch.full_like(fixed, -torch.inf)))
    inactive_partners = torch.searchsorted(fixed, floors, right=True)
    active_owners = torch.searchsorted(floors, fixed)
    count = _running_sums(weights.flip(0)).flip(0)[inactive_partners]
    mass = _running_sums(weighted_losses)[active_owners]

    up, down = weighted_losses * count, weights * mass
    # The slopes add up to zero, so a shift changes nothing but the rounding. The origin is the row
    # with the most active pairs: the median may be a pad, far from every score that counts.
    centred = scores - fixed.gather(0, (up + down).argmax(0, keepdim=True))
    return (up + (down - up) * centred).sum() / weights.sum().square()


def _running_sums(values: Tensor) -> Tensor:
    """Return the sums of the first 0, 1, ..., n values."""
    return torch.nn.functional.pad(values.cumsum(0), (1, 0))


def _one_or_nan(scores: Tensor, losses: Tensor, weights: Tensor) -> Tensor:
    """Return a factor that spoils both the value and the gradient of a bad batch."""
    valid = scores.isfinite() & (losses >= 0) & (losses < torch.inf) & (weights >= 0)
    return torch.where(valid.all(), scores.new_ones(()), torch.nan)


def _as_scores(values: Tensor) -> Tensor:
    scores = _as_vector(values, "scores")
    if not scores.is_floating_point():
        raise TypeError(f"scores must have a floating-point dtype, got {scores.dtype}")
    if scores.shape[0] == 0:
        raise ValueError("scores has no rows")
    return scores


def _as_non_negative(values: Tensor, name: str, scores: Tensor) -> Tensor:
    vector = _as_vector(values, name)
    if vector.shape != scores.shape:
        raise ValueError(f"{name} has {len(vector)} rows, but scores has {len(scores)}")
    if vector.device != scores.device:
        raise ValueError(f"{name} is on device {vector.device}, but scores is on {scores.device}")
    if vector.device.type == "cpu" and not torch.compiler.is_compiling():
        with suppress(RuntimeError):  # Under vmap, Python cannot branch on a value.
            if (vector < 0).any():
                row = int((vector < 0).nonzero()[0])
                found = vector[row].item()
                raise ValueError(f"{name} must not be negative, but row {row} is {found:g}")
    return vector


def _as_vector(values: Tensor, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(values).__name__}")
    if values.is_complex():
        raise TypeError(f"{name} must hold real numbers, but holds complex values")
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one value per row, got shape {tuple(values.shape)}")
    return values.reshape(values.shape[0])
