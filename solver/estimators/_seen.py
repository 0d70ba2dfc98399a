"""What would void a guarantee: rows that the model has seen, and a model that has changed.

A fitted estimator keeps `Seen` and `ModelWatch`. Neither puts a row or a label into its pickle.
"""

import contextlib
import copy
import hashlib
import io
import itertools
import math
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import binom, poisson, rankdata
from sklearn.base import clone

from solver._base.arrays import Floats, as_array, is_missing, without_tensors
from solver._base.copies import FALSE_HITS, SeenRows, group_hashes
from solver._base.labels import Codes, encode_labels, lookup_labels
from solver._base.tables import Column
from solver.estimators._outputs import pipeline_steps
from solver.estimators._rows import Outputs, Rows, as_table, count_rows, is_ragged, take_rows
from solver.estimators._tasks import Task

Hashes: TypeAlias = NDArray[np.uint64]

# The chance that new rows are taken for old ones. A higher one needs fewer rows to notice.
_FALSE_ALARM = 1e-6
# The standard errors of correlation from which groups with the same numbers are the same groups.
_SAME_GROUPS = 3.0
# More rows notice a smaller change. The first number is paid once, and the second in each `accept`.
_ROWS_ASKED_TWICE, _ROWS_WATCHED = 256, 16
# A share of the answers' spread, and one of their size. A float32 model's rounding, which differs
# between batches and machines, stays below their sum.
_SPREAD_TOLERANCE, _SIZE_TOLERANCE = 1e-3, 1e-5
# More trees, and more models inside an ensemble, would only repeat what these show.
_MOST_TREES, _MOST_MEMBERS = 100, 4
# Texts must be expected to have this many unseen words before their absence means anything.
_LEAST_UNSEEN = 50
# Where scikit-learn's neighbours, kernel machines and Gaussian processes keep training rows.
_STORED_ROWS = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_")


# Hashes of rows. Pickles hold sums of them and decide ties by them, so they are frozen.


def row_hashes(X: Any) -> Hashes:
    """Return the sum of a hash of each cell and its column. Numbers count as float32 values.

    A zero adds nothing, so a sparse row has the hash of its dense form.
    """
    return np.asarray(sum(_column_hashes(X), np.zeros(count_rows(X), dtype=np.uint64)))


def labelled_hashes(rows: Rows) -> Hashes:
    return row_hashes(rows.X) + _cell_hashes(Column.of(rows.y), -1)


def request_keys(X: Any) -> Hashes:
    """Return hashes without the columns in which no value recurs: a retry may have a new id."""
    every, recurring = np.zeros((2, count_rows(X)), dtype=np.uint64)
    for hashes in _column_hashes(X):
        every += hashes
        if len(np.unique(hashes)) < 0.99 * len(hashes):
            recurring += hashes
    # A few kinds of row are not requests, but what is left of rows that are all different.
    return recurring if 20 * len(np.unique(recurring)) > len(recurring) else every


def _column_hashes(X: Any) -> Iterator[Hashes]:
    if not sparse.issparse(X):
        yield from (_cell_hashes(column, j) for j, column in enumerate(as_table(X).columns))
        return
    X = X.copy()
    X.sum_duplicates()
    yield np.diff(np.append(np.uint64(0), _mix(_bits(X.data), X.indices).cumsum())[X.indptr])


def _cell_hashes(column: Column, place: int) -> Hashes:
    numbers = column.numbers()
    if column.codes is None or not (
        any(isinstance(cell, str | bytes) for cell in column.levels)
        or not all(map(is_missing, column.cells()[np.isnan(numbers)]))
    ):
        return _mix(_bits(numbers), place)
    if length := column.list_length():
        return _mix(_mix(_bits(column.lists(length, "X")), np.arange(length)).sum(axis=1), place)
    return _mix(text_hashes(column.levels)[column.codes], place)


def text_hashes(cells: Any) -> Hashes:
    return np.array([zlib.crc32(_as_bytes(cell)) for cell in cells], dtype=np.uint64)


