"""One fit of a selective estimator: which rows go to the model, to the score and to the rule."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, PredefinedSplit, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from solver._base.arrays import Floats, as_integer, as_number
from solver._base.errors import warn
from solver._base.labels import Codes
from solver._learning.folds import RowIndices, Split, folds
from solver._learning.progress import track
from solver._learning.spending import LEARNING_SHARE, Verdict, certify_wider
from solver.estimators._choosing import FittedScore, Rehearsal, baseline_score, fit_score
from solver.estimators._outputs import Outputs
from solver.estimators._rows import take_rows
from solver.estimators._sample import (
    VALIDATION_FOLDS,
    LabelledRows,
    Sample,
    ScoreOptions,
    hold_out,
    training_on_every_class,
)
from solver.estimators._tasks import Classification, Task
from solver.selective import Rule, rule_for_cost, rule_for_coverage, rule_for_risk
from solver.selective._certifying import snap_to_threshold

ACCEPT_ALL = Rule(math.inf, 1.0)

# The baseline's part of the error level, when it competes with a learned score. A learned score
# that wins mostly wins by far, and needs little. With half, a good baseline lost several points.
_BASELINE_SHARE = 0.8

_BOUNDS: dict[str, dict[str, float]] = {
    "risk": {"at_least": 0},
    "coverage": {"at_least": 0, "at_most": 1},
    "cost": {"at_least": 0},
    "confidence": {"above": 0, "below": 1},
    "max_loss": {"above": 0},
}


@dataclass(frozen=True)
class Target:
    """An estimator's checked parameters, so that a bad one fails before any fitting."""

    loss_values: Floats | None
    risk: float | None = None
    coverage: float | None = None
    cost: float | None = None
    confidence: float | None = None
    max_loss: float | None = None
    loss: Any = None

    @classmethod
    def of(cls, estimator: Any, task: Task, rows: LabelledRows) -> "Target":
        given = {n: value for n in _BOUNDS if (value := _checked(estimator, n)) is not None}
        targets = [name for name in ("risk", "coverage", "cost") if name in given]
        if len(targets) > 1:
            raise ValueError(
                f"set only one of risk, coverage and cost, not {' and '.join(targets)}"
            )
        if "confidence" in given and "risk" not in given:
            raise ValueError("confidence needs a target risk to certify, but risk is None")
        if "confidence" in given and rows.weights is not None:
            raise ValueError(
                "sample_weight cannot be used with confidence, whose test counts each row as one "
                "independent draw. Fit without a target, and calibrate on unweighted rows."
            )
        # A copy of a matrix, so that a later change to the user's own is noticed.
        loss = estimator.loss if callable(estimator.loss) else copy.deepcopy(estimator.loss)
        if "confidence" not in given or "max_loss" in given:
            return cls(None, loss=loss, **given)
        loss_values = task.possible_losses(rows.y)
        if loss_values is None:
            raise ValueError(
                "confidence needs max_loss, the largest loss that can ever occur. If there is "
                "none, pass a callable loss that caps the error, or one that returns booleans."
            )
        return cls(loss_values, loss=loss, **given)

    @property
    def is_set(self) -> bool:
        return (self.risk, self.coverage, self.cost) != (None, None, None)

    def changed_in(self, estimator: Any) -> list[str]:
        """Return those parameters of the estimator that would now give another rule."""
        changed = [name for name in _BOUNDS if _checked(estimator, name) != getattr(self, name)]
        uses_loss = self.risk is not None or self.cost is not None
        if uses_loss and not np.array_equal(estimator.loss, self.loss):
            changed.append("loss")
        return changed

    def check_bound(self, losses: Floats) -> None:
        """Refuse a `max_loss` that rows outside the calibration set have already disproved."""
        if self.max_loss is not None and losses.max() > self.max_loss:
            raise ValueError(
                f"max_loss={self.max_loss:g} is no bound: a row has a loss of {losses.max():g}. "
                "Pass a callable loss that caps the error, or one that returns booleans."
            )

    def rule(self, uncertainty: Floats, sample: Sample, rng: np.random.Generator) -> Rule:
        if self.confidence is not None:
            return rule_for_risk(
                uncertainty, sample.losses, groups=sample.groups, random_state=rng, **self._test
            )
        rule = self._uncertified_rule(uncertainty, sample)
        snapped = self.as_applied(uncertainty, rule)
        return rule if (snapped == uncertainty).all() else self._uncertified_rule(snapped, sample)

    def error_allowance(self, rows: LabelledRows) -> float:
        """Return how many of the largest losses a certified risk allows in these rows or groups."""
        possible = [0.0, self.max_loss or 0.0] if self.loss_values is None else self.loss_values
        n_units = len(rows) if rows.groups is None else len(np.unique(rows.groups))
        return float(n_units * ((self.risk or 0.0) - min(possible)) / (np.ptp(possible) or 1.0))

    def wider_rule(
        self, sample: Sample, challenger: Floats, certifying: RowIndices, rng: np.random.Generator
    ) -> Verdict:
        """Certify the baseline on all of `sample`, and a challenger on its `certifying` rows."""
        baseline, losses = sample.outputs.baseline, sample.losses
        return certify_wider(
            baseline,
            losses,
            challenger,
            certifying,
            rng=rng,
            groups=sample.groups,
            baseline_share=_BASELINE_SHARE,
            **self._test,
        )

    def as_applied(self, uncertainty: Floats, rule: Rule) -> Floats:
        """Return the scores that `rule` is to decide. A certified rule takes them as they are."""
        if self.confidence is not None:
            return uncertainty
        return snap_to_threshold(uncertainty, rule.threshold)

    @property
    def _test(self) -> dict[str, Any]:
        return {n: getattr(self, n) for n in ("risk", "confidence", "max_loss", "loss_values")}

    def _uncertified_rule(self, uncertainty: Floats, sample: Sample) -> Rule:
        losses, weights = sample.losses, sample.weights
        if self.risk is not None:
            return rule_for_risk(uncertainty, losses, sample_weight=weights, **self._test)
        if self.coverage is not None:
            return rule_for_coverage(uncertainty, self.coverage, sample_weight=weights)
        if self.cost is not None:
            return rule_for_cost(uncertainty, losses, self.cost, sample_weight=weights)
        return ACCEPT_ALL


