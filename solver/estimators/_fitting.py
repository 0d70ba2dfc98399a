"""One fit of a selective estimator: which rows go to the model, to the score and to the rule.

With a guarantee, the rows that train are a random share, and `_learning.spending` may add rows that
will be rejected. No other row shapes the model or the score, not even by its inputs.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter
from tqdm import tqdm

from solver._base.arrays import Floats, as_integer
from solver._base.labels import Codes, encode_labels
from solver._learning.score import Score, Signals
from solver._learning.spending import count_first_rows, draw_rows, spend_labels
from solver.estimators._choosing import (
    MAX_ROWS_FOR_AUTO,
    VALIDATION_FOLDS,
    FittedScore,
    Learner,
    baseline_score,
    shortage_of_errors,
    warn_of_fallback,
)
from solver.estimators._encoding import (
    Encoder,
    columns_for_score,
    is_from_library,
    is_narrow_table,
    learn_encoder,
)
from solver.estimators._forest import LossEstimates
from solver.estimators._outputs import pipeline_steps
from solver.estimators._rows import (
    Options,
    Outputs,
    Rows,
    Split,
    folds,
    map_blocks,
    take_rows,
    width,
)
from solver.estimators._seen import Hashes, refuse_training_rows, request_keys, row_hashes
from solver.estimators._tasks import PROBABILITIES_FOR_LABELS, Classification, Task
from solver.selective import Rule, aurc
from solver.selective._target import Target, find_copies, shuffled, snap_to_threshold

# The rule's share of the rows. A model that is not frozen needs most of them for itself.
_SHARE_IF_FROZEN, _SHARE_OTHERWISE = 1 / 2, 1 / 3
# On tables, trees mostly win back far more than their rows cost. So there the rule keeps only this
# share, once the rows allow so many errors. On text and embeddings they seldom do.
_SHARE_BESIDE_TREES, _MIN_ERRORS_ALLOWED = 0.6, 8
# Trees that have seen fewer errors get no weight anyway.
_MIN_ERRORS_SEEN = 3
# Retries may differ in this share of their labels. A higher one takes more honest tables for them.
_RELABELLED = 0.02
# More folds would bring a validation's clones closer to the real ones, at one more fit each.
_INNER_FOLDS = 3
_ENSEMBLES = (StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor)
# These hand the arguments of `fit` on to the model that they hold under this name.
_WRAPPERS = {"TransformedTargetRegressor": "regressor", "RFE": "estimator"}


def is_frozen(estimator: Any) -> bool:
    return isinstance(estimator, FrozenEstimator)


def observe(model: Any, rows: Rows, task: Task, judge: Task | None = None) -> Rows:
    """Add what the model says of these rows, and what that costs under `judge` or `task`."""
    outputs = task.read(model, rows.X)
    if outputs.is_undecided.all():
        raise ValueError("the estimator answers NaN, or with no class, for every row of X")
    return replace(rows, outputs=outputs, losses=(judge or task).losses(rows.y, outputs))


def set_rule(
    target: Target | None, score: FittedScore, rows: Rows, seed: Any, trained: Rows | None = None
) -> Rule:
    """Return the rule for these observed rows. `trained` are the other rows of the fit."""
    if target is None:
        return Rule(math.inf, 1.0)
    uncertainty = score(rows.X, rows.outputs)
    options: Any = {"groups": rows.groups, "sample_weight": rows.weights, "random_state": seed}
    if target.confidence is not None:
        return target.rule(uncertainty, rows.losses, copies=_copies(rows, trained), **options)  # type: ignore[no-any-return]
    if target.risk is None:
        options["groups"] = None  # A coverage and a cost are per row of the traffic.
    # Rows that only rounding parts from the threshold must share its coin.
    threshold = target.rule(uncertainty, rows.losses, quiet=True, **options).threshold
    return target.rule(snap_to_threshold(uncertainty, threshold), rows.losses, **options)  # type: ignore[no-any-return]


def _copies(rows: Rows, trained: Rows | None) -> Codes | None:
    """Return a code that retries of one request share, which is -1 if one of them has trained."""
    if rows.keys is None:
        return None
    codes = find_copies([rows.keys], rows.losses)
    if trained is None or trained.keys is None:
        return codes
    # A pair that the split has parted shows only among all rows, and a model may know it by heart.
    if codes is None and _are_retried(
        np.append(trained.keys, rows.keys), np.append(trained.y, rows.y)
    ):
        codes = np.unique(rows.keys, return_inverse=True)[1]
    return None if codes is None else np.where(np.isin(rows.keys, trained.keys), -1, codes)


def _are_retried(keys: Hashes, y: Any) -> bool:
    """Whether equal rows share their label as copies do, and not as rows of a discrete table."""
    labels = encode_labels(y, "y")[1]
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    n_relabelled = np.count_nonzero(labels != labels[firsts][codes])
    is_alike = bool(n_relabelled <= _RELABELLED * (len(keys) - len(firsts)))
    return is_alike and find_copies([keys], labels[firsts][codes].astype(np.float64)) is not None


class Fit(NamedTuple):
    model: Any
    score: FittedScore
    rule: Rule
    #: If there is a target, rows that the model has not seen, with its answers.
    observed: Rows


@dataclass(frozen=True)
class Fitter:
    """All checked parameters of one fit."""

    estimator: Any
    task: Task
    target: Target | None
    options: Options
    cv: Any
    calibration_share: float | None
    extra_columns: Codes | None

    @property
    def learns_nothing(self) -> bool:
        return is_frozen(self.estimator) and self.options.score_model == "baseline"

    @property
    def _certifies(self) -> bool:
        return self.target is not None and self.target.confidence is not None

    def fit(self, rows: Rows) -> Fit:
        if self._certifies and rows.groups is None:
            rows = replace(rows, keys=(keys := request_keys(rows.X)))
            # Where every request was logged equally often, its copies are simply a group.
            _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
            if np.ptp(counts) == 0 and _are_retried(keys, rows.y):
                rows = replace(rows, groups=codes, keys=None)
        return self._fit_frozen(rows) if is_frozen(self.estimator) else self._fit_with_model(rows)

    def _fit_frozen(self, rows: Rows) -> Fit:
        model, target, rng = self.estimator, self.target, self.options.rng
        rows = observe(model, rows, self.task)
        self.task.refuse_misread_labels(model, rows)
        if self._certifies:
            refuse_training_rows(model, rows, self.task)
        if target is not None:
            target.check(rows.losses, rows.weights)
        if target is None or self.learns_nothing:
            score = self._learn(model, rows)
            return Fit(model, score, set_rule(target, score, rows, rng), rows)
        if self._certifies and self.options.score_model == "auto":
            return Fit(model, *self._spend_labels(model, rows, target), rows)
        split = self._hold_out(rows, self.calibration_share or _SHARE_IF_FROZEN, rows.losses)
        training, held_out = map(rows.take, split)
        score = self._learn(model, training)
        return Fit(model, score, set_rule(target, score, held_out, rng, training), rows)

    def _spend_labels(self, model: Any, rows: Rows, target: Target) -> tuple[FittedScore, Rule]:
        """Grow trees on a random share, and have their estimates weighed as a guard's signals."""
        rng, baseline = self.options.rng, rows.outputs.baseline
        drawn = draw_rows([row_hashes(rows.X)], rows.losses, rows.groups, rng)
        n_first = count_first_rows(len(drawn), target, has_log_odds=True)
        share = self.calibration_share
        is_tabular = is_narrow_table(rows.X) and not _replays_a_log(model, rows.X)
        if is_tabular and len(drawn) * target.unit_risk >= _MIN_ERRORS_ALLOWED:
            share = share or _SHARE_BESIDE_TREES
        if share is not None:
            n_first = min(_count_training(len(drawn), share), MAX_ROWS_FOR_AUTO)
        if n_first == 0:
            return (score := baseline_score(rows)), set_rule(target, score, rows, rng)
        units = np.arange(len(rows)) if rows.groups is None else rows.groups
        others = np.setdiff1d(np.arange(len(rows)), drawn)
        trains = np.isin(units[others], units[drawn[:n_first]])
        first = rows.take(np.append(drawn[:n_first], others[trains])[:MAX_ROWS_FOR_AUTO])
        # The other rows of a tested group never train, but can veto a lucky draw.
        order = np.append(drawn, others[~trains])
        rest = rows.take(order[n_first:])
        if shortage := shortage_of_errors(first, "auto", _MIN_ERRORS_SEEN):
            if share is not None:  # A guard's small share is often short, however many rows come.
                warn_of_fallback(shortage)
            return (score := baseline_score(rest)), set_rule(target, score, rest, rng)

        task, classes = self.task.known_from(model, first.y)
        encoder, estimates = self._encoder(model, first), LossEstimates(task)
        first = replace(first, X=encoder(first.X), outputs=first.outputs.numbered_within(classes))
        out_of_fold = estimates.fit_transform(first, self.options)[:n_first]
        learned = WeighedEstimates(encoder, estimates, Score())
        numbers = learned.numbers(rest.X, rest.outputs.numbered_within(classes))
        signals = _signals(baseline[order], np.vstack([out_of_fold, numbers]))
        copies = _copies(rows, None)
        weighing, rule, _ = spend_labels(
            signals,
            rows.losses[order],
            target,
            n_first=n_first,
            has_log_odds=False,
            groups=None if rows.groups is None else rows.groups[order],
            copies=None if copies is None else copies[order],
            random_state=rng,
        )
        areas = [aurc(each[n_first:], rest.losses) for each in (weighing(signals), signals.doubt)]
        name, learned = "auto", replace(learned, weighing=weighing)
        if not weighing.used_numbers:
            name, learned = "baseline", WeighedEstimates(None, None, weighing)
        return FittedScore(areas[0], areas[1], name, None, learned, classes), rule  # type: ignore[return-value]

    def _fit_with_model(self, rows: Rows) -> Fit:
        trainer, target = _Trainer.of(self.estimator, self.task, self.options, rows), self.target
        training, held_out = rows, None
        if target is not None:
            share, labels = self.calibration_share or _SHARE_OTHERWISE, self.task.encode(rows.y)
            split = self._hold_out(rows, share, labels.astype(np.float64), trainer.classes(rows))
            # The model, and a splitter such as TimeSeriesSplit, may depend on the user's order.
            training, held_out = (rows.take(np.sort(part)) for part in split)
        model = trainer.fit(training)
        if held_out is not None:
            held_out = observe(model, held_out, self.task)
        if held_out is not None and self.options.score_model == "baseline":
            score = baseline_score(held_out)
        else:
            if not (splits := trainer.splits(training, self.cv)):
                raise ValueError(
                    f"X has too few rows (n_samples={len(training)}) or groups, or y too few of "
                    "each class, to measure the estimator's losses on rows that it has not seen"
                )
            crossed = trainer.cross_fit(training, splits)
            if target is not None:
                target.check(crossed.losses)
            score = self._learn(model, crossed, trainer.validation_splits(training), training)
        rows = held_out or rows
        return Fit(model, score, set_rule(target, score, rows, self.options.rng, training), rows)

    def _hold_out(
        self, rows: Rows, share: float, outcomes: Floats, classes: Codes | None = None
    ) -> Split:
        """Return (training rows, the rule's rows). `share` counts groups, if there are any.

        The split is not stratified, so that the rule's rows stay an independent sample. Given
        `classes`, the training rows grow until they hold two of them. That is a stopping rule: it
        looks at no row that it leaves.
        """
        order = shuffled([row_hashes(rows.X)], outcomes, rows.groups, self.options.rng)
        units = order if rows.groups is None else rows.groups[order]
        turn = np.append(0, np.cumsum(units[1:] != units[:-1]))
        n_training = max(1, _count_training(int(turn[-1]) + 1, share))
        if classes is not None and (differs := classes[order] != classes[order[0]]).any():
            n_training = max(n_training, int(turn[differs.argmax()]) + 1)
        if n_training > turn[-1]:
            raise ValueError(
                f"X has too few rows (n_samples={len(rows)}) or groups, or y too few outside its "
                "largest class, to learn from some and set the rule on others"
            )
        return order[turn < n_training], order[turn >= n_training]

    def _learn(
        self,
        model: Any,
        rows: Rows,
        splits: Iterator[tuple[Rows, Rows]] | None = None,
        whole: Rows | None = None,
    ) -> FittedScore:
        """Learn the score. It knows only the classes of the model and of its own rows.

        So a label that only the rule's rows have cannot shape it. The exception is a model without
        `classes_`, whose answers are numbered among the classes of all rows.
        """
        if self.options.score_model == "baseline":
            return baseline_score(rows)
        task, classes = self.task.known_from(model, (whole or rows).y)

        def numbered(some: Rows) -> Rows:
            return replace(some, outputs=some.outputs.numbered_within(classes))

        learner = Learner(self._encoder(model, rows), self.options, task, classes is not None)
        pairs = splits and ((numbered(first), numbered(second)) for first, second in splits)
        return replace(learner.choose(numbered(rows), pairs), classes=classes)

    def _encoder(self, model: Any, rows: Rows) -> Encoder:
        return learn_encoder(
            rows.X, columns_for_score(model, self.task, rows.X, self.extra_columns)
        )


