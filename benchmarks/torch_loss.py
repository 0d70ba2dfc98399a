"""Time SeleLoss against the broadcast over all pairs, forward and backward."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.utils.benchmark import Timer

from benchmarks import Row, Run
from solver.integrations.torch import SeleLoss

Loss = Callable[[Tensor, Tensor], Tensor]


def broadcast_loss(scores: Tensor, losses: Tensor) -> Tensor:
    """The usual hand-written loss, at its leanest: two n x n matrices in the forward pass."""
    hinge = torch.relu(scores[None, :] - (scores - 1)[:, None])
    return (losses * hinge.mean(dim=1)).mean()


def value_and_gradient(loss: Loss, scores: Tensor, losses: Tensor) -> tuple[Tensor, Tensor]:
    value = loss(scores, losses)
    return value, torch.autograd.grad(value, scores)[0]


def median_seconds(loss: Loss, scores: Tensor, losses: Tensor) -> float:
    """Time one step. The timer warms up first, and waits for an accelerator."""
    timer = Timer(
        "step()",
        globals={"step": lambda: value_and_gradient(loss, scores, losses)},
        num_threads=torch.get_num_threads(),
    )
    return timer.blocked_autorange(min_run_time=1.0).median


def compare(batch: int, device: str) -> Row:
    """Return a row of the table, after checking that both losses give the same answer."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(batch, generator=generator).to(device).requires_grad_()
    losses = torch.rand(batch, generator=generator).to(device)
    torch.testing.assert_close(
        value_and_gradient(SeleLoss(), scores, losses),
        value_and_gradient(broadcast_loss, scores, losses),
        rtol=1e-5,
        atol=1e-3 / batch,
    )
    slow = median_seconds(broadcast_loss, scores, losses)
    fast = median_seconds(SeleLoss(), scores, losses)
    case = {"device": device, "batch": batch}
    return case | {"broadcast_ms": 1e3 * slow, "sele_loss_ms": 1e3 * fast, "speed_up": slow / fast}


def times(run: Run) -> Iterator[Row]:
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        for batch in [128] if run.quick else [128, 512, 2048, 8192]:
            yield compare(batch, device)


TABLES = {"times": times}
