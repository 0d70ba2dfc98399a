"""The columns of the "auto" score: the model's own doubt, and trees' estimates of its loss.

For a training row, every estimate comes from trees that saw neither it nor its group.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver.estimators._encoding import as_dense, fullest_columns, side_by_side
from solver.estimators._rows import Options, Outputs, Rows, chunks, folds
from solver.estimators._tasks import Task

# Trees come in rounds of three, each of which leaves out another third of the rows or groups.
# More rounds give steadier answers, at a proportional cost in time and size.
_ROUNDS, _TREES_A_ROUND = 34, 3
# These two bound a tree's cost on long and on wide data, and give up a little accuracy there.
_MAX_ROWS_A_TREE = 30_000
_MAX_SPLIT_CANDIDATES = 16
# The trees read sparse rows as dense ones, so these two bound their time and memory on wide data.
_MAX_SPARSE_COLUMNS = 2000
_MAX_LATER_COLUMNS = 64
# A leaf of real numbers holds the mean of this many rows, and so no row's own value. Larger leaves
# average more noise away, and blur small regions.
_LEAF_ROWS = 5
# With more folds each booster sees more rows, and there are more to fit and to ask.
_BOOSTER_FOLDS = 3


class LossEstimates:
    """Two forests and a boosted model of the losses, each reading what the one before has found.

    The first forest sees only X, so its mistakes differ from the model's. The second also sees
    the model's outputs, and the columns that the first found useful. Both predict the label, or
    the loss where there is no `task`. The booster finds regions where the loss itself is high.
    """

    def __init__(self, task: Task | None) -> None:
        self._task = task

    def fit_transform(self, rows: Rows, options: Options) -> Floats:
        features, outputs = rows.X, rows.outputs
        self._compress = TailCompressor(_as_matrix(outputs))
        is_wide = sparse.issparse(features) and features.shape[1] > _MAX_SPARSE_COLUMNS
        self._sparse_columns = fullest_columns(features, _MAX_SPARSE_COLUMNS) if is_wide else None
        features = self._readable(features)
        self._first, estimates = self._grow(self._first_input(features, outputs), rows, options)
        ranked = np.argsort(-self._first.importances[: features.shape[1]], kind="stable")
        self._useful = np.sort(ranked[:_MAX_LATER_COLUMNS])
        context, doubt = self._context(features, outputs)
        self._second = None
        if self._task is not None:
            self._second, more = self._grow(context, rows, options)
            estimates = np.hstack([estimates, more])
        self._boosters, boosted = _boost(context, estimates, rows, options)
        columns = np.column_stack([doubt, estimates, boosted])
        self._mean, spread = columns.mean(axis=0), columns.std(axis=0)
        self._scale = np.where(spread > 1e-12, spread, 1.0)
        return np.asarray((columns - self._mean) / self._scale)

    def transform(self, features: Any, outputs: Outputs) -> Floats:
        features = self._readable(features)
        answers = self._first.answers(self._first_input(features, outputs))
        estimates = self._expected_loss(answers, outputs.predictions)
        context, doubt = self._context(features, outputs)
        if self._second is not None:
            more = self._expected_loss(self._second.answers(context), outputs.predictions)
            estimates = np.hstack([estimates, more])
        inputs = np.hstack([context, estimates])
        boosted = np.mean([np.log(booster.predict(inputs)) for booster in self._boosters], axis=0)
        return np.asarray((np.column_stack([doubt, estimates, boosted]) - self._mean) / self._scale)

    def _grow(self, features: Any, rows: Rows, options: Options) -> tuple["Forest", Floats]:
        task, predictions = self._task, rows.outputs.predictions
        targets = rows.losses / rows.losses.mean() if task is None else task.encode(rows.y)
        forest, answers = _grow_forest(features, targets, rows, options)
        pieces = [self._expected_loss(answers[k], predictions[k]) for k in chunks(len(answers))]
        return forest, np.vstack(pieces)

    def _expected_loss(self, answers: Floats, predictions: NDArray[Any]) -> Floats:
        if self._task is not None:
            return self._task.expected_loss(answers, predictions)
        return np.asarray(np.sqrt(np.nanmean(answers, axis=1, keepdims=True)))

    def _readable(self, features: Any) -> Any:
        if features.shape[1] == 0:
            return np.zeros((features.shape[0], 1))
        return features if self._sparse_columns is None else features[:, self._sparse_columns]

    def _first_input(self, features: Any, outputs: Outputs) -> Any:
        if self._task is not None:
            return features
        # Unlike a label, a loss depends on the prediction.
        return side_by_side([features, outputs.predictions[:, None]])

    def _context(self, features: Any, outputs: Outputs) -> tuple[Floats, Floats]:
        """Return what the later trees read, and the model's doubt among it."""
        compressed = self._compress(_as_matrix(outputs))
        context = np.hstack([as_dense(features[:, self._useful]), compressed])
        return context, compressed[:, : outputs.doubt.shape[1]]


