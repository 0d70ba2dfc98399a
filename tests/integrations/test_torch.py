import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from solver import sele_loss  # noqa: E402
from solver.integrations import torch as integration  # noqa: E402
from solver.integrations.torch import SeleLoss  # noqa: E402


def pairwise_loss(scores, losses, sample_weight=None):
    """The formula itself, in float64. The gradient of relu is zero at the kink."""
    scores, losses = scores.double(), losses.double()
    weights = torch.ones_like(scores) if sample_weight is None else sample_weight.double()
    hinge = torch.relu(1 + (scores[None, :] - scores[:, None]))
    return (weights * losses) @ hinge @ weights / weights.sum() ** 2


def value_and_gradient(loss, scores, *others):
    scores = scores.detach().requires_grad_()
    value = loss(scores, *others)
    return value.detach(), torch.autograd.grad(value, scores)[0]


def assert_equals_formula(scores, *others, rtol=1e-12, loss=None):
    value, gradient = value_and_gradient(SeleLoss() if loss is None else loss, scores, *others)
    expected, expected_gradient = value_and_gradient(pairwise_loss, scores.double(), *others)
    assert float(value) == pytest.approx(float(expected), rel=rtol, abs=0)
    scale = float(others[0].max()) / len(scores)
    torch.testing.assert_close(gradient.double(), expected_gradient, rtol=rtol, atol=rtol * scale)


def random_batch(n, dtype=torch.float64):
    """Scores, losses and weights."""
    rng = np.random.default_rng(n)
    columns = rng.normal(size=n), rng.exponential(size=n), rng.uniform(0.1, 2, size=n)
    return [torch.tensor(column, dtype=dtype) for column in columns]


@pytest.fixture(params=["float64 sums", "float32 sums"])
def any_device(request, monkeypatch):
    """Run a test again with the CPU standing in for a device that has no float64."""
    if request.param == "float32 sums":
        monkeypatch.setattr(integration, "_DEVICES_WITH_FLOAT64", ())


class OutputLog(TorchDispatchMode):
    """Collects every tensor that an operator returns, in the backward pass too."""

    def __init__(self):
        super().__init__()
        self.tensors = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple) else (result,)
        self.tensors += [output for output in outputs if isinstance(output, torch.Tensor)]
        return result


@pytest.mark.parametrize(
    ("scores", "value", "gradient"),
    [
        pytest.param([0.0, 0.5], 0.375, [0.25, -0.25], id="active"),
        pytest.param([0.0, 0.0], 0.5, [0.25, -0.25], id="tied"),
        pytest.param([0.0, 1.0], 0.25, [0.0, 0.0], id="at the kink"),
        pytest.param([2.0, 0.0], 1.0, [0.25, -0.25], id="misordered"),
        pytest.param([3e30, 3e30], 0.5, [0.25, -0.25], id="tied where s - 1 rounds to s"),
    ],
)
def test_two_rows_by_hand(scores, value, gradient, any_device):
    found = value_and_gradient(SeleLoss(), torch.tensor(scores), torch.tensor([0.0, 1.0]))
    assert (found[0].item(), found[1].tolist()) == (value, gradient)


@pytest.mark.parametrize("n", [1, 2, 3, 100, 1001])
def test_equals_the_formula(n):
    scores, losses, weights = random_batch(n)
    assert_equals_formula(scores, losses)
    assert_equals_formula(scores, losses, weights)


def test_equals_the_formula_on_batches_full_of_ties_and_kinks():
    rng = np.random.default_rng(0)
    for n in rng.integers(1, 10, size=300):
        scores = torch.tensor(rng.integers(-3, 4, size=n) / 2)
        losses, weights = torch.tensor(rng.integers(0, 3, size=(2, n)))
        weights[0] = 1
        assert_equals_formula(scores, losses)
        assert_equals_formula(scores, losses, weights)


def test_agrees_with_sele_loss_at_ties_and_kinks():
    rng = np.random.default_rng(0)
    scores, losses, weights = rng.integers(-8, 9, size=300) / 4, *rng.exponential(size=(2, 300))
    value, gradient = value_and_gradient(SeleLoss(), *map(torch.tensor, (scores, losses, weights)))
    expected, expected_gradient = sele_loss(scores, losses, sample_weight=weights)
    assert value.item() == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(gradient.numpy(), expected_gradient, rtol=0, atol=1e-15)


