"""The scores that `score_model` names: how each is learned, validated and chosen.

Validation repeats the whole fit without some rows, and then scores those rows as new ones. Nothing
cheaper is honest: columns that were computed out of fold still carry each row's own loss, through
the other rows that it helped to predict.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from solver._base.arrays import Floats
from solver._base.errors import warn
from solver._base.labels import Codes
from solver._learning.choosing_c import WIDE_GRID, solve_at_best_C
from solver.estimators._encoding import Encoder, as_dense, fullest_columns
from solver.estimators._forest import LossEstimates
from solver.estimators._rows import Options, Outputs, Rows, chunks, folds, map_blocks, take_rows
from solver.estimators._tasks import Task
from solver.selective import aurc

VALIDATION_FOLDS = 4
# More rows would cost time and memory, while each tree sees only a sample of them anyway.
MAX_ROWS_FOR_AUTO = 200_000
# Its few columns are all informative, so a wider search would only chase noise.
_AUTO_GRID = (1e-1, 1e-2, 1e-3)
_MAX_QUADRATIC_COLUMNS = 200
_MAX_DENSE_BYTES = 4e9
# One error on each side of a split is the least that any score needs. Trees need far more.
_MIN_ERRORS, _MIN_ERRORS_FOR_AUTO = 2, 20
# With this many errors in it, a single validation fold is steady enough to choose alpha on.
_ENOUGH_ERRORS = 100
# With fewer, a fold is too small to tell a good column from a lucky one.
_MIN_ROWS_FOR_A_COLUMN = 40
# Each costs a sort. A confidence is seldom zero, so it is among the fullest of a sparse matrix.
_MAX_SPARSE_CANDIDATES = 64
# The standard errors by which a score must beat a simpler one. A higher bar loses real gains, and
# a lower one lets through scores that are in truth a little worse. To beat a constant is to claim
# that the losses can be predicted at all, which takes more.
_BAR, _BAR_OVER_A_CONSTANT = 0.5, 2.0
# A few dozen errors make the standard error as large as the AURC, and would hide any gain. So over
# a score that is no constant, a gain of this share is enough.
_LARGE_GAIN = 0.1
# Each further fold costs another fit. They stop once a difference is so many standard errors, or
# the standard error is this share of the AURC, but not before so many errors, since a standard
# error from fewer is itself unreliable.
_CLEAR, _PRECISE, _MIN_ERRORS_TO_STOP = 3.0, 0.03, 50


class FallbackWarning(UserWarning):
    """There were too few errors to learn a score from, so a simpler one is used."""


@dataclass(frozen=True)
class LearnedScore:
    """From X to numbers, from those to the score's columns, and from those to the score."""

    encoder: Encoder
    #: None leaves the numbers as they are.
    feature_map: Any
    #: A `Solution`, or a `SingleColumn`.
    head: Any
    per_prediction: bool

    def __call__(self, X: Any, outputs: Outputs) -> Floats:
        def score_block(block: Any, rows: slice) -> Any:
            columns, labels = self.encoder(block), outputs.predictions[rows]
            if self.feature_map is not None:
                columns = self.feature_map.transform(columns, outputs[rows])
            return self.head.uncertainty(columns, labels if self.per_prediction else None)

        return np.concatenate(map_blocks(score_block, X))


@dataclass(frozen=True)
class FittedScore:
    """A score that is ready for use, and how it did on validation rows. By default the baseline."""

    validation_aurc: float = np.nan
    baseline_aurc: float = np.nan
    model: str = "baseline"
    alpha: float | None = None
    #: Called with X and the outputs.
    learned: Any = None
    #: The codes of the classes that it learned with, which it numbers from 0.
    classes: Codes | None = None

    def __call__(self, X: Any, outputs: Outputs) -> Floats:
        if self.learned is None:
            return outputs.baseline.copy()
        scores = self.learned(X, outputs.numbered_within(self.classes))
        return np.where(outputs.is_undecided, np.inf, scores)

    def report_to(self, estimator: Any) -> None:
        estimator.score_model_, estimator.alpha_ = self.model, self.alpha
        estimator.validation_aurc_ = self.validation_aurc
        estimator.baseline_aurc_ = self.baseline_aurc