class TailCompressor:
    """Brings columns of any unit, with long tails or infinite values, to a moderate range."""

    def __init__(self, columns: Floats) -> None:
        self._centre, self._scale = np.array([_bulk(column) for column in columns.T]).T
        compressed = self._squash(columns)
        finite = np.isfinite(compressed)
        self._lowest = np.floor(compressed.min(axis=0, where=finite, initial=0.0) * 10 - 1) / 10
        self._highest = np.ceil(compressed.max(axis=0, where=finite, initial=0.0) * 10 + 1) / 10

    def __call__(self, columns: Floats) -> Floats:
        compressed = self._squash(columns)
        return np.where(
            np.isinf(compressed), np.clip(compressed, self._lowest, self._highest), compressed
        )

    def _squash(self, columns: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(np.arcsinh((columns - self._centre) / self._scale))


def _bulk(column: Floats) -> tuple[float, float]:
    """Return the centre and the reach of most finite values. Beyond it, tails are compressed."""
    finite = column[np.isfinite(column)]
    centre = float(np.median(finite)) if len(finite) else 0.0
    distances = np.abs(finite[finite != centre] - centre)
    return centre, 4 * float(np.median(distances)) if len(distances) else 1.0


def _as_matrix(outputs: Outputs) -> Floats:
    return np.column_stack([outputs.doubt, outputs.details, outputs.predictions]).astype(np.float64)


def _boost(
    context: Floats, estimates: Floats, rows: Rows, options: Options
) -> tuple[list[Any], Floats]:
    """Return one booster for each fold, and the log of the loss that they expect out of fold."""
    columns, losses = np.hstack([context, estimates]), rows.losses
    # Among equal rows, the one with a loss gets the lowest estimate, as only the others form it.
    # A booster that could let the loss fall with an estimate would read each row's loss from that.
    may_only_rise = np.repeat([0, 1], [context.shape[1], estimates.shape[1]])
    # The unit in which real losses are as noisy as counts; 0/1 losses stay as they are.
    relative = losses / losses.max()
    counts = relative * (relative.sum() / np.square(relative).sum())
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.mean()
    boosters, expected = [], np.empty(len(losses))
    splits = folds(losses, _BOOSTER_FOLDS, options.rng, rows.groups)
    for train, test in tqdm(splits, "boosting the losses", disable=not options.verbose):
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
        booster.fit(columns[train], counts[train], None if rows.weights is None else weights[train])
        boosters.append(booster)
        expected[test] = booster.predict(columns[test])
    return boosters, np.log(expected)


@dataclass(frozen=True)
class _Tree:
    #: Each node's column, left child and right child. A leaf's children are negative.
    links: NDArray[np.int32]
    #: A split's threshold, or a leaf's answer.
    values: Floats


@dataclass(frozen=True)
class Forest:
    """Extra trees, and how much each column has helped them.

    scikit-learn's forests keep 64 bytes and a class histogram for every node, which comes to
    hundreds of megabytes on mid-sized data. These keep 20 bytes.
    """

    trees: list[_Tree]
    importances: Floats

    def answers(self, features: Any) -> Floats:
        """Return each tree's answer for each row."""
        rows = np.ascontiguousarray(as_dense(features.astype(np.float32)))
        answers = np.empty((len(self.trees), len(rows)))
        for tree, out in zip(self.trees, answers, strict=True):
            _descend(tree.links, tree.values, rows, out)
        return answers.T


def _grow_forest(
    features: Any, targets: NDArray[Any], rows: Rows, options: Options
) -> tuple[Forest, Floats]:
    """Return the forest and its answers for the same rows: NaN where a tree saw their group."""
    features, importances = features.astype(np.float32), np.zeros(features.shape[1])
    trees: list[_Tree] = []
    unseen = np.empty((_ROUNDS * _TREES_A_ROUND, len(targets)))
    with warnings.catch_warnings():
        # With few rows to a class, each tree would suspect that our codes are no classes.
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        rounds = Parallel(n_jobs=options.n_jobs, prefer="threads", return_as="generator")(
            delayed(_grow_round)(features, targets, rows, np.random.default_rng(seed))
            for seed in options.rng.integers(2**32, size=_ROUNDS)
        )
        for grown in tqdm(rounds, "growing trees", _ROUNDS, disable=not options.verbose):
            for tree, importance, answers in grown:
                unseen[len(trees)] = answers
                trees.append(tree)
                importances += importance
    return Forest(trees, importances), unseen[: len(trees)].T


def _grow_round(
    features: Any, targets: NDArray[Any], rows: Rows, rng: np.random.Generator
) -> list[tuple[_Tree, Floats, Floats]]:
    """Integer targets are class codes. A leaf then answers with the class of one of its rows."""
    has_classes, n_columns, grown = targets.dtype.kind == "i", features.shape[1], []
    candidates = min(math.ceil(n_columns / 2), max(_MAX_SPLIT_CANDIDATES, math.isqrt(n_columns)))
    # A tree stops at an absolute variance, so real targets must not keep their unit.
    centre, unit = (0, 1) if has_classes else (targets.mean(), targets.std() or 1.0)
    for training, _ in folds(np.zeros(len(targets)), _TREES_A_ROUND, rng, rows.groups):
        seen: Codes = rng.permutation(training)[:_MAX_ROWS_A_TREE]
        if rows.weights is not None:
            # The last row of a leaf answers for it. In this order, chance is in step with weight.
            seen = seen[np.argsort(np.log(rows.weights[seen]) + rng.gumbel(size=len(seen)))]
        model = (ExtraTreeClassifier if has_classes else ExtraTreeRegressor)(
            max_features=candidates,
            min_samples_leaf=1 if has_classes else _LEAF_ROWS,
            random_state=int(rng.integers(2**32)),
        )
        weights = None if rows.weights is None else rows.weights[seen]
        with config_context(skip_parameter_validation=True):  # It takes longer than a small tree.
            model.fit(features[seen], (targets[seen] - centre) / unit, sample_weight=weights)
        nodes, leaves = model.tree_, model.apply(features, check_input=False)
        values = nodes.threshold.copy()
        if has_classes:
            values[leaves[seen]] = targets[seen]
        else:
            means = centre + unit * nodes.value[leaves, 0, 0]
            values[leaves] = np.clip(means, targets.min(), targets.max())  # Against rounding.
        answers = values[leaves]
        answers[seen if rows.groups is None else training] = np.nan
        links = np.column_stack([nodes.feature, nodes.children_left, nodes.children_right])
        grown.append((_Tree(links.astype(np.int32), values), model.feature_importances_, answers))
    return grown


@kernel()
def _descend(
    links: NDArray[np.int32], values: Floats, rows: NDArray[np.float32], out: Floats
) -> None:
    for i in range(len(rows)):
        node = 0
        while links[node, 1] >= 0:
            node = links[node, 1] if rows[i, links[node, 0]] <= values[node] else links[node, 2]
        out[i] = values[node]
