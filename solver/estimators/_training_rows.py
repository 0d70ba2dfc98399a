"""Whether a frozen model shows that it was fitted on the rows that are meant to certify it."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import poisson
from sklearn.base import clone

from solver._base.copies import SeenRows
from solver._base.labels import Codes, lookup_labels
from solver.estimators._outputs import pipeline_steps
from solver.estimators._rows import Rows, as_table
from solver.estimators._tasks import Task

# The chance that new rows are taken for old ones. A higher one needs fewer rows to notice.
FALSE_ALARM = 1e-6
# More trees, and more models inside an ensemble, would only repeat what these show.
_MOST_TREES, _MOST_MEMBERS = 100, 4
# Texts must be expected to have this many unseen words before their absence means anything.
_LEAST_UNSEEN = 50
# Where scikit-learn's neighbours, kernel machines and Gaussian processes keep training rows.
_STORED_ROWS = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_")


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
    return bool(np.mean(log_chances) < math.log(FALSE_ALARM))


def _splits_at_them(model: Any, X: Any, y: Any) -> bool:
    """Trees split at a training value, or halfway between two, which new real numbers never hit.

    Rounded ones do, but just as often if each threshold is moved by a gap between nearby values.
    """
    if not (splits := tree_thresholds(model)) or sparse.issparse(X):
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
    return bool(poisson.sf(n_hits - 1, 2 * expected + 0.5) < FALSE_ALARM)


def _trees(model: Any) -> list[tuple[Any, Codes | None]]:
    """Return scikit-learn's trees in a model, and for bagging the columns that each reads."""
    members = getattr(model, "estimators_", [model])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    if not all(hasattr(member, "tree_") for member in members):
        return []
    columns = getattr(model, "estimators_features_", [None] * len(members))
    return [(member.tree_, c) for member, c in zip(members, columns, strict=True)][:_MOST_TREES]


def tree_thresholds(model: Any) -> Any:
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