def baseline_score(rows: Rows) -> FittedScore:
    area = aurc(rows.outputs.baseline, rows.losses, sample_weight=rows.weights)
    return FittedScore(area, area)


@dataclass(frozen=True)
class Learner:
    """Learns scores from rows of one X. They share its encoder, which never sees a label."""

    encoder: Encoder
    options: Options
    #: None for a black box's log.
    task: Task | None
    has_labels: bool

    def choose(self, rows: Rows, splits: Iterable[tuple[Rows, Rows]] | None = None) -> FittedScore:
        """Return the validated score. The validation splits are folds of `rows`, unless given."""
        asked, rows = self.options.score_model, self._within_limit(rows)
        shortage = shortage_of_errors(rows, asked, _MIN_ERRORS_FOR_AUTO)
        has_columns = self.encoder(take_rows(rows.X, np.arange(1))).shape[1] > 0
        reads_outputs = asked == "auto" and (self.task or rows.outputs.doubt.shape[1])
        if not (shortage or has_columns or reads_outputs):
            raise ValueError(
                f"score_model={asked!r} finds no numbers, dates or strings in the columns of X "
                "that it may read"
            )
        candidates = ["baseline"]  # From the simplest to the most complex.
        can_test = len(rows) >= _MIN_ROWS_FOR_A_COLUMN and _can_be_split(rows)
        if asked == "auto" and _is_constant(rows) and has_columns and can_test:
            candidates.append("column")
        candidates += [] if shortage else [asked]
        score = baseline_score(rows)
        if len(candidates) > 1:
            own = folds(rows.losses, VALIDATION_FOLDS, self.options.rng, rows.groups)
            splits = splits or ((rows.take(first), rows.take(second)) for first, second in own)
            score = self._best(candidates, rows, self._validate(candidates, splits))
        if shortage:
            warn_of_fallback(shortage, "the column of X that ranks best" if score.learned else None)
        return score

    def _best(self, candidates: list[str], rows: Rows, validation: "_Validation") -> FittedScore:
        """Learn the winner from all rows. A score that was asked for by name always wins."""
        winner = candidates[-1]
        if self.options.score_model == "auto":
            if not validation.areas:
                warn_of_fallback("Too few rows to validate a score, as the estimator refuses half")
                return baseline_score(rows)
            winner = "baseline"
            for candidate in candidates[1:]:
                if validation.beats(candidate, winner, winner == "baseline" and _is_constant(rows)):
                    winner = candidate
        areas = {"validation_aurc": winner, "baseline_aurc": "baseline"}
        figures: Any = {name: validation.aurc(score) for name, score in areas.items()}
        return replace(self._learn(winner, rows, is_final=True), **figures)

    def _validate(
        self, candidates: list[str], splits: Iterable[tuple[Rows, Rows]]
    ) -> "_Validation":
        validation = _Validation()
        for split in splits:
            training, held_out = map(self._within_limit, split)
            scores = {
                name: self._learn(name if _can_be_split(training) else "baseline", training)
                for name in candidates
            }
            validation.add(held_out, scores)
            if all(validation.is_settled(candidates[-1], rival) for rival in candidates[:-1]):
                break
        return validation

    def _learn(self, model: str, rows: Rows, is_final: bool = False) -> FittedScore:
        """Return the score that `model` names, without its validation figures."""
        if model == "baseline":
            return FittedScore()
        options, rows = self.options, replace(rows, X=self.encoder(rows.X))
        if model == "column":
            column = LearnedScore(self.encoder, None, _best_column(rows), False)
            return FittedScore(model="auto", learned=column)
        per_prediction = self.has_labels and model != "auto"
        labels = rows.outputs.predictions if per_prediction else None
        splits = folds(rows.losses, VALIDATION_FOLDS, options.rng, rows.groups)
        has_plenty = _count_errors(rows.losses, rows.groups) >= VALIDATION_FOLDS * _ENOUGH_ERRORS
        if has_plenty or not (is_final or model == "auto"):  # Its few columns make a fold cheap.
            splits = splits[:1]
        feature_map: Any = None
        columns = rows.X
        if model == "auto":
            columns = (feature_map := LossEstimates(self.task)).fit_transform(rows, options)
        elif model == "quadratic":
            columns = (feature_map := QuadraticMap()).fit_transform(rows.X)
        elif model == "mlp":
            from solver.estimators._network import HiddenLayer  # Needs PyTorch.

            _check_size(len(rows), rows.X.shape[1], model)
            columns, *splits = (feature_map := HiddenLayer()).fit_transform(rows, labels, options)
        data = {"features": columns, "losses": rows.losses}
        solution = solve_at_best_C(
            data | {"predictions": labels, "sample_weight": rows.weights},
            splits,
            _AUTO_GRID if model == "auto" else WIDE_GRID,
            C=options.alpha,
            n_threads=options.n_jobs,
            verbose=options.verbose,
        )
        learned = LearnedScore(self.encoder, feature_map, solution, per_prediction)
        return FittedScore(model=model, alpha=solution.C, learned=learned)

    def _within_limit(self, rows: Rows) -> Rows:
        if self.options.score_model != "auto" or len(rows) <= MAX_ROWS_FOR_AUTO:
            return rows
        return rows.take(np.sort(self.options.rng.choice(len(rows), MAX_ROWS_FOR_AUTO, False)))


