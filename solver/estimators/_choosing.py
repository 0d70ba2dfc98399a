"""The scores that `score_model` names: how each is learned, validated and chosen."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from scipy.stats import rankdata
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from solver._base.arrays import Floats
from solver._base.errors import warn
from solver._base.labels import Codes
from solver._learning.choosing_c import WIDE_GRID, RankingRows, choose_C, fit_at_C
from solver._learning.folds import Split, folds
from solver.estimators._encoding import FeatureEncoder, with_array_output
from solver.estimators._forest import Opinions, fullest_columns
from solver.estimators._outputs import Outputs
from solver.estimators._rows import chunks, map_blocks, take_rows
from solver.estimators._sample import (
    VALIDATION_FOLDS,
    Sample,
    ScoreOptions,
    count_errors,
    splits_for_alpha,
)
from solver.selective import aurc

_MAX_QUADRATIC_COLUMNS = 200
_MAX_DENSE_BYTES = 4e9


class FeatureMap(Protocol):
    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any: ...

    def transform(self, features: Any, outputs: Outputs) -> Any: ...


class IdentityMap:
    """The encoded X itself."""

    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any:
        return sample.features

    def transform(self, features: Any, outputs: Outputs) -> Any:
        return features


class DenseMap:
    """The encoded X as a dense array."""

    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any:
        n_rows, width = sample.features.shape
        _check_size(n_rows, width, options)
        return self.transform(sample.features, sample.outputs)

    def transform(self, features: Any, outputs: Outputs) -> Any:
        return features.astype(np.float32).toarray() if sparse.issparse(features) else features


class QuadraticMap:
    """The encoded X and all products of two of its columns, in float32."""

    @with_array_output
    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any:
        n_rows, width = sample.features.shape
        if width > _MAX_QUADRATIC_COLUMNS:
            raise ValueError(
                f"score_model='quadratic' takes at most {_MAX_QUADRATIC_COLUMNS} columns, but X "
                f"is encoded as {width}. Use 'auto' or 'linear'."
            )
        _check_size(n_rows, width * (width + 3) // 2, options)
        products = _products(sample.features)
        self._scaler = StandardScaler(copy=False)
        # In one piece, the scaler would make float64 copies of the whole matrix.
        for rows in chunks(n_rows):
            self._scaler.partial_fit(products[rows])
        return self._scaler.transform(products)

    @with_array_output
    def transform(self, features: Any, outputs: Outputs) -> Any:
        return self._scaler.transform(_products(features))


class StackMap:
    """The model's own doubt beside second opinions."""

    @with_array_output
    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Floats:
        self._opinions, self._scaler = Opinions(), StandardScaler()
        columns: Floats = self._scaler.fit_transform(self._opinions.fit_transform(sample, options))
        return columns

    @with_array_output
    def transform(self, features: Any, outputs: Outputs) -> Floats:
        columns: Floats = self._scaler.transform(self._opinions.transform(features, outputs))
        return columns


def _products(features: Any) -> Any:
    dense = features.toarray() if sparse.issparse(features) else features
    return PolynomialFeatures(2, include_bias=False).fit_transform(dense.astype(np.float32))


def _check_size(n_rows: int, n_columns: int, options: ScoreOptions) -> None:
    if 4 * n_rows * n_columns > _MAX_DENSE_BYTES:
        raise ValueError(
            f"score_model={options.score_model!r} needs a dense {n_rows} x {n_columns} matrix, "
            f"which is over the limit of {_MAX_DENSE_BYTES / 1e9:g} GB. Use 'auto' or fewer rows."
        )


# Each costs a sort. A confidence is seldom zero, so it is among the fullest of a sparse matrix.
_MAX_SPARSE_COLUMNS = 64


@dataclass(frozen=True)
class SingleColumn:
    index: int
    #: 1 if losses rise with the column, and -1 if they fall.
    sign: float

    def uncertainty(self, features: Any, predictions: Codes | None = None) -> Floats:
        return self.sign * _column(features, self.index)


def best_column(sample: Sample) -> SingleColumn:
    """Return the column whose ranks have the largest covariance with the losses, in size."""
    features = sample.features
    if sparse.issparse(features):
        candidates = fullest_columns(features, _MAX_SPARSE_COLUMNS)
    else:
        candidates = np.arange(features.shape[1])
    excess = sample.losses - np.average(sample.losses, weights=sample.weights)
    covariances = [
        np.average(rankdata(_column(features, index)) * excess, weights=sample.weights)
        for index in candidates
    ]
    best = int(np.abs(covariances).argmax())
    return SingleColumn(int(candidates[best]), 1.0 if covariances[best] > 0 else -1.0)


