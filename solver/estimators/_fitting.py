"""One fit of a selective estimator: which rows go to the model, to the score and to the rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator

from solver._base.labels import Codes
from solver._learning.spending import LEARNING_SHARE
from solver.estimators._choosing_score import Rehearsal, baseline_score, fit_score
from solver.estimators._cross_fitting import Trainer
from solver.estimators._labelled import LabelledRows
from solver.estimators._outputs import Outputs
from solver.estimators._sample import Sample, ScoreOptions
from solver.estimators._scores import FittedScore
from solver.estimators._splits import VALIDATION_FOLDS, hold_out
from solver.estimators._target import ACCEPT_ALL, Target
from solver.estimators._tasks import Classification, Task
from solver.selective import Rule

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
