"""Validating the score that was asked for, and for "auto", choosing between it and simpler ones.

Validation rehearses the whole fit without some rows, and then scores those rows as new ones.
Nothing cheaper is honest: features that were computed out of fold still carry each row's own loss,
through the other rows that it helped to predict.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from solver._base.errors import warn
from solver._learning.folds import folds
from solver.estimators._features import FeatureEncoder
from solver.estimators._rows import take_rows
from solver.estimators._sample import Sample, ScoreOptions
from solver.estimators._scores import FittedScore, Learner
from solver.estimators._splits import VALIDATION_FOLDS, count_errors
from solver.estimators._validation import Validation
from solver.selective import aurc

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