def _column(features: Any, index: int) -> Floats:
    column = features[:, [index]]
    return np.asarray(column.toarray() if sparse.issparse(column) else column, np.float64)[:, 0]


# Its few columns are all informative, so a wider search would only chase noise.
_AUTO_GRID = (1e-1, 1e-2, 1e-3)
_MAPS: dict[str, type[FeatureMap]] = {
    "auto": StackMap,
    "linear": IdentityMap,
    "quadratic": QuadraticMap,
    "mlp": DenseMap,
}


class _Head(Protocol):
    def uncertainty(self, features: Any, predictions: Codes | None, /) -> Floats: ...


@dataclass(frozen=True)
class LearnedScore:
    """From X to numbers, from those to the score's columns, and from those to the score."""

    encoder: FeatureEncoder
    feature_map: FeatureMap
    head: _Head
    per_prediction: bool

    def __call__(self, X: Any, outputs: Outputs) -> Floats:
        def score_block(block: Any, rows: slice) -> Floats:
            said = outputs.take(rows)
            columns = self.feature_map.transform(self.encoder.transform(block), said)
            return self.head.uncertainty(columns, said.predictions if self.per_prediction else None)

        scores = np.concatenate(map_blocks(score_block, X))
        scores[outputs.is_undecided] = np.inf
        return scores


@dataclass(frozen=True)
class FittedScore:
    """A score that is ready for use, and how it did on validation rows. By default the baseline."""

    validation_aurc: float = np.nan
    baseline_aurc: float = np.nan
    model: str = "baseline"
    alpha: float | None = None
    learned: LearnedScore | None = None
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


@dataclass(frozen=True)
class Learner:
    """Learns scores from samples of one X. They share its encoder, which never sees a label."""

    encoder: FeatureEncoder
    options: ScoreOptions
    has_labels: bool

    def learn(self, model: str, sample: Sample, *, is_final: bool) -> FittedScore:
        """Return the score that `model` names, without its validation figures."""
        if model == "baseline":
            return FittedScore()
        sample = replace(sample, features=self.encoder.transform(sample.features))
        if model == "column":
            learned = LearnedScore(self.encoder, IdentityMap(), best_column(sample), False)
            return FittedScore(model="auto", learned=learned)
        feature_map = _MAPS[model]()
        columns = feature_map.fit_transform(sample, self.options)
        per_prediction = self.has_labels and model != "auto"
        labels = sample.outputs.predictions if per_prediction else None
        rows = RankingRows(columns, sample.losses, labels, sample.weights)
        if model == "mlp":
            head, alpha = self._fit_network(rows, sample.groups)
        else:
            # The few columns of "auto" make every split cheap.
            splits = splits_for_alpha(
                sample, self.options.rng, thorough=is_final or model == "auto"
            )
            head, alpha = self._fit_weights(
                rows, splits, _AUTO_GRID if model == "auto" else WIDE_GRID
            )
        learned = LearnedScore(self.encoder, feature_map, head, per_prediction)
        return FittedScore(model=model, alpha=alpha, learned=learned)

    def _fit_weights(
        self, rows: RankingRows, splits: list[Split], grid: tuple[float, ...]
    ) -> tuple[_Head, float]:
        alpha, n_threads = self.options.alpha, self.options.n_threads
        if alpha is not None:
            return fit_at_C(rows, alpha, n_threads=n_threads), alpha
        choice = choose_C(rows, splits, grid, n_threads=n_threads, verbose=self.options.verbose)
        return choice.solution, choice.C

    def _fit_network(self, rows: RankingRows, groups: Codes | None) -> tuple[_Head, float]:
        from solver.estimators._network import fit_mlp

        network = fit_mlp(
            rows.features,
            rows.losses,
            rows.predictions,
            alpha=self.options.alpha,
            random_state=self.options.rng,
            groups=groups,
            weights=rows.sample_weight,
            n_threads=self.options.n_threads,
            verbose=self.options.verbose,
        )
        return network, network.alpha


# Each further fold costs another fit. They stop once a difference is this many standard errors,
_CLEAR = 3.0
# or once the standard error is this share of the AURC,
_PRECISE = 0.03
# but not before this many errors, since a standard error from fewer is itself unreliable.
_MIN_ERRORS_TO_STOP = 50


@dataclass(frozen=True)
class _Fold:
    areas: dict[str, float]
    #: For each score, what each independent row or group adds to its AURC's error.
    influences: dict[str, Floats]
    n_errors: int