def _replays_a_log(model: Any, X: Any) -> bool:
    """A model of the user's own that takes a column for each class is given its own outputs."""
    is_own = not is_from_library(pipeline_steps(model)[-1])
    return is_own and width(X) == len(getattr(model, "classes_", ()))


def _count_training(n_units: int, share_of_rule: float) -> int:
    return n_units - math.ceil(round(share_of_rule * n_units, 9))


@dataclass(frozen=True)
class WeighedEstimates:
    """The certified "auto" score of a frozen model. Trees that got no weight are not kept."""

    encoder: Encoder | None
    estimates: LossEstimates | None
    weighing: Score

    def numbers(self, X: Any, outputs: Outputs) -> Floats:
        encoder, estimates = self.encoder, self.estimates
        if encoder is None or estimates is None:
            return np.empty((len(outputs.baseline), 0))
        blocks = map_blocks(lambda block, k: estimates.transform(encoder(block), outputs[k]), X)
        return np.vstack(blocks)

    def __call__(self, X: Any, outputs: Outputs) -> Floats:
        return self.weighing(_signals(outputs.baseline, self.numbers(X, outputs)))


def _signals(doubt: Floats, numbers: Floats) -> Signals:
    return Signals(doubt, numbers, np.empty((len(doubt), 0), dtype=np.intp))