def test_gradient_is_a_subgradient_where_rounding_decides_the_kink():
    rng = np.random.default_rng(0)
    for _ in range(100):
        scores, other = torch.tensor(rng.integers(-12, 13, size=(2, 20)) / 10)
        losses = torch.tensor(rng.exponential(size=20))
        value, gradient = value_and_gradient(SeleLoss(), scores, losses)
        assert abs(gradient.sum()) < 1e-15
        for step in (1e-3, 1):
            plane = value + step * gradient @ other
            assert pairwise_loss(scores + step * other, losses) >= plane - 1e-14


def test_gradients_reach_losses_and_weights():
    batch = [column.requires_grad_() for column in random_batch(50)]
    found = torch.autograd.grad(SeleLoss()(*batch), batch)
    torch.testing.assert_close(found, torch.autograd.grad(pairwise_loss(*batch), batch))


def test_second_derivatives():
    batch = [column.requires_grad_() for column in random_batch(6)]
    assert torch.autograd.gradgradcheck(SeleLoss(), batch)


def test_integer_weights_equal_repeated_rows():
    scores, losses, _ = random_batch(30)
    repeats = torch.arange(30) % 4
    repeated = SeleLoss()(scores.repeat_interleave(repeats), losses.repeat_interleave(repeats))
    torch.testing.assert_close(SeleLoss()(scores, losses, sample_weight=repeats), repeated)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_weights_is_irrelevant(scale, any_device):
    scores, losses, weights = random_batch(100, torch.float32)
    assert_equals_formula(scores, losses, weights * scale, rtol=1e-5)