def shortage_of_errors(rows: Rows, model: str, needed_by_auto: int) -> str | None:
    """Say why this score cannot be learned, or return None if it can."""
    needed = needed_by_auto if model == "auto" else _MIN_ERRORS
    if (found := _count_errors(rows.losses)) < needed:
        return (
            f"Too few errors to learn from: in {len(rows)} rows only {found} losses stand out "
            f"from the rest, and score_model={model!r} needs {needed}"
        )
    return None if _can_be_split(rows) else "Too few errors to learn from: all are in one group"


def warn_of_fallback(cause: str, simpler: str | None = None) -> None:
    warn(
        f"{cause}. Falling back to {simpler or 'the baseline'}. Pass more rows, and none that the "
        "model was fitted on.",
        FallbackWarning,
    )


def _count_errors(losses: Floats, groups: Codes | None = None) -> int:
    """Count the rows or groups above the least loss, or those below the largest if fewer."""
    sides = (losses > losses.min(initial=np.inf), losses < losses.max(initial=0.0))
    return min(int(s.sum()) if groups is None else len(np.unique(groups[s])) for s in sides)


def _can_be_split(rows: Rows) -> bool:
    return _count_errors(rows.losses, rows.groups) >= _MIN_ERRORS


def _is_constant(rows: Rows) -> bool:
    return len(np.unique(rows.outputs.baseline[~rows.outputs.is_undecided])) < 2