def _as_bytes(cell: Any) -> bytes:
    if isinstance(cell, str | int | float | dict | list | tuple) and not is_missing(cell):
        return str(cell).encode(errors="replace")
    try:
        # The text of any other object may be its address, which a later object can have too.
        return b"" if is_missing(cell) else pickle.dumps(cell)
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""


def _bits(numbers: Any) -> Hashes:
    with np.errstate(over="ignore", under="ignore"):
        values = np.asarray(numbers, dtype=np.float32) + np.float32(0)  # -0.0 becomes 0.0.
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns.
    return values.view(np.uint32).astype(np.uint64)


def _mix(bits: Hashes, columns: Any) -> Hashes:
    """Scramble each value with its column, by SplitMix64's steps. Zero stays zero."""
    mixed = bits ^ (np.asarray(columns).astype(np.uint64) << np.uint64(32))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.where(bits == 0, np.uint64(0), mixed)


def draw_for_rows(X: Any, seed: int, keeps_types: bool) -> Floats:
    """Return uniform numbers that depend only on the seed, a row, and how often it came before."""
    seen: Counter[bytes] = Counter()
    digests = []
    for cells in _cells(X) if keeps_types else map(_by_value, _cells(X)):
        row = hashlib.blake2b(repr(cells).encode(), digest_size=16).digest()
        seen[row] += 1
        digests.append(hashlib.blake2b(b"%d %d " % (seed, seen[row]) + row, digest_size=4).digest())
    return np.frombuffer(b"".join(digests), dtype="<u4").astype(np.float64) / 2**32


def _cells(X: Any) -> Iterator[Any]:
    """Yield each row as plain Python values, which an array would abbreviate in print."""
    if sparse.issparse(X):
        X = X.sorted_indices()
        for start, end in itertools.pairwise(X.indptr):
            yield X.indices[start:end].tolist(), X.data[start:end].tolist()
    elif hasattr(X, "iter_rows"):
        yield from X.iter_rows()
    elif hasattr(X, "itercolumns"):
        yield from map(list, zip(*(column.to_pylist() for column in X.columns), strict=True))
    else:
        for row in without_tensors(X, "X") if isinstance(X, list | tuple) else as_array(X, "X"):
            yield row.tolist() if isinstance(row, np.ndarray | np.generic) else row