@dataclass(frozen=True)
class _Trainer:
    """Fits clones of an estimator that is not frozen, and reads them on rows that they left."""

    estimator: Any
    task: Task
    options: Options
    #: The keywords under which the estimator's `fit` takes these fields of the rows.
    keywords: dict[str, str]

    @classmethod
    def of(cls, estimator: Any, task: Task, options: Options, rows: Rows) -> "_Trainer":
        name, keywords = type(estimator).__name__, {}
        if name == "Booster" and isinstance(task, Classification):
            raise TypeError(PROBABILITIES_FOR_LABELS)
        if not hasattr(estimator, "fit"):
            raise TypeError(
                f"estimator has no fit method: wrap a fitted {name} in "
                "sklearn.frozen.FrozenEstimator"
            )
        if isinstance(task, Classification) and len(task.classes) > len(set(rows.y)) == 1:
            raise ValueError("y has only one class in the rows with a positive sample_weight")
        if rows.groups is not None and (keyword := _keyword(estimator, "groups")):
            keywords[keyword] = "groups"
        if rows.weights is not None:
            if keyword := _keyword(estimator, "sample_weight"):
                keywords[keyword] = "weights"
            elif keyword is None and np.ptp(rows.weights) > 0:
                raise ValueError(
                    f"sample_weight would not reach the model, since {name} or a model inside "
                    "it does not take or request it. To weigh only the score and the rule, fit the "
                    "model on other rows, and wrap it in FrozenEstimator."
                )
        return cls(estimator, task, options, keywords)

    def fit(self, rows: Rows) -> Any:
        if isinstance(self.task, Classification) and _holds_xgboost(self.estimator):
            # It refuses a gap in its labels, so a copy of the first row stands in for each class
            # that a split has taken. The labels that stay show the gap, so it learns nothing new.
            classes = self.task.classes
            if np.array_equal(classes, np.arange(len(classes))):
                absent = np.setdiff1d(classes[classes < rows.y.max()], rows.y)
                longer = rows.take(np.append(np.arange(len(rows)), np.zeros(len(absent), np.intp)))
                rows = replace(longer, y=np.append(rows.y, absent))
        model = clone(self.estimator)
        model.fit(rows.X, rows.y, **{key: getattr(rows, v) for key, v in self.keywords.items()})
        return model

    def classes(self, rows: Rows) -> Codes | None:
        return self.task.encode(rows.y) if isinstance(self.task, Classification) else None

    def splits(self, rows: Rows, cv: Any) -> list[Split]:
        """Return the usable splits of a `cv` that `checked_cv` has passed. There may be none.

        A row or group is moved into the training rows for each class that they lack, so that all
        clones know the same classes.
        """
        if (classes := self.classes(rows)) is None:
            classes = np.zeros(len(rows), dtype=np.intp)
        units = np.arange(len(rows)) if rows.groups is None else rows.groups
        if isinstance(cv, int):
            splits = folds(classes, cv, self.options.rng, rows.groups)
        elif isinstance(cv, list):
            splits = [[np.flatnonzero(np.isin(rows.positions, s)) for s in split] for split in cv]  # type: ignore[misc]
        else:
            splits = list(cv.split(rows.X, rows.y, rows.groups if _splits_groups(cv) else None))
        (present, first_rows), usable = np.unique(classes, return_index=True), []
        for training, held_out in splits:
            if np.isin(units[held_out], units[training]).any():
                raise ValueError(
                    "cv puts a row, or the rows of one group, on both sides of a split. With "
                    "groups, pass a number of folds, or a splitter such as GroupKFold."
                )
            lacking = first_rows[~np.isin(present, classes[training])]
            moved = np.flatnonzero(np.isin(units, units[lacking]))
            if len(held_out := np.setdiff1d(held_out, moved)):
                usable.append((np.union1d(training, moved), held_out))
        return usable

    def cross_fit(self, rows: Rows, splits: list[Split]) -> Rows:
        """Return each held-out row once, with the outputs of a clone that has not seen it."""
        pieces = Parallel(n_jobs=self.options.n_jobs, return_as="generator")(
            delayed(_Trainer._held_out_outputs)(self, rows, split) for split in splits
        )
        pieces = list(tqdm(pieces, "cross-fitting", len(splits), disable=not self.options.verbose))
        held_out, first = np.unique(np.concatenate([s[1] for s in splits]), return_index=True)
        rows, outputs = rows.take(held_out), Outputs.concatenate(pieces)[first]
        return replace(rows, outputs=outputs, losses=self.task.losses(rows.y, outputs))

    def validation_splits(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Cross-fit afresh without each validation fold: a clone's outputs betray its labels."""
        for split in self.splits(rows, VALIDATION_FOLDS):
            if inner := self.splits(training := rows.take(split[0]), _INNER_FOLDS):
                try:
                    yield self.cross_fit(training, inner), self.cross_fit(rows, [split])
                except ValueError:  # A model that took the real folds may refuse smaller ones.
                    continue

    def _held_out_outputs(self, rows: Rows, split: Split) -> Outputs:
        return self.task.read(self.fit(rows.take(split[0])), take_rows(rows.X, split[1]))


def checked_cv(cv: Any, n_rows: int) -> Any:
    """Return a number of folds, a splitter, or a list of splits of all the rows."""
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    elif hasattr(cv, "get_n_splits"):
        return cv
    elif isinstance(cv, str) or not np.iterable(cv):
        return as_integer(cv, "cv", at_least=2)
    every = np.arange(n_rows)
    try:
        return [(every[np.asarray(train)], every[np.asarray(test)]) for train, test in cv]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must be a number, a splitter, or (train, test) indices into the {n_rows} rows of "
            f"X: {error}"
        ) from error