@pytest.mark.parametrize("shift", [0, 1e4, -1e6, 1e9])
def test_float32_scores_far_from_zero(shift, any_device):
    scores, losses, _ = random_batch(500, torch.float32)
    assert_equals_formula(scores + shift, losses, rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("score", "loss", "weight"), [("min", 0, 0), ("max", 1, 0), (-1e9, 1, 0), ("min", 0, 1)]
)
def test_pads_that_fill_most_of_a_batch_change_nothing(score, loss, weight, dtype, any_device):
    real = random_batch(20, dtype)
    pad = getattr(torch.finfo(dtype), score) if isinstance(score, str) else score, loss, weight
    batch = [torch.cat([rows, rows.new_full((200,), v)]) for rows, v in zip(real, pad, strict=True)]
    value, gradient = value_and_gradient(SeleLoss(), *batch)
    expected, expected_gradient = value_and_gradient(pairwise_loss, *real)
    share = float(real[2].sum() / batch[2].sum()) ** 2  # Pads with a weight dilute the mean.
    assert float(value) == pytest.approx(share * float(expected), rel=1e-5)
    torch.testing.assert_close(gradient[:20] / share, expected_gradient)
    assert not gradient[20:].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_at_least_float32(dtype, any_device):
    # 100,000 overflows float16, and bfloat16 cannot count past 256.
    scores, losses, _ = random_batch(100, dtype)
    value = SeleLoss()(scores.repeat(1000), losses.repeat(1000))
    assert value.dtype == torch.float32
    assert float(value) == pytest.approx(float(pairwise_loss(scores, losses)), rel=1e-6)
    gradient = value_and_gradient(SeleLoss(), scores, losses)[1]
    torch.testing.assert_close(gradient, value_and_gradient(pairwise_loss, scores, losses)[1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(dtype, any_device):
    scores, losses, _ = random_batch(1000, dtype)
    with torch.autocast("cpu", dtype=dtype):
        found = value_and_gradient(SeleLoss(), scores, losses)
    expected = value_and_gradient(SeleLoss(), scores, losses)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_stays_on_the_device_without_float64_or_pairs():
    # A meta tensor has no values: reading one, or copying it to the host, raises.
    n = 1_000_000
    scores, losses, weights = torch.empty(3, n, dtype=torch.float16, device="meta")
    with OutputLog() as log:
        value, gradient = value_and_gradient(SeleLoss(), scores, losses, weights)
    assert (value.shape, gradient.shape) == ((), (n,))
    assert {tensor.device.type for tensor in log.tensors} == {"meta"}
    assert torch.float64 not in {tensor.dtype for tensor in log.tensors}
    assert max(tensor.numel() for tensor in log.tensors) == n + 1


def test_compiles_to_one_graph_for_any_batch_size():
    compiled = torch.compile(SeleLoss(), fullgraph=True, dynamic=True, backend="eager")
    for n in (20, 31):
        scores, losses, weights = random_batch(n)
        assert_equals_formula(scores, losses, weights, loss=compiled)
    assert compiled(scores, -losses, weights).isnan()


def test_vmap_over_an_ensemble():
    scores, losses, _ = (column.reshape(3, 20) for column in random_batch(60))
    gradients, values = torch.vmap(torch.func.grad_and_value(SeleLoss()))(scores, losses)
    for member in range(3):
        expected = value_and_gradient(pairwise_loss, scores[member], losses[member])
        torch.testing.assert_close((values[member], gradients[member]), expected)


def test_takes_columns_views_and_booleans_and_changes_none():
    table = torch.stack(random_batch(40), dim=1)
    original, errors = table.clone(), table[:, 1] > 1
    value, gradient = value_and_gradient(SeleLoss(), table[:, :1], errors, table[:, 2:])
    expected = value_and_gradient(pairwise_loss, table[:, 0], errors, table[:, 2])
    torch.testing.assert_close((value, gradient), (expected[0], expected[1][:, None]))
    assert torch.equal(table, original)


@pytest.mark.parametrize("n", [1, 9])
@pytest.mark.parametrize(
    ("argument", "bad"),
    [(argument, bad) for argument in range(3) for bad in (np.nan, np.inf)] + [(0, -np.inf)],
)
def test_a_non_finite_input_spoils_value_and_gradient(argument, bad, n):
    batch = random_batch(n)
    batch[argument][n // 3] = bad
    value, gradient = value_and_gradient(SeleLoss(), *batch)
    assert value.isnan()
    assert gradient.isnan().all()


def test_weights_that_are_all_zero_give_nan():
    scores, losses, weights = random_batch(5)
    assert SeleLoss()(scores, losses, 0 * weights).isnan()


@pytest.mark.parametrize("argument", [1, 2])
def test_a_negative_value_gives_nan_where_it_cannot_be_read(argument):
    batch = [column.reshape(2, 5) for column in random_batch(10)]
    batch[argument][1, 2] = -0.01
    assert torch.vmap(SeleLoss())(*batch).isnan().tolist() == [False, True]


def test_a_gradient_scaler_skips_an_overflowed_step():
    weight = torch.nn.Parameter(torch.tensor([1.0]))
    optimizer, scaler = torch.optim.SGD([weight], lr=0.1), torch.amp.GradScaler("cpu", 2.0)
    for feature, expected in ((-1e5, 1.0), (0.5, 0.9875)):
        optimizer.zero_grad()
        scores = (torch.tensor([feature, 0.0]) * weight).half()
        scaler.scale(SeleLoss()(scores, torch.tensor([0, 1]))).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.item() == pytest.approx(expected)


ONES = torch.ones(3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones(3), ONES), TypeError, "scores must be a torch.Tensor, got ndarray"),
        ((ONES, [0, 1, 0]), TypeError, "losses must be a torch.Tensor, got list"),
        ((ONES.long(), ONES), TypeError, "scores must have a floating-point dtype"),
        ((ONES, ONES * 1j), TypeError, "losses must hold real numbers"),
        ((torch.ones(3, 2), ONES), ValueError, r"scores must hold one .* shape \(3, 2\)"),
        ((ONES, ONES.sum()), ValueError, r"losses must hold one value per row, got shape \(\)"),
        ((ONES[:0], ONES[:0]), ValueError, "scores has no rows"),
        ((ONES, ONES[:1]), ValueError, "losses has 1 rows, but scores has 3"),
        ((ONES, ONES, ONES[:2]), ValueError, "sample_weight has 2 rows, but scores has 3"),
        ((ONES.to("meta"), ONES), ValueError, "losses is on device cpu, but scores is on meta"),
        ((ONES, torch.tensor([0, -2, -1])), ValueError, "losses .* negative, but row 1 is -2"),
        ((ONES, ONES, -ONES), ValueError, "sample_weight .* negative, but row 0 is -1"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        SeleLoss()(*arguments)