@dataclass
class Validation:
    """The results of several scores on the same held-out folds."""

    folds: list[_Fold] = field(default_factory=list)

    def add(self, held_out: Sample, uncertainties: dict[str, Floats]) -> None:
        losses, weights = held_out.losses, held_out.weights
        areas = {name: aurc(u, losses, sample_weight=weights) for name, u in uncertainties.items()}
        influences = {name: _influences(u, held_out) for name, u in uncertainties.items()}
        self.folds.append(_Fold(areas, influences, count_errors(losses)))

    def aurc(self, score: str) -> float:
        return float(np.mean([fold.areas[score] for fold in self.folds]))

    def beats(self, score: str, rival: str, standard_errors: float) -> bool:
        gain = self.aurc(rival) - self.aurc(score)
        return gain > standard_errors * self._standard_error(score, rival)

    def is_settled(self, score: str, rival: str) -> bool:
        """Whether more folds would hardly change the comparison of these two."""
        return sum(fold.n_errors for fold in self.folds) >= _MIN_ERRORS_TO_STOP and (
            self.beats(score, rival, _CLEAR)
            or self.beats(rival, score, _CLEAR)
            or self._standard_error(score, rival) <= _PRECISE * self.aurc(rival)
        )

    def _standard_error(self, score: str, rival: str) -> float:
        """That of the paired difference of the two AURC."""
        paired = [fold.influences[score] - fold.influences[rival] for fold in self.folds]
        return math.hypot(*np.concatenate([terms - terms.mean() for terms in paired])) / len(paired)


def _influences(uncertainty: Floats, held_out: Sample) -> Floats:
    """Return terms that sum to about the AURC minus the mean loss, one for each row or group.

    The AURC is a weighted mean of the losses: a row at coverage c counts -log(c) times.
    """
    shares = np.ones(len(uncertainty)) if held_out.weights is None else held_out.weights
    shares = shares / shares.sum()
    tie = np.unique(uncertainty, return_inverse=True)[1]
    edges = np.append(0.0, np.cumsum(np.bincount(tie, shares)))
    # The mean of -log(c) - 1 between the edges of each tie.
    widths = np.maximum(np.diff(edges), np.finfo(np.float64).eps)
    emphasis = -np.diff(xlogy(edges, edges)) / widths
    terms: Floats = shares * (held_out.losses - shares @ held_out.losses) * emphasis[tie]
    if held_out.groups is None:
        return terms
    return np.bincount(np.unique(held_out.groups, return_inverse=True)[1], terms).astype(np.float64)


# Validating the score that was asked for, and for "auto", choosing between it and simpler ones.
#

# Features that were computed out of fold still carry the loss of each row,
# through the other rows that it helped to predict.

#: Rows to learn from, and rows whose labels have reached nothing in those.
Rehearsal = tuple[Sample, Sample]

# One error on each side of a split is the least that any score needs. Trees need far more.
_MIN_ERRORS = 2
_MIN_ERRORS_FOR_AUTO = 20
# With fewer, a fold is too small to tell a good column from a lucky one.
_MIN_ROWS_FOR_A_COLUMN = 40
# More rows would cost time and memory, while each tree sees only a sample of them anyway.
_MAX_ROWS_FOR_AUTO = 200_000
# The standard errors by which a score must beat a simpler one. A higher bar loses real gains, and
# a lower one lets through scores that are in truth a little worse.
_BAR = 0.5
# To beat a constant is to claim that the losses can be predicted at all, which takes more.
_BAR_OVER_A_CONSTANT = 2.0


class FallbackWarning(UserWarning):
    """There were too few errors to learn a score from, so a simpler one is used."""


def baseline_score(sample: Sample) -> FittedScore:
    area = aurc(sample.outputs.baseline, sample.losses, sample_weight=sample.weights)
    return FittedScore(area, area)


def fit_score(
    sample: Sample,
    options: ScoreOptions,
    *,
    has_labels: bool,
    rehearsals: Iterable[Rehearsal] | None = None,
) -> FittedScore:
    """Return the validated score. By default, the rehearsals are folds of `sample`."""
    if options.score_model == "baseline":
        return baseline_score(sample)
    sample = _within_limit(sample, options)
    shortage = _shortage_of_errors(sample, options.score_model)
    candidates = ["baseline"]
    if options.score_model == "auto" and _is_constant(sample) and _can_test_columns(sample):
        candidates.append("column")
    if shortage is None:
        candidates.append(options.score_model)
    score = baseline_score(sample)
    if len(candidates) > 1:
        learner = Learner(FeatureEncoder(sample.features), options, has_labels)
        candidates = _with_something_to_read(candidates, learner, sample, shortage is None)
        score = _choose(candidates, learner, sample, rehearsals or _folds_of(sample, options))
    if shortage is not None:
        simpler = "the baseline" if score.learned is None else "the column of X that ranks best"
        warn(
            f"Too few errors to learn from: {shortage}. Falling back to {simpler}. Pass more "
            "rows, and none that the model was fitted on.",
            FallbackWarning,
        )
    return score