def _checked(estimator: Any, name: str) -> float | None:
    value = getattr(estimator, name)
    return None if value is None else as_number(value, name, **_BOUNDS[name])


@dataclass(frozen=True)
class Trainer:
    """Fits clones of an estimator that is not frozen."""

    estimator: Any
    task: Task
    options: ScoreOptions
    #: The names under which the estimator's `fit` takes groups and weights, if it does.
    groups_keyword: str | None
    weights_keyword: str | None

    @classmethod
    def of(cls, estimator: Any, task: Task, options: ScoreOptions, rows: LabelledRows) -> "Trainer":
        groups = None if rows.groups is None else _keyword(estimator, "groups")
        weights = None if rows.weights is None else _keyword(estimator, "sample_weight")
        if rows.weights is not None and isinstance(task, Classification) and len(set(rows.y)) == 1:
            raise ValueError("y has only one class in the rows with a positive sample_weight")
        if rows.weights is not None and weights is None:
            warn(
                f"{type(estimator).__name__}.fit does not take or request sample_weight, so only "
                "the score and the rule are weighted."
            )
        return cls(estimator, task, options, groups, weights)

    def fit(self, rows: LabelledRows) -> Any:
        per_row: dict[str | None, Any] = {
            self.groups_keyword: rows.groups,
            self.weights_keyword: rows.weights,
        }
        keywords = {name: values for name, values in per_row.items() if name is not None}
        return self.task.fit(self.estimator, rows.X, rows.y, **keywords)

    def classes(self, rows: LabelledRows) -> Codes | None:
        return self.task.encode(rows.y) if isinstance(self.task, Classification) else None

    def splits(self, rows: LabelledRows, cv: Any) -> list[Split]:
        """Return the usable splits of a `cv` that `checked_cv` has passed. There may be none."""
        classes = self.classes(rows)
        if classes is None:
            classes = np.zeros(len(rows), dtype=np.intp)
        if isinstance(cv, int):
            splits = folds(classes, cv, self.options.rng, rows.groups)
        else:
            splits = _users_splits(cv, rows)
        mended = training_on_every_class(splits, classes, rows.groups)
        return [(training, held_out) for training, held_out in mended if len(held_out)]

    def held_out_outputs(self, rows: LabelledRows, split: Split) -> Outputs:
        training, held_out = split
        return self.task.read(self.fit(rows.take(training)), take_rows(rows.X, held_out))

    def cross_fit(self, rows: LabelledRows, splits: list[Split]) -> tuple[LabelledRows, Outputs]:
        """Return each held-out row once, with the outputs of a clone that has not seen it."""
        pieces = Parallel(n_jobs=self.options.n_jobs, return_as="generator")(
            delayed(Trainer.held_out_outputs)(self, rows, split) for split in splits
        )
        outputs = list(track(pieces, "cross-fitting", self.options.verbose, len(splits)))
        held_out, first = np.unique(np.concatenate([s[1] for s in splits]), return_index=True)
        return rows.take(held_out), Outputs.concatenate(outputs).take(first)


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