def _by_value(cell: Any) -> Any:
    """Drop the types, which one missing value elsewhere in a column of integers would change."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [_by_value(each) for each in cell]
    if isinstance(cell, dict):
        return sorted((str(key), _by_value(each)) for key, each in cell.items())
    if is_missing(cell):
        return None
    return float(cell) + 0.0 if isinstance(cell, Real | np.bool_) else str(cell)


# The rows that `fit` has seen.


@dataclass(frozen=True)
class Seen:
    """Sketches of the rows and the groups of a fit."""

    #: The sum of all rows' hashes. It knows the same rows again even if each is a common one.
    total: int
    #: None for an estimator of 0.1.0, whose `total` is joblib's hash of X and y.
    rows: SeenRows | None
    groups: SeenRows | None
    is_one_column: bool = False
    columns: Codes | None = None
    #: Whether `rows` is a sketch of their hashes, which is all that 0.2.0 kept. Its hashes of
    #: groups depend on their type.
    is_of_hashes: bool = False
    #: Each group's mean label, if the groups are just numbered 0, 1, 2, ... It is never pickled.
    means: Floats | None = None

    @classmethod
    def of(cls, rows: Rows, groups: Any, columns: Codes | None) -> "Seen":
        """Sketch only these `columns`: one could try out each value of another, such as a label."""
        labels, means = _labels_and_means(rows, groups)
        total = int(labelled_hashes(rows).sum())
        of_groups = None if labels is None else SeenRows.of(group_hashes(labels))
        seen = cls(total, None, of_groups, is_ragged(rows.X), columns, means=means)
        return replace(seen, rows=SeenRows.of(seen._cells(rows.X)))

    def _cells(self, X: Any) -> Any:
        if self.columns is None or len(self.columns) == 0:
            return X if sparse.issparse(X) else as_table(X, self.is_one_column)
        return as_table(X).pick(self.columns.tolist())

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, means=None))

    def refuse(self, rows: Rows, groups: Any) -> None:
        """Refuse rows or groups that are among these more often than chance explains."""
        hashes, (labels, means) = labelled_hashes(rows), _labels_and_means(rows, groups)
        if self.rows is None:
            share = float(int(joblib.hash((rows.X, rows.y), coerce_mmap=True), 16) == self.total)
        elif self.is_of_hashes:
            share = self.rows.share_of(hashes >> np.uint64(12))  # A float holds no more bits.
        else:
            share = self.rows.share_of(self._cells(rows.X))
        if share := share or float(int(hashes.sum()) == self.total):
            raise ValueError(
                f"About {share:.0%} of X are rows that fit has seen, and a guarantee from them "
                "would be false. Calibrate on other rows."
            )
        if self.groups is None or labels is None or _are_other_groups(self.means, means):
            return
        ids = text_hashes(labels) if self.is_of_hashes else group_hashes(labels)
        n_hits = int(self.groups.contains(ids).sum())
        if binom.sf(n_hits - 1, len(ids), FALSE_HITS) < _FALSE_ALARM:
            share = (n_hits / len(ids) - FALSE_HITS) / (1 - FALSE_HITS)
            raise ValueError(
                f"About {share:.0%} of the labels in groups are those of groups that fit has seen, "
                "and a guarantee from them would be false. Calibrate on other groups, or if these "
                "are others, give them new labels."
            )


def _labels_and_means(rows: Rows, groups: Any) -> tuple[list[Any] | None, Floats | None]:
    if groups is None or rows.groups is None:
        return None, None
    labels = encode_labels(groups, "groups")[0]
    labels = [int(v) if isinstance(v, float) and v % 1 == 0 else v for v in labels]
    y = rows.y if rows.y.dtype.kind == "f" else encode_labels(rows.y, "y")[1]
    means = np.bincount(rows.groups, y) / np.maximum(np.bincount(rows.groups), 1)
    is_numbered = any(labels == list(range(first, first + len(labels))) for first in (0, 1))
    return labels, means if is_numbered else None


def _are_other_groups(old: Floats | None, new: Floats | None) -> bool:
    """Whether groups that are just numbered in both calls have unrelated labels."""
    if old is None or new is None:
        return False
    count = min(len(old), len(new))
    a, b = (rankdata(means[:count]) - (count + 1) / 2 for means in (old, new))
    # Groups with equal means, as in a balanced design, show nothing either way.
    return bool(a @ b * math.sqrt(count) < _SAME_GROUPS * math.sqrt((a @ a) * (b @ b)))


# The rows that a frozen model was fitted on.


def refuse_training_rows(model: Any, rows: Rows, task: Task) -> None:
    """Refuse rows that the fitted model shows to be its own. A model that keeps none cannot."""
    classes = getattr(model, "classes_", None)
    y = rows.y if classes is None else lookup_labels(rows.y, list(classes), "y")
    for part, X in _fitted_parts(model, rows.X):
        for shows, evidence in (
            (_stores_them, "stores them"),
            (_has_their_statistics, "has their exact statistics"),
            (_knows_all_their_words, "knows all of their words"),
            (_has_a_leaf_for_each, "has a leaf for each of them"),
            (_counts_them_in_its_leaves, "counts them in its leaves"),
            (_splits_at_them, "splits exactly at their values"),
        ):
            is_shown = False
            with contextlib.suppress(Exception):  # A part may be handed other inputs than X.
                is_shown = shows(part, X, y)
            if is_shown:
                raise ValueError(
                    f"X has rows that the model was fitted on: its {type(part).__name__} "
                    f"{evidence}. A guarantee from them would be false. Pass other rows, or pass "
                    "the model unfitted, without FrozenEstimator."
                )


def _fitted_parts(model: Any, X: Any, depth: int = 4) -> Iterator[tuple[Any, Any]]:
    """Yield each step of a pipeline and the models inside its last, with their inputs."""
    *transformers, last = pipeline_steps(model)
    for step in transformers:
        yield step, X
        try:
            X = step.transform(X)
        except Exception:  # It is a template that was never fitted.
            return
    yield last, X
    for value in getattr(last, "__dict__", {}).values() if depth and not _trees(last) else ():
        for held in value[:_MOST_MEMBERS] if isinstance(value, list) else [value]:
            if hasattr(held, "predict") or hasattr(held, "predict_proba"):
                yield from _fitted_parts(held, X, depth - 1)


def _stores_them(model: Any, X: Any, y: Any) -> bool:
    stored = [vars(model)[name] for name in _STORED_ROWS if name in vars(model)]
    return any(SeenRows.of(rows).share_of(_as_numbers(X, rows.dtype)) for rows in stored)


def _has_their_statistics(model: Any, X: Any, y: Any) -> bool:
    if hasattr(model, "idf_"):
        return bool(np.ptp(model.idf_) > 0 and np.array_equal(clone(model).fit(X).idf_, model.idf_))
    if np.any(getattr(model, "n_samples_seen_", 0) != len(y)):
        return False
    errors = np.abs(_as_numbers(X, np.float64).mean(axis=0) - model.mean_)
    return bool((errors <= 1e-6 * model.scale_).all() and np.ptp(model.mean_) > 0)


def _knows_all_their_words(model: Any, X: Any, y: Any) -> bool:
    """A new text has as many unseen words, in the mean, as an old one has words of its own."""
    levels, counts = np.unique(model.idf_, return_counts=True)
    # The two highest are those of words in one text and in two, unless rare words were left out.
    if not np.isclose(levels[-1] - levels[-2], math.log(3 / 2)):
        return False
    texts, words_of = set(X), model.build_analyzer()
    expected = len(texts) * counts[-1] / (2 * math.exp(levels[-1] - 1) - 1)
    n_unseen = sum(word not in model.vocabulary_ for text in texts for word in words_of(text))
    return bool(expected > max(_LEAST_UNSEEN, 20 * n_unseen))


def _has_a_leaf_for_each(model: Any, X: Any, y: Any) -> bool:
    """Look at the leaves that were grown for a single row, and at the rows with their label.

    However likely each leaf is, independent rows leave at least as many empty as balls thrown into
    equal urns do. The rows that the leaves were grown for leave fewer.
    """
    if not (trees := _trees(model)):
        return False
    X, surprises, n_agreeing, n_landed = _as_numbers(X, np.float32), [], 0, 0
    for tree, columns in trees:
        leaves, answers = (
            tree.apply(X if columns is None else X[:, columns].copy()),
            tree.value[:, 0],
        )
        is_single, n_leaves = tree.n_node_samples[leaves] == 1, (tree.n_node_samples == 1).sum()
        agrees = np.isclose(answers[leaves, 0], y, rtol=1e-3)
        if answers.shape[1] > 1:
            agrees = answers.argmax(axis=1)[leaves] == y
        hits, urns = leaves[is_single & agrees], max(int(n_leaves), 2)
        empty = urns * (1 - 1 / urns) ** len(hits)
        variance = urns * (urns - 1) * (1 - 2 / urns) ** len(hits) + empty - empty**2
        surprises.append((empty - urns + len(set(hits))) / math.sqrt(variance + 0.25))
        n_agreeing, n_landed = n_agreeing + len(hits), n_landed + is_single.sum()
    # Every other point of a grid fills the leaves evenly too, but not with their labels.
    return bool(np.mean(surprises) > 1 + 3 / math.sqrt(len(trees)) and n_agreeing > 0.55 * n_landed)


def _counts_them_in_its_leaves(model: Any, X: Any, y: Any) -> bool:
    """All of a tree's rows fill each leaf and explain its value, and some of them overfill none.

    New rows would have to do so by chance, in every leaf at once.
    """
    if not (trees := _trees(model)):
        return False
    X, log_chances = _as_numbers(X, np.float32), []
    for tree, columns in trees[:_MOST_MEMBERS]:
        leaves = tree.apply(X if columns is None else X[:, columns].copy())
        is_leaf, values = tree.feature < 0, tree.value[:, 0]
        counts, sizes = np.bincount(leaves, minlength=len(values)), tree.n_node_samples
        if values.shape[1] > 1:
            found = np.zeros(values.shape, dtype=bool)
            found[leaves, y] = True
            is_explained = ~(~found & (values > 0)).any(axis=1)
            has_foreign_rows, is_mixed = found[values == 0].any(), (values > 0).sum(axis=1) > 1
        else:
            lowest, highest = np.full(len(values), np.inf), np.full(len(values), -np.inf)
            np.minimum.at(lowest, leaves, y)
            np.maximum.at(highest, leaves, y)
            is_explained = np.isclose(values[:, 0], np.clip(values[:, 0], lowest, highest))
            is_full = is_leaf & (counts == sizes)
            has_foreign_rows, is_mixed = not is_explained[is_full].all(), tree.impurity > 0
        counts, sizes, is_explained = counts[is_leaf], sizes[is_leaf], is_explained[is_leaf].all()
        expected = sizes * len(y) / sizes.sum()
        if (counts == sizes).all() and is_explained and is_mixed[is_leaf].any():
            log_chances.append(poisson.logpmf(sizes, expected).sum())
        elif (counts >= sizes).all() and is_explained:
            log_chances.append(poisson.logsf(sizes - 1, expected).sum())
        elif (counts <= sizes).all() and not has_foreign_rows:
            log_chances.append(poisson.logcdf(sizes, expected).sum())
        else:
            return False
    return bool(np.mean(log_chances) < math.log(_FALSE_ALARM))


def _splits_at_them(model: Any, X: Any, y: Any) -> bool:
    """Trees split at a training value, or halfway between two, which new real numbers never hit.

    Rounded ones do, but just as often if each threshold is moved by a gap between nearby values.
    """
    if not (splits := _thresholds(model)) or sparse.issparse(X):
        return False
    splits, X, n_hits, expected = np.unique(splits, axis=0), _as_numbers(X, np.float64), 0, 0.0
    for column in np.unique(splits[:, 0]):
        values, cuts = np.sort(X[:, int(column)]), splits[splits[:, 0] == column, 1]
        gaps = np.diff(values := values[np.isfinite(values)])
        if len(values) < 20 or (ties := np.mean(gaps == 0)) > 0.02:
            continue
        nearby = (np.searchsorted(values, cuts) + np.arange(2, 10)[:, None]) % len(gaps)
        tried = np.vstack([cuts, cuts + gaps[nearby]])
        place = np.clip(np.searchsorted(values, tried), 1, len(gaps))
        below, above = values[place - 1], values[place]
        misses = np.abs([below - tried, above - tried, below / 2 + above / 2 - tried]).min(axis=0)
        hits = (misses <= np.finfo(np.float32).eps * np.abs(tried)).sum(axis=1)
        n_hits, expected = n_hits + hits[0], expected + hits[1:].mean() + ties * len(cuts)
    return bool(poisson.sf(n_hits - 1, 2 * expected + 0.5) < _FALSE_ALARM)


def _trees(model: Any) -> list[tuple[Any, Codes | None]]:
    """Return scikit-learn's trees in a model, and for bagging the columns that each reads."""
    members = getattr(model, "estimators_", [model])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    if not all(hasattr(member, "tree_") for member in members):
        return []
    columns = getattr(model, "estimators_features_", [None] * len(members))
    return [(member.tree_, c) for member, c in zip(members, columns, strict=True)][:_MOST_TREES]