class QuadraticMap:
    """The encoded X and all products of two of its columns, standardized and in float32."""

    def fit_transform(self, features: Any) -> Any:
        n_rows, width = features.shape
        if width > _MAX_QUADRATIC_COLUMNS:
            raise ValueError(
                f"score_model='quadratic' takes at most {_MAX_QUADRATIC_COLUMNS} columns, but X "
                f"is encoded as {width}. Use 'auto' or 'linear'."
            )
        _check_size(n_rows, width * (width + 3) // 2, "quadratic")
        products, self._scaler = _products(features), StandardScaler(copy=False)
        for rows in chunks(n_rows):  # In one piece, it would make float64 copies of the whole.
            self._scaler.partial_fit(products[rows])
        return self._scaler.set_output(transform="default").transform(products)

    def transform(self, features: Any, outputs: Outputs) -> Any:
        with config_context(transform_output="default"):
            return self._scaler.transform(_products(features))


def _products(features: Any) -> Any:
    products = PolynomialFeatures(2, include_bias=False).set_output(transform="default")
    return products.fit_transform(as_dense(features).astype(np.float32))


def _check_size(n_rows: int, n_columns: int, model: str) -> None:
    if 4 * n_rows * n_columns > _MAX_DENSE_BYTES:
        raise ValueError(
            f"score_model={model!r} needs a dense {n_rows} x {n_columns} matrix, which is over "
            f"the limit of {_MAX_DENSE_BYTES / 1e9:g} GB. Use 'auto' or fewer rows."
        )


@dataclass(frozen=True)
class SingleColumn:
    """The score that is one column, such as a logged confidence. It takes few errors to find."""

    index: int
    #: 1 if losses rise with the column, and -1 if they fall.
    sign: float

    def uncertainty(self, features: Any, predictions: None = None) -> Floats:
        return np.asarray(self.sign * as_dense(features[:, [self.index]])[:, 0], np.float64)


def _best_column(rows: Rows) -> SingleColumn:
    """Return the column whose ranks have the largest covariance with the losses, in size."""
    candidates = np.arange(rows.X.shape[1])
    if sparse.issparse(rows.X):
        candidates = fullest_columns(rows.X, _MAX_SPARSE_CANDIDATES)
    excess = rows.losses - np.average(rows.losses, weights=rows.weights)
    ranks = (rankdata(SingleColumn(index, 1).uncertainty(rows.X)) for index in candidates)
    covariances = [np.average(rank * excess, weights=rows.weights) for rank in ranks]
    best = int(np.abs(covariances).argmax())
    return SingleColumn(int(candidates[best]), 1.0 if covariances[best] > 0 else -1.0)


@dataclass
class _Validation:
    """The results of several scores on the same held-out folds, by name and then by fold."""

    areas: dict[str, list[float]] = field(default_factory=dict)
    #: What each independent row or group adds to the error of the AURC.
    influences: dict[str, list[Floats]] = field(default_factory=dict)
    n_errors: int = 0

    def add(self, rows: Rows, scores: dict[str, FittedScore]) -> None:
        self.n_errors += _count_errors(rows.losses)
        for name, score in scores.items():
            uncertainty = score(rows.X, rows.outputs)
            area = aurc(uncertainty, rows.losses, sample_weight=rows.weights)
            self.areas.setdefault(name, []).append(area)
            self.influences.setdefault(name, []).append(_influences(uncertainty, rows))

    def aurc(self, score: str) -> float:
        return float(np.mean(self.areas.get(score, np.nan)))

    def beats(self, score: str, rival: str, is_constant: bool) -> bool:
        gain, error = self.aurc(rival) - self.aurc(score), self._standard_error(score, rival)
        if is_constant:
            return gain > _BAR_OVER_A_CONSTANT * error
        return gain > min(_BAR * error, _LARGE_GAIN * self.aurc(rival))

    def is_settled(self, score: str, rival: str) -> bool:
        """Whether more folds would hardly change the comparison of these two."""
        gap, error = abs(self.aurc(rival) - self.aurc(score)), self._standard_error(score, rival)
        is_clear = gap > _CLEAR * error or error <= _PRECISE * self.aurc(rival)
        return is_clear and self.n_errors >= _MIN_ERRORS_TO_STOP

    def _standard_error(self, score: str, rival: str) -> float:
        """That of the paired difference of the two AURC."""
        paired = list(map(np.subtract, self.influences[score], self.influences[rival]))
        return math.hypot(*np.concatenate([terms - terms.mean() for terms in paired])) / len(paired)


def _influences(uncertainty: Floats, rows: Rows) -> Floats:
    """Return terms that sum to about the AURC minus the mean loss, one for each row or group.

    The AURC is a weighted mean of the losses: a row at coverage c counts -log(c) times.
    """
    shares = np.ones(len(rows)) if rows.weights is None else rows.weights
    shares = shares / shares.sum()
    tie = np.unique(uncertainty, return_inverse=True)[1]
    edges = np.append(0.0, np.cumsum(np.bincount(tie, shares)))
    # The mean of -log(c) - 1 between the edges of each tie.
    emphasis = -np.diff(xlogy(edges, edges)) / np.maximum(np.diff(edges), np.finfo(np.float64).eps)
    terms: Floats = shares * (rows.losses - shares @ rows.losses) * emphasis[tie]
    if rows.groups is None:
        return terms
    return np.bincount(np.unique(rows.groups, return_inverse=True)[1], terms).astype(np.float64)
