"""Fitting the uncertainty score that `score_model` names."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from solver._base.checks import Floats, caller_level
from solver._base.labels import Codes
from solver._learning.choosing_c import WIDE_GRID, RankingRows, choose_C
from solver.estimators._features import FeatureEncoder
from solver.estimators._maps import DenseMap, FeatureMap, LinearMap, QuadraticMap, StackMap
from solver.estimators._outputs import Outputs
from solver.estimators._rows import map_blocks, take_rows
from solver.estimators._sample import Sample, ScoreOptions
from solver.estimators._splits import count_errors, validation_splits
from solver.estimators._tasks import Task
from solver.selective import aurc

# "auto" must beat a baseline, which takes more evidence than fitting a score at all.
_MIN_ERRORS_FOR_AUTO = 20
_MIN_ERRORS = 2
# Over the square root of the errors: a 10 % gain with 25 of them, and 1 % with 2,500.
_CHANCE_GAIN = 0.5
_MAX_ROWS_FOR_AUTO = 200_000
# Its few columns are all informative, so a wider search would only chase noise.
_AUTO_GRID = (1e-1, 1e-2, 1e-3)
_MAPS: dict[str, type[FeatureMap]] = {
    "auto": StackMap,
    "linear": LinearMap,
    "quadratic": QuadraticMap,
    "mlp": DenseMap,
}


class FallbackWarning(UserWarning):
    """There were too few errors to learn a score from, so the baseline is used."""


class _Head(Protocol):
    def uncertainty(self, features: Any, predictions: Codes | None, /) -> Floats: ...


@dataclass(frozen=True)
class _Learned:
    encoder: FeatureEncoder
    feature_map: FeatureMap
    head: _Head
    per_prediction: bool

    def __call__(self, X: Any, outputs: Outputs) -> Floats:
        def score(block: Any, rows: slice) -> Floats:
            said = outputs.take(rows)
            columns = self.feature_map.transform(self.encoder.transform(block), said)
            return self.head.uncertainty(columns, said.predictions if self.per_prediction else None)

        return np.where(outputs.is_undecided, np.inf, np.concatenate(map_blocks(score, X)))


@dataclass(frozen=True)
class Score:
    """A fitted score, and how it did on validation rows."""

    validation_aurc: float
    baseline_aurc: float
    model: str = "baseline"
    alpha: float | None = None
    learned: _Learned | None = None
    #: The codes of the classes that it learned with, which it numbers from 0.
    classes: Codes | None = None

    def uncertainty(self, X: Any, outputs: Outputs) -> Floats:
        if self.learned is None:
            return outputs.baseline.copy()
        return self.learned(X, outputs.numbered_within(self.classes))

    def report_to(self, estimator: Any) -> None:
        estimator.score_model_, estimator.alpha_ = self.model, self.alpha
        estimator.validation_aurc_ = self.validation_aurc
        estimator.baseline_aurc_ = self.baseline_aurc


def baseline_score(outputs: Outputs, losses: Floats) -> Score:
    area = aurc(outputs.baseline, losses)
    return Score(area, area)


def fit_score(
    X: Any,
    outputs: Outputs,
    losses: Floats,
    options: ScoreOptions,
    *,
    per_prediction: bool,
    task: Task | None = None,
    targets: Any = None,
) -> Score:
    """Learn a score from rows that the model was not fitted on, or fall back to the baseline."""
    is_auto = options.score_model == "auto"
    if is_auto and len(losses) > _MAX_ROWS_FOR_AUTO:
        rows = np.sort(options.rng.choice(len(losses), _MAX_ROWS_FOR_AUTO, replace=False))
        X, outputs, losses = take_rows(X, rows), outputs.take(rows), losses[rows]
        targets = None if targets is None else targets[rows]
    if options.score_model == "baseline" or not _enough_errors(losses, options):
        return baseline_score(outputs, losses)
    encoder = FeatureEncoder(X)
    sample = Sample(encoder.transform(X), outputs, losses, task, targets)
    if sample.features.shape[1] == 0 and (task is None or not is_auto):
        raise ValueError(
            f"score_model={options.score_model!r} finds no numbers, dates or strings in X"
        )
    feature_map = _MAPS[options.score_model]()
    columns = feature_map.fit_transform(sample, options)
    per_prediction = per_prediction and not is_auto
    labels = outputs.predictions if per_prediction else None
    fit_head = _fit_mlp if options.score_model == "mlp" else _fit_linear
    head, alpha, area, baseline_area = fit_head(columns, sample, labels, options)
    if is_auto and not _clearly_lower(area, baseline_area, count_errors(losses)):
        return Score(baseline_area, baseline_area)
    learned = _Learned(encoder, feature_map, head, per_prediction)
    return Score(area, baseline_area, options.score_model, alpha, learned)


def _fit_linear(
    columns: Any, sample: Sample, labels: Codes | None, options: ScoreOptions
) -> tuple[_Head, float, float, float]:
    """Return the weights fitted on all rows, alpha, and its and the baseline's validation AURC."""
    losses, n_threads = sample.losses, options.n_threads
    is_auto = options.score_model == "auto"
    splits = validation_splits(losses, options.rng, cheap=is_auto)
    grid = _AUTO_GRID if is_auto else WIDE_GRID
    if options.alpha is not None:
        grid = (options.alpha / losses.mean(),)
    rows = RankingRows(columns, losses, labels)
    choice = choose_C(rows, splits, grid, n_threads=n_threads, verbose=options.verbose)
    baseline_area = np.mean([aurc(sample.outputs.baseline[r], losses[r]) for _, r in splits])
    return choice.solution, options.alpha or choice.C, choice.validation_aurc, float(baseline_area)


def _fit_mlp(
    columns: Any, sample: Sample, labels: Codes | None, options: ScoreOptions
) -> tuple[_Head, float, float, float]:
    from solver.estimators._mlp import fit_mlp  # Needs PyTorch.

    network = fit_mlp(
        columns,
        sample.losses,
        labels,
        alpha=options.alpha,
        random_state=options.rng,
        n_threads=options.n_threads,
        verbose=options.verbose,
    )
    rows = network.validation_rows
    baseline_area = aurc(sample.outputs.baseline[rows], sample.losses[rows])
    return network, network.alpha, network.validation_aurc, baseline_area


def _clearly_lower(area: float, baseline_area: float, n_errors: int) -> bool:
    """Whether a gain exceeds what chance gives a score that is in truth a little worse."""
    return area < baseline_area * (1 - _CHANCE_GAIN / math.sqrt(n_errors))


def _enough_errors(losses: Floats, options: ScoreOptions) -> bool:
    needed = _MIN_ERRORS_FOR_AUTO if options.score_model == "auto" else _MIN_ERRORS
    found = count_errors(losses)
    if found < needed:
        warnings.warn(
            f"Too few errors to learn from: in {len(losses)} rows only {found} losses stand out "
            f"from the rest, and score_model={options.score_model!r} needs {needed}. Falling "
            "back to the baseline. Pass more rows, and none that the model was fitted on.",
            FallbackWarning,
            stacklevel=caller_level(),
        )
    return found >= needed