def _thresholds(model: Any) -> Any:
    """Return (column, threshold) for the splits of scikit-learn, LightGBM or XGBoost."""
    booster = getattr(model, "_Booster", model)
    if hasattr(booster, "model_to_string"):
        text = booster.model_to_string(num_iteration=_MOST_TREES)
        lines = (re.findall(f"^{key}=(.*)", text, re.M) for key in ("split_feature", "threshold"))
        return list(zip(*(map(float, " ".join(each).split()) for each in lines), strict=True))
    if hasattr(booster, "get_dump"):
        names = booster.feature_names or [f"f{j}" for j in range(booster.num_features())]
        found = re.findall(r"\[(.+)<(.+)\]", "".join(booster.get_dump()[:_MOST_TREES]))
        return [(names.index(name), float(cut)) for name, cut in found]
    if bins := getattr(getattr(model, "_bin_mapper", None), "bin_thresholds_", None):
        return [(column, cut) for column, cuts in enumerate(bins) for cut in cuts]
    return [
        (column if columns is None else columns[column], cut)
        for tree, columns in _trees(model)
        for column, cut in zip(tree.feature[:5000], tree.threshold[:5000], strict=True)
        if column >= 0
    ]


def _as_numbers(X: Any, dtype: Any) -> Any:
    if sparse.issparse(X):
        return sparse.csr_matrix(X, dtype=dtype)
    return np.column_stack([column.numbers() for column in as_table(X).columns]).astype(dtype)