def _choose(
    candidates: list[str], learner: Learner, sample: Sample, rehearsals: Iterable[Rehearsal]
) -> FittedScore:
    """Learn the winner from all rows. `candidates` run from the simplest to the most complex."""
    validation = _validate(candidates, learner, rehearsals)
    if not validation.folds:
        return _unvalidated(candidates[-1], learner, sample)
    winner = candidates[-1]
    if learner.options.score_model == "auto":
        winner = "baseline"
        for candidate in candidates[1:]:
            bar = _BAR_OVER_A_CONSTANT if winner == "baseline" and _is_constant(sample) else _BAR
            if validation.beats(candidate, winner, bar):
                winner = candidate
    return replace(
        learner.learn(winner, sample, is_final=True),
        validation_aurc=validation.aurc(winner),
        baseline_aurc=validation.aurc("baseline"),
    )


def _unvalidated(model: str, learner: Learner, sample: Sample) -> FittedScore:
    """Return a score that was asked for by name, with NaN for its figures, or else the baseline."""
    if learner.options.score_model != "auto":
        return learner.learn(model, sample, is_final=True)
    if model == "auto":
        warn(
            "Too few rows to validate a score, as the estimator cannot be fitted on half of them. "
            "Falling back to the baseline.",
            FallbackWarning,
        )
    return baseline_score(sample)


def _validate(
    candidates: list[str], learner: Learner, rehearsals: Iterable[Rehearsal]
) -> Validation:
    validation = Validation()
    for rehearsal in rehearsals:
        training, held_out = (_within_limit(sample, learner.options) for sample in rehearsal)
        uncertainties = {}
        for name in candidates:
            model = name if _can_be_split(training) else "baseline"
            score = learner.learn(model, training, is_final=False)
            uncertainties[name] = score.uncertainty(held_out.features, held_out.outputs)
        validation.add(held_out, uncertainties)
        if all(validation.is_settled(candidates[-1], rival) for rival in candidates[:-1]):
            break
    return validation


def _folds_of(sample: Sample, options: ScoreOptions) -> Iterator[Rehearsal]:
    for training, held_out in folds(sample.losses, VALIDATION_FOLDS, options.rng, sample.groups):
        yield sample.take(training), sample.take(held_out)


def _within_limit(sample: Sample, options: ScoreOptions) -> Sample:
    is_auto = options.score_model == "auto"
    return sample.at_most(_MAX_ROWS_FOR_AUTO, options.rng) if is_auto else sample


def _with_something_to_read(
    candidates: list[str], learner: Learner, sample: Sample, is_learnable: bool
) -> list[str]:
    """Drop the column if X has none, and refuse a score that would have no input at all."""
    if learner.encoder.transform(take_rows(sample.features, np.arange(1))).shape[1] > 0:
        return candidates
    model = learner.options.score_model
    reads_outputs = sample.task is not None or sample.outputs.doubt.shape[1] > 0
    if is_learnable and not (model == "auto" and reads_outputs):
        raise ValueError(f"score_model={model!r} finds no numbers, dates or strings in X")
    return [name for name in candidates if name != "column"]


def _is_constant(sample: Sample) -> bool:
    return bool(sample.outputs.baseline.min() == sample.outputs.baseline.max())


def _can_be_split(sample: Sample) -> bool:
    return count_errors(sample.losses, sample.groups) >= _MIN_ERRORS


def _can_test_columns(sample: Sample) -> bool:
    return len(sample.losses) >= _MIN_ROWS_FOR_A_COLUMN and _can_be_split(sample)


def _shortage_of_errors(sample: Sample, model: str) -> str | None:
    """Say why this score cannot be learned, or return None if it can."""
    needed = _MIN_ERRORS_FOR_AUTO if model == "auto" else _MIN_ERRORS
    if (found := count_errors(sample.losses)) < needed:
        return (
            f"in {len(sample.losses)} rows only {found} losses stand out from the rest, and "
            f"score_model={model!r} needs {needed}"
        )
    return None if _can_be_split(sample) else "the losses that stand out are all in one group"
