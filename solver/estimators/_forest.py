"""The columns of the "auto" score: the model's own doubt, and trees' estimates of its loss."""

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

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._learning.folds import fold_numbers, folds
from solver._learning.progress import track
from solver.estimators._encoding import side_by_side
from solver.estimators._outputs import Outputs
from solver.estimators._rows import chunks
from solver.estimators._sample import Sample, ScoreOptions, take_if_given

# Extra trees whose answers for a training row come from the trees that left it out.
#
# scikit-learn grows the trees. Its forests keep 64 bytes and a class histogram for every node, which
# comes to hundreds of megabytes on mid-sized data, so only 20 bytes a node are kept here.

# Trees come in rounds of three, each of which leaves out another third of the rows or groups.
# More rounds give steadier answers, at a proportional cost in time and size.
_ROUNDS, _TREES_A_ROUND = 34, 3
# These two bound a tree's cost on long and on wide data, and give up a little accuracy there.
_MAX_ROWS_A_TREE = 30_000
_MAX_SPLIT_CANDIDATES = 16


@dataclass(frozen=True)
class _Tree:
    #: Each node's column, left child and right child. A leaf's children are negative.
    links: NDArray[np.int32]
    #: A split's threshold, or a leaf's answer.
    values: Floats


@dataclass(frozen=True)
class Forest:
    """Fitted trees, and how much each column has helped them."""

    trees: list[_Tree]
    importances: Floats

    def answers(self, features: Any) -> Floats:
        """Return each tree's answer for each row. Sparse rows are made dense."""
        dense = features.toarray() if sparse.issparse(features) else features
        rows = np.ascontiguousarray(dense, dtype=np.float32)
        answers = np.empty((len(self.trees), len(rows)))
        for tree, out in zip(self.trees, answers, strict=True):
            _descend(tree.links, tree.values, rows, out)
        return answers.T


def grow_forest(
    features: Any,
    targets: NDArray[Any],
    rng: np.random.Generator,
    *,
    groups: Codes | None = None,
    weights: Floats | None = None,
    leaf_size: int = 1,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> tuple[Forest, Floats]:
    """Return the forest and its answers for the same rows: NaN where a tree saw their group.

    Integer targets are class codes. With `leaf_size` 1 a leaf answers with the target of one of
    its rows, so a row's answers sample its conditional distribution. Larger leaves give means.
    """
    rows = features.astype(np.float32)
    trees: list[_Tree] = []
    importances = np.zeros(features.shape[1])
    unseen = np.empty((_ROUNDS * _TREES_A_ROUND, len(targets)))
    with warnings.catch_warnings():
        # With few rows to a class, each tree would suspect that our codes are no classes.
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        rounds = Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator")(
            delayed(_grow_round)(rows, targets, groups, weights, leaf_size, seed)
            for seed in rng.integers(2**32, size=_ROUNDS)
        )
        for grown in track(rounds, "growing trees", verbose, _ROUNDS):
            for tree, importance, answers in grown:
                unseen[len(trees)] = answers
                trees.append(tree)
                importances += importance
    return Forest(trees, importances), unseen.T


def _grow_round(
    features: Any,
    targets: NDArray[Any],
    groups: Codes | None,
    weights: Floats | None,
    leaf_size: int,
    seed: int,
) -> list[tuple[_Tree, Floats, Floats]]:
    rng = np.random.default_rng(seed)
    fold = fold_numbers(np.zeros(len(targets)), _TREES_A_ROUND, rng, groups)
    grown = []
    for k in range(_TREES_A_ROUND):
        seen = rng.permutation(np.flatnonzero(fold != k))[:_MAX_ROWS_A_TREE]
        if weights is not None:
            # The last row of a leaf answers for it. In this order, chance is in step with weight.
            seen = seen[np.argsort(np.log(weights[seen]) + rng.gumbel(size=len(seen)))]
        model = _grow_tree(
            features[seen], targets[seen], take_if_given(weights, seen), leaf_size, rng
        )
        nodes, leaves = model.tree_, model.apply(features, check_input=False)
        values = nodes.threshold.copy()
        if leaf_size == 1:
            values[leaves[seen]] = targets[seen]
        else:
            values[leaves] = nodes.value[leaves, 0, 0]
        answers = values[leaves]
        answers[seen if groups is None else fold != k] = np.nan
        links = np.column_stack([nodes.feature, nodes.children_left, nodes.children_right])
        grown.append((_Tree(links.astype(np.int32), values), model.feature_importances_, answers))
    return grown


def _grow_tree(
    features: Any,
    targets: NDArray[Any],
    weights: Floats | None,
    leaf_size: int,
    rng: np.random.Generator,
) -> Any:
    n_columns = features.shape[1]
    candidates = min(math.ceil(n_columns / 2), max(_MAX_SPLIT_CANDIDATES, math.isqrt(n_columns)))
    kind = ExtraTreeClassifier if targets.dtype.kind == "i" else ExtraTreeRegressor
    if targets.dtype.kind == "f" and leaf_size == 1:
        # A tree stops at an absolute variance, so the targets must not keep their unit.
        targets = (targets - targets.mean()) / (targets.std() or 1.0)
    seed = int(rng.integers(2**32))
    model = kind(max_features=candidates, min_samples_leaf=leaf_size, random_state=seed)
    with config_context(skip_parameter_validation=True):  # It takes longer than a small tree.
        return model.fit(features, targets, sample_weight=weights)


@kernel()
def _descend(
    links: NDArray[np.int32], values: Floats, rows: NDArray[np.float32], out: Floats
) -> None:
    for i in range(len(rows)):
        node = 0
        while links[node, 1] >= 0:
            node = links[node, 1] if rows[i, links[node, 0]] <= values[node] else links[node, 2]
        out[i] = values[node]


# The columns of the "auto" score: the model's own doubt, and other models' opinions of it.
#
# For a training row, every opinion comes from trees that saw neither it nor its group.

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
