"""The columns of the "auto" score: the model's own doubt, and other models' opinions of it.

For a row of the training set, every opinion comes from trees that saw neither it nor its group.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor

from solver._base.arrays import Floats
from solver._learning.folds import folds
from solver._learning.progress import track
from solver.estimators._features import side_by_side
from solver.estimators._forest import Forest, grow_forest
from solver.estimators._outputs import Outputs
from solver.estimators._rows import chunks
from solver.estimators._sample import Sample, ScoreOptions, take_if_given

# The trees read sparse rows as dense ones, so these two bound their time and memory on wide data.
_MAX_SPARSE_COLUMNS = 2000
_MAX_LATER_COLUMNS = 64
# Losses are noisier than labels. Larger leaves average more noise away, and blur small regions.
_LOSS_LEAF_SIZE = 5
# With more folds each booster sees more rows, and there are more to fit and to ask.
_BOOSTER_FOLDS = 3


class Opinions:
    """Two forests and a boosted model of the losses, each reading what the one before has found.

    The first forest sees only X, so its mistakes differ from the model's. The second also sees
    the model's outputs, and the columns that the first found useful. Both predict the target, or
    the loss where there is none. The booster finds regions where the loss itself is high.
    """

    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Floats:
        self._task = sample.task
        self._said = TailCompressor(_said(sample.outputs))
        self._sparse_columns = _columns_to_read(sample.features)
        features, outputs = self._readable(sample.features), sample.outputs
        first = self._first_input(features, outputs)
        self._first, first_opinion = self._grow(first, sample, options)
        ranked = np.argsort(-self._first.importances[: features.shape[1]], kind="stable")
        self._useful = np.sort(ranked[:_MAX_LATER_COLUMNS])
        context = self._context(features, outputs)
        self._second, opinion = None, first_opinion
        if self._task is not None:
            self._second, second_opinion = self._grow(context, sample, options)
            opinion = np.hstack([first_opinion, second_opinion])
        self._boosters, boosted = _boost(context, opinion, sample, options)
        return np.column_stack([self._doubt(outputs), opinion, boosted])

    def transform(self, features: Any, outputs: Outputs) -> Floats:
        features = self._readable(features)
        answers = self._first.answers(self._first_input(features, outputs))
        opinion = self._judge(answers, outputs.predictions)
        context = self._context(features, outputs)
        if self._second is not None:
            second_opinion = self._judge(self._second.answers(context), outputs.predictions)
            opinion = np.hstack([opinion, second_opinion])
        columns = np.hstack([context, opinion])
        boosted = np.mean([np.log(booster.predict(columns)) for booster in self._boosters], axis=0)
        return np.column_stack([self._doubt(outputs), opinion, boosted])

    def _grow(self, features: Any, sample: Sample, options: ScoreOptions) -> tuple[Forest, Floats]:
        forest, answers = grow_forest(
            features,
            sample.losses / sample.losses.mean() if sample.targets is None else sample.targets,
            options.rng,
            groups=sample.groups,
            weights=sample.weights,
            leaf_size=_LOSS_LEAF_SIZE if sample.targets is None else 1,
            n_jobs=options.n_jobs,
            verbose=options.verbose,
        )
        predictions, pieces = sample.outputs.predictions, chunks(len(answers))
        return forest, np.vstack([self._judge(answers[rows], predictions[rows]) for rows in pieces])

    def _judge(self, answers: Floats, predictions: NDArray[Any]) -> Floats:
        if self._task is not None:
            return self._task.judge(answers, predictions)
        expected_loss: Floats = np.nanmean(answers, axis=1, keepdims=True)
        return np.sqrt(expected_loss)

    def _readable(self, features: Any) -> Any:
        if features.shape[1] == 0:
            return np.zeros((features.shape[0], 1))
        return features if self._sparse_columns is None else features[:, self._sparse_columns]

    def _first_input(self, features: Any, outputs: Outputs) -> Any:
        if self._task is not None:
            return features
        # Unlike a target, a loss depends on the prediction.
        return side_by_side([features, outputs.predictions[:, None]])

    def _context(self, features: Any, outputs: Outputs) -> Floats:
        useful = features[:, self._useful]
        dense = useful.toarray() if sparse.issparse(useful) else useful
        return np.hstack([dense, self._said(_said(outputs))])

    def _doubt(self, outputs: Outputs) -> Floats:
        return self._said(_said(outputs))[:, : outputs.doubt.shape[1]]


class TailCompressor:
    """Brings columns of any unit, with long tails or infinite values, to a moderate range."""

    def __init__(self, columns: Floats) -> None:
        self._centre, self._scale = np.array([_bulk(column) for column in columns.T]).T
        compressed = self._squash(columns)
        finite = np.isfinite(compressed)
        self._lowest = compressed.min(axis=0, where=finite, initial=0.0) - 0.1
        self._highest = compressed.max(axis=0, where=finite, initial=0.0) + 0.1

    def __call__(self, columns: Floats) -> Floats:
        compressed = self._squash(columns)
        return np.where(
            np.isinf(compressed), np.clip(compressed, self._lowest, self._highest), compressed
        )

    def _squash(self, columns: Floats) -> Floats:
        with np.errstate(over="ignore"):
            squashed: Floats = np.arcsinh((columns - self._centre) / self._scale)
        return squashed


def _bulk(column: Floats) -> tuple[float, float]:
    """Return the centre and the reach of most finite values. Beyond it, tails are compressed."""
    finite = column[np.isfinite(column)]
    centre = float(np.median(finite)) if len(finite) else 0.0
    distances = np.abs(finite[finite != centre] - centre)
    return centre, 4 * float(np.median(distances)) if len(distances) else 1.0


def _said(outputs: Outputs) -> Floats:
    return np.column_stack([outputs.doubt, outputs.details, outputs.predictions]).astype(np.float64)


def fullest_columns(features: Any, count: int) -> NDArray[np.intp]:
    """Return the columns of a sparse matrix that have the most entries, in their order."""
    return np.sort(np.argsort(-features.getnnz(axis=0), kind="stable")[:count])


def _columns_to_read(features: Any) -> NDArray[np.intp] | None:
    is_wide = sparse.issparse(features) and features.shape[1] > _MAX_SPARSE_COLUMNS
    return fullest_columns(features, _MAX_SPARSE_COLUMNS) if is_wide else None


def _boost(
    context: Floats, opinion: Floats, sample: Sample, options: ScoreOptions
) -> tuple[list[Any], Floats]:
    """Return one booster for each fold, and the log of the loss that they expect out of fold."""
    columns, losses = np.hstack([context, opinion]), sample.losses
    # Among equal rows, the one with a loss gets the mildest opinion, as only the others form it.
    # A booster that could let the loss fall with an opinion would read each row's loss from that.
    may_only_rise = np.repeat([0, 1], [context.shape[1], opinion.shape[1]])
    # The unit in which real losses are as noisy as counts; 0/1 losses stay as they are.
    relative = losses / losses.max()
    counts = relative * (relative.sum() / np.square(relative).sum())
    weights = None if sample.weights is None else sample.weights / sample.weights.mean()
    boosters, expected = [], np.empty(len(losses))
    splits = folds(losses, _BOOSTER_FOLDS, options.rng, sample.groups)
    for train, test in track(splits, "boosting the losses", options.verbose, len(splits)):
        booster = HistGradientBoostingRegressor(
            loss="poisson",
            max_iter=60,
            max_leaf_nodes=12,
            l2_regularization=5.0,
            max_features=0.5,
            max_bins=63,
            monotonic_cst=may_only_rise,
            early_stopping=False,
            random_state=int(options.rng.integers(2**32)),
        )
        boosters.append(booster.fit(columns[train], counts[train], take_if_given(weights, train)))
        expected[test] = booster.predict(columns[test])
    return boosters, np.log(expected)
