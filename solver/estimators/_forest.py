"""Extra trees whose answers for a training row come from the trees that left it out.

scikit-learn grows the trees. Its forests keep 64 bytes and a class histogram for every node, which
comes to hundreds of megabytes on mid-sized data, so only 20 bytes a node are kept here.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor
from sklearn.utils.parallel import Parallel, delayed

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._learning.folds import fold_numbers
from solver._learning.progress import track
from solver.estimators._sample import take_if_given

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
