"""One fit of a selective estimator: which rows go to the model, to the score and to the rule.

With a guarantee, the rows that train are a random share, and `_learning.spending` may add rows that
will be rejected. No other row shapes the model or the score, not even by its inputs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes, encode_labels
from solver._learning.score import Score, Signals
from solver._learning.spending import count_first_rows, draw_rows, spend_labels
from solver.estimators._choosing import (
    MAX_ROWS_FOR_AUTO,
    FittedScore,
    Learner,
    baseline_score,
    shortage_of_errors,
    warn_of_fallback,
)
from solver.estimators._cross_fit import Trainer, is_frozen
from solver.estimators._encoding import (
    Encoder,
    columns_for_score,
    is_from_library,
    is_narrow_table,
    learn_encoder,
)
from solver.estimators._forest import LossEstimates
from solver.estimators._outputs import pipeline_steps
from solver.estimators._row_hashes import Hashes, request_keys, row_hashes
from solver.estimators._rows import (
    Options,
    Outputs,
    Rows,
    Split,
    map_blocks,
    width,
)
from solver.estimators._tasks import Task
from solver.estimators._training_rows import refuse_training_rows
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
        trainer, target = Trainer.of(self.estimator, self.task, self.options, rows), self.target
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
