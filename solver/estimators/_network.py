"""The columns of the "mlp" score: the last hidden layer of a perceptron, stopped early."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from tqdm import tqdm

from solver._base.arrays import Floats
from solver._base.errors import needs_extra
from solver._base.labels import Codes
from solver.estimators._encoding import as_dense
from solver.estimators._rows import Options, Outputs, Rows, Split, chunks, folds
from solver.selective import aurc

with needs_extra("torch", "score_model='mlp'"):
    import torch
    from torch import Tensor

    from solver.integrations.torch import SeleLoss

# A hidden layer's weights, inputs by outputs, and its biases.
Layer = tuple[Floats, Floats]

# A small network on a short schedule: it fits in seconds, and a larger one overfits few errors.
_WIDTHS = (128, 128, 32)
_BATCH_ROWS = 512
_MAX_STEPS = 1000
_WARM_UP_STEPS = 50
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.2
# Validation runs once an epoch, within these numbers of steps.
_MIN_CHECK_STEPS, _MAX_CHECK_STEPS = 5, 50
_PATIENCE_CHECKS = 20
_MAX_VALIDATION_ROWS = 10_000
# For the last hidden layer's scale and the trial alphas. The final solve sees every row.
_MAX_SAMPLE_ROWS = 20_000


class HiddenLayer:
    """A fitted perceptron without its output layer. It holds NumPy arrays only."""

    layers: Sequence[Layer]

    def fit_transform(
        self, rows: Rows, labels: Codes | None, options: Options
    ) -> tuple[Any, Split]:
        """Train it with one output for each label, and return the split that stopped it too.

        PyTorch's generator is neither read nor advanced, and its threads are the caller's.
        """
        features, rng = as_dense(rows.X.astype(np.float32)), options.rng
        n_folds = max(5, math.ceil(len(rows) / _MAX_VALIDATION_ROWS))
        # The first fold gets one of the largest losses, however rare they are.
        training, validation = folds(-rows.losses, n_folds, rng, rows.groups)[0]
        training = rng.permutation(training)
        # The caller may have switched gradients off or autocast on.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            network = _Network(features, labels, rng)
            layers = _train(network, rows, (training, validation), rng, options.verbose)
        sample = training[:_MAX_SAMPLE_ROWS]
        self.layers = _with_unit_spread(layers, features[sample])
        return _hidden(self.layers, features, np.float32), (sample, validation)

    def transform(self, features: Any, outputs: Outputs) -> Floats:
        dense = (
            features if isinstance(features, np.ndarray) else features.astype(np.float32).toarray()
        )
        return _hidden(self.layers, dense, np.float64)


class _Network:
    """A perceptron in training, with its rows. torch.nn's layers would draw global seeds."""

    def __init__(
        self, features: NDArray[Any], predictions: Codes | None, rng: np.random.Generator
    ) -> None:
        self._inputs = torch.from_numpy(_squash(features, np.float32))
        labels = np.zeros(len(features)) if predictions is None else predictions
        distinct, codes = np.unique(labels, return_inverse=True)
        self._codes = torch.from_numpy(codes)
        self._layers = [
            (_parameter(rng, (inputs, width), inputs), _parameter(rng, (width,), inputs))
            for inputs, width in itertools.pairwise((features.shape[1], *_WIDTHS))
        ]
        # One row for each label: its weights, then its bias.
        self._outputs = _parameter(rng, (len(distinct), _WIDTHS[-1] + 1), _WIDTHS[-1])

    def parameters(self) -> list[Tensor]:
        return [*itertools.chain.from_iterable(self._layers), self._outputs]

    def scores(self, rows: Codes) -> Tensor:
        index = torch.from_numpy(rows)
        hidden = self._inputs[index]
        for weights, biases in self._layers:
            hidden = torch.addmm(biases, hidden, weights).relu_()
        # Unlike indexing, `embedding` sums its gradient in a fixed order on any number of threads.
        outputs = torch.nn.functional.embedding(self._codes[index], self._outputs)
        return (hidden * outputs[:, :-1]).sum(dim=1) + outputs[:, -1]

    def copy_hidden_layers(self) -> list[Layer]:
        return [
            (weights.detach().double().numpy(), biases.detach().double().numpy())
            for weights, biases in self._layers
        ]


def _train(
    network: _Network, data: Rows, split: Split, rng: np.random.Generator, verbose: bool
) -> list[Layer]:
    """Return the hidden layers of the step with the lowest validation AURC."""
    training, validation = split
    # At a mean of 1, Adam's epsilon is negligible in whatever unit the losses come.
    targets = data.losses / (data.losses.mean() or 1.0)
    weights = np.ones(len(data)) if data.weights is None else data.weights
    optimizer = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.99), weight_decay=_WEIGHT_DECAY
    )
    criterion = SeleLoss()
    batch_rows = min(_BATCH_ROWS, len(training))
    interval = min(max(len(training) // batch_rows, _MIN_CHECK_STEPS), _MAX_CHECK_STEPS)
    best_area, best_check, best_layers = math.inf, 0, network.copy_hidden_layers()
    n_checks = _MAX_STEPS // interval
    for check in tqdm(range(n_checks), "training the network", disable=not verbose):
        for step in range(check * interval, (check + 1) * interval):
            rows = rng.choice(training, batch_rows, replace=False)
            optimizer.param_groups[0]["lr"] = _learning_rate(step)
            optimizer.zero_grad()
            batch = map(torch.from_numpy, (targets[rows], weights[rows]))
            criterion(network.scores(rows), *batch).backward()
            optimizer.step()
        with torch.no_grad():
            scores = network.scores(validation).numpy()
        area = aurc(scores, targets[validation], sample_weight=weights[validation])
        if area < best_area:
            best_area, best_check, best_layers = area, check, network.copy_hidden_layers()
        elif check - best_check == _PATIENCE_CHECKS:
            break
    return best_layers


def _learning_rate(step: int) -> float:
    """Rise linearly, then fall linearly to zero."""
    return _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / _MAX_STEPS)


def _parameter(rng: np.random.Generator, shape: tuple[int, ...], fan_in: int) -> Tensor:
    values = rng.uniform(-1, 1, shape) / math.sqrt(fan_in)
    return torch.from_numpy(values.astype(np.float32)).requires_grad_()


def _with_unit_spread(layers: list[Layer], sample: NDArray[Any]) -> list[Layer]:
    """Scale the last hidden layer to a mean variance of 1, which the trial alphas assume.

    One factor serves all units, since one each would magnify those that are nearly dead.
    """
    hidden = _hidden(layers, sample, np.float64)
    # Subtracting a row first makes the variance of a constant exactly zero.
    spread = math.sqrt((hidden - hidden[0]).var(axis=0).mean()) or 1.0
    weights, biases = layers[-1]
    return [*layers[:-1], (weights / spread, biases / spread)]


def _hidden(layers: Sequence[Layer], features: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return the last hidden layer's values, computed in float64 and stored as `dtype`."""
    hidden = np.empty((len(features), len(layers[-1][1])), dtype)
    for rows in chunks(len(features)):
        values = _squash(features[rows], np.float64)
        for weights, biases in layers:
            values = np.maximum(values @ weights + biases, 0)
        hidden[rows] = values
    return hidden


def _squash(features: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Leave ordinary standardized values nearly as they are, and pull outliers in."""
    squashed = np.empty(features.shape, dtype)
    np.arcsinh(features, out=squashed)
    return squashed