# A model that changes.


class ModelWatch:
    """Notices a model that no longer answers as it did when its rule was set.

    It asks about a few rows again. A pickle leaves those out, so after loading it watches the
    model's arrays until the first rows come, and from then on those rows.
    """

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task, self._was_changed = model, task, False
        self._arrays: set[int] = set()
        #: Rows, and the answers to them. A confidence that is drawn at random harms no guarantee.
        self._probe: tuple[Any, NDArray[Any], Floats | None] | None = None

    @classmethod
    def of(cls, model: Any, task: Task, rows: Rows) -> "ModelWatch":
        """Watch the rows whose answers change most readily: errors, and then doubtful ones."""
        shakiest = np.lexsort((rows.outputs.baseline, rows.losses))[::-1][:_ROWS_ASKED_TWICE].copy()
        X = take_rows(rows.X, shakiest)
        if not _agree(rows.outputs.predictions[shakiest], task.read(model, X).predictions):
            raise ValueError(
                "the estimator predicts differently when it is asked about the same rows again, "
                "so predict would not return the predictions that accept judges. Turn off its "
                "randomness, and any dependence on the batch."
            )
        (watch := cls(model, task)).start(X)
        return watch

    def start(self, X: Any) -> None:
        """Take rows of X to watch, unless there are as many already."""
        count = min(count_rows(X), _ROWS_WATCHED)
        if self._probe is not None and count <= len(self._probe[1]):
            return
        self._was_changed = self.has_changed(self._model)
        X = take_rows(X, np.arange(count))
        X = copy.deepcopy(X) if isinstance(X, list) else X  # The user may edit those rows later.
        first: Outputs = self._task.read(self._model, X)
        is_steady = _agree(first.baseline, self._task.read(self._model, X).baseline)
        self._probe = X, first.predictions, first.baseline if is_steady else None

    def has_changed(self, model: Any) -> bool:
        if self._was_changed or self._probe is None:
            return self._was_changed or bool(self._arrays and self._arrays - _checksums(model))
        X, predictions, baseline = self._probe
        outputs = self._task.read(model, X)
        is_same = baseline is None or _agree(baseline, outputs.baseline)
        return not (is_same and _agree(predictions, outputs.predictions))

    def __getstate__(self) -> tuple[Any, Task, bool]:
        return self._model, self._task, self.has_changed(self._model)

    def __setstate__(self, state: tuple[Any, Task, bool]) -> None:
        self._model, self._task, self._was_changed = state
        self._arrays, self._probe = _checksums(self._model), None


def _agree(before: NDArray[Any], after: NDArray[Any]) -> bool:
    finite = before[np.isfinite(before)]
    if before.dtype.kind != "f" or len(finite) == 0:
        return np.array_equal(before, after)
    tolerance = _SPREAD_TOLERANCE * np.ptp(finite)
    return np.allclose(after, before, _SIZE_TOLERANCE, tolerance, equal_nan=True)


def _checksums(model: Any) -> set[int]:
    """Return a checksum of the start of each array of real numbers, and of a booster's splits."""
    found = set()

    class Walker(pickle.Pickler):
        def persistent_id(self, held: Any) -> int | None:
            if type(held).__name__ == "Booster":
                held = np.array(_thresholds(held))
            elif type(held).__name__ in ("Tensor", "Parameter"):
                held = held.detach().flatten()[:4096].float().cpu().numpy()
            if not isinstance(held, np.ndarray) or held.dtype.kind != "f":
                return None
            found.add(zlib.crc32(np.asarray(held).flat[:4096].tobytes()))
            return 0

    with contextlib.suppress(Exception):  # Another pickler may have saved what this one cannot.
        Walker(io.BytesIO()).dump(model)
    return found