def _splits_groups(cv: Any) -> bool:
    """Whether a splitter wants groups. scikit-learn's others warn if they are given any."""
    if not hasattr(cv, "get_metadata_routing"):
        return hasattr(cv, "split")
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword by which `estimator.fit` takes this argument, or "" if it declines it."""
    held = estimator.estimator if isinstance(estimator, CalibratedClassifierCV) else None
    is_refitted = name == "sample_weight" and held is not None and not is_frozen(held)
    if is_refitted and _keyword(held, name) not in (name, ""):
        return None  # It would weigh its calibration alone.
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if routing.consumes("fit", [name]):
            return name
        if getattr(getattr(routing, "fit", None), "requests", {}).get(name) is False:
            return ""
    elif isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return None if (inner := _keyword(last, name)) is None else f"{step}__{inner}"
    elif (
        hasattr(estimator, "refit") and hasattr(estimator, "cv") and hasattr(estimator, "estimator")
    ):
        if name == "groups":  # A search takes them for its own splitter.
            return name if _splits_groups(estimator.cv) else None
        return _keyword(estimator.estimator, name)
    elif isinstance(estimator, _ENSEMBLES):
        members = (_keyword(each, name) for _, each in estimator.estimators if each != "drop")
        return name if name != "groups" and set(members) == {name} else None
    elif inner := _WRAPPERS.get(type(estimator).__name__):
        return _keyword(getattr(estimator, inner), name)
    return name if hasattr(estimator, "fit") and has_fit_parameter(estimator, name) else None


def _holds_xgboost(estimator: Any) -> bool:
    # Nothing is XGBoost's until its module is loaded.
    kind = getattr(sys.modules.get("xgboost"), "XGBClassifier", ())
    parts: Any = getattr(estimator, "get_params", dict)().values()
    return any(isinstance(part, kind) for part in (estimator, *parts))