def _users_splits(cv: Any, rows: LabelledRows) -> list[Split]:
    if isinstance(cv, list):
        splits = [
            (
                np.flatnonzero(np.isin(rows.positions, train)),
                np.flatnonzero(np.isin(rows.positions, test)),
            )
            for train, test in cv
        ]
    else:
        splits = list(cv.split(rows.X, rows.y, rows.groups if _splits_groups(cv) else None))
    units = np.arange(len(rows)) if rows.groups is None else rows.groups
    if any(np.isin(units[test], units[train]).any() for train, test in splits):
        raise ValueError(
            "cv puts a row, or the rows of one group, on both sides of a split. With groups, pass "
            "a number of folds, or a splitter such as GroupKFold."
        )
    return splits


def _splits_groups(cv: Any) -> bool:
    """Whether a splitter wants groups. scikit-learn's others warn if they are given any."""
    if not hasattr(cv, "get_metadata_routing"):
        return hasattr(cv, "split")
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword by which `estimator.fit` takes this per-row argument, if it does."""
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if routing.consumes("fit", [name]):
            return name
        if getattr(getattr(routing, "fit", None), "requests", {}).get(name) is False:
            return None
    elif isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return None if (inner := _keyword(last, name)) is None else f"{step}__{inner}"
    elif isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        if name == "groups":
            return name if _splits_groups(estimator.cv) else None
        return _keyword(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None


# The rule's share of the rows. A model that is not frozen needs most of them for itself.
_SHARE_IF_FROZEN = 1 / 2
_SHARE_OTHERWISE = 1 / 3
# In rows times risk. Below the first, the baseline needs all of the error level to certify
# anything, and part of the rows could hardly certify a score. Below the second, the rule needs more
# than half of the rows. From there on, a better score gains more than a larger test.
_ALLOWANCE_TO_RACE = 8
_ALLOWANCE_TO_HALVE = 40
# More folds would bring a rehearsal's clones closer to the real ones, at one more fit each.
_REHEARSAL_FOLDS = 3


def is_frozen(estimator: Any) -> bool:
    return isinstance(estimator, FrozenEstimator)


def observe(model: Any, rows: LabelledRows, task: Task, judge: Task | None = None) -> Sample:
    """Return what the model says of these rows, and what that costs under `judge` or `task`."""
    return _with_losses(rows, task.read(model, rows.X), judge or task)


class Fit(NamedTuple):
    model: Any
    score: FittedScore
    rule: Rule
    #: The rows that the rule was set on, if there is a target.
    calibration: Sample | None


@dataclass(frozen=True)
class Plan:
    """All checked parameters of one fit."""

    estimator: Any
    task: Task
    target: Target
    options: ScoreOptions
    cv: Any
    calibration_share: float | None

    @property
    def learns_nothing(self) -> bool:
        return is_frozen(self.estimator) and self.options.score_model == "baseline"

    def carry_out(self, rows: LabelledRows) -> Fit:
        if not is_frozen(self.estimator):
            return self._fit_with_model(rows)
        model, target = self.estimator, self.target
        if not target.is_set:
            return Fit(model, self._learn_from_frozen(rows), ACCEPT_ALL, None)
        if self.learns_nothing:
            return self._set_rule(model, None, rows)
        if target.confidence is not None and self.options.score_model == "auto":
            return self._race_the_baseline(rows)
        share = self.calibration_share or _SHARE_IF_FROZEN
        learning, calibration = hold_out(len(rows), share, self.options.rng, None, rows.groups)
        score = self._learn_from_frozen(rows.take(learning))
        return self._set_rule(model, score, rows.take(calibration))

    def _race_the_baseline(self, rows: LabelledRows) -> Fit:
        """Certify a learned score on the rows that it left, and the baseline on all of them."""
        model, rng = self.estimator, self.options.rng
        share, allowance = self.calibration_share, self.target.error_allowance(rows)
        if share is None and allowance < _ALLOWANCE_TO_RACE:
            return self._set_rule(model, None, rows)
        share = share or (
            _SHARE_IF_FROZEN if allowance >= _ALLOWANCE_TO_HALVE else 1 - LEARNING_SHARE
        )
        learning, certifying = hold_out(len(rows), share, rng, None, rows.groups)
        sample = observe(model, rows, self.task)
        teacher = _Teacher(self, model, taught := rows.take(learning))
        score = teacher.teach(teacher.sample(taught, sample.outputs.take(learning)))
        rest = sample.take(certifying)
        challenger = score.uncertainty(rest.features, rest.outputs)
        verdict = self.target.wider_rule(sample, challenger, certifying, rng)
        if not verdict.challenger_won:
            score = FittedScore(score.baseline_aurc, score.baseline_aurc)
        return Fit(model, score, verdict.rule, sample)

    def _fit_with_model(self, rows: LabelledRows) -> Fit:
        trainer = Trainer.of(self.estimator, self.task, self.options, rows)
        if not self.target.is_set:
            model = trainer.fit(rows)
            return Fit(model, self._learn_by_cross_fitting(trainer, model, rows), ACCEPT_ALL, None)
        share, rng = self.calibration_share or _SHARE_OTHERWISE, self.options.rng
        split = hold_out(len(rows), share, rng, trainer.classes(rows), rows.groups)
        learning, calibration = map(rows.take, split)
        model, score = trainer.fit(learning), None
        if self.options.score_model != "baseline":
            score = self._learn_by_cross_fitting(trainer, model, learning)
        return self._set_rule(model, score, calibration)

    def _set_rule(self, model: Any, score: FittedScore | None, rows: LabelledRows) -> Fit:
        """Without a score, set it on the baseline."""
        sample = observe(model, rows, self.task)
        score = score or baseline_score(sample)
        uncertainty = score.uncertainty(rows.X, sample.outputs)
        return Fit(model, score, self.target.rule(uncertainty, sample, self.options.rng), sample)

    def _learn_from_frozen(self, rows: LabelledRows) -> FittedScore:
        teacher = _Teacher(self, self.estimator, rows)
        return teacher.teach(teacher.sample(rows, self.task.read(self.estimator, rows.X)))

    def _learn_by_cross_fitting(
        self, trainer: Trainer, model: Any, rows: LabelledRows
    ) -> FittedScore:
        if not (splits := trainer.splits(rows, self.cv)):
            raise ValueError(
                f"X has too few rows (n_samples={len(rows)}) or groups, or y too few of each "
                "class, to measure the estimator's losses on rows that it was not fitted on"
            )
        teacher = _Teacher(self, model, rows)
        sample = teacher.sample(*trainer.cross_fit(rows, splits))
        return teacher.teach(sample, teacher.rehearsals(trainer, rows))


class _Teacher:
    """Prepares samples for the score, which knows only the classes of the model and of `rows`.

    So a label that only the calibration rows have cannot shape the score. The exception is a model
    without `classes_`, whose answers are numbered among the classes of all rows.
    """

    def __init__(self, plan: Plan, model: Any, rows: LabelledRows) -> None:
        self._plan = plan
        self._known: Task
        self._classes: Codes | None
        self._known, self._classes = plan.task.known_from(model, rows.y)

    def sample(self, rows: LabelledRows, outputs: Outputs) -> Sample:
        sample = _with_losses(rows, outputs, self._plan.task)
        return replace(
            sample,
            outputs=outputs.numbered_within(self._classes),
            task=self._known,
            targets=self._known.encode(rows.y),
        )

    def rehearsals(self, trainer: Trainer, rows: LabelledRows) -> Iterator[Rehearsal]:
        """Cross-fit afresh without each validation fold: a clone's outputs betray its labels."""
        for split in trainer.splits(rows, VALIDATION_FOLDS):
            training, held_out = map(rows.take, split)
            if not (inner := trainer.splits(training, _REHEARSAL_FOLDS)):
                continue
            try:
                taught = trainer.cross_fit(training, inner)
                outputs = trainer.held_out_outputs(rows, split)
            except ValueError:  # A model that took the real folds may refuse these smaller ones.
                continue
            yield self.sample(*taught), self.sample(held_out, outputs)

    def teach(self, sample: Sample, rehearsals: Iterator[Rehearsal] | None = None) -> FittedScore:
        self._plan.target.check_bound(sample.losses)
        has_labels = isinstance(self._known, Classification)
        score = fit_score(sample, self._plan.options, has_labels=has_labels, rehearsals=rehearsals)
        return replace(score, classes=self._classes)


def _with_losses(rows: LabelledRows, outputs: Outputs, task: Task) -> Sample:
    losses = task.losses(rows.y, outputs)
    return Sample(rows.X, outputs, losses, groups=rows.groups, weights=rows.weights)
