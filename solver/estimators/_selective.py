"""The classifier and the regressor that abstain."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from solver._base.arrays import Floats, LabelsLike, Seed, VectorLike, as_number
from solver._base.errors import warn
from solver.estimators._fitting import Fit, Plan, Target, checked_cv, is_frozen, observe
from solver.estimators._rows import (
    ClassificationLoss,
    CrossValidation,
    Inputs,
    LossFunction,
    Model,
    as_rows,
    check_columns,
    count_rows,
    draw_for_rows,
    take_rows,
)
from solver.estimators._sample import FIT_REQUESTS, LabelledRows, ScoreOptions, estimator_generator
from solver.estimators._seen import ModelProbe, SeenRows, fingerprint, repeats_its_predictions
from solver.estimators._tasks import Classification, Regression, Task
from solver.selective import Rule, VoidGuaranteeWarning


class SelectiveEstimator(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A model, an uncertainty score for its predictions, and a rule that thresholds the score."""

    __metadata_request__fit: ClassVar[dict[str, bool | str]] = FIT_REQUESTS

    _seen: SeenRows | None = None
    #: Whether the model or the score has learned from the rows in `_seen`.
    _has_learned = True
    #: None unless the rule is for a risk.
    _probe: ModelProbe | None = None

    @abstractmethod
    def _new_task(self, y: Any, n_rows: int) -> tuple[Task, NDArray[Any]]:
        """Return the task for the current `loss`, and the checked `y`."""

    def fit(
        self,
        X: Inputs,
        y: LabelsLike,
        *,
        groups: LabelsLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Fit the model unless it is frozen, learn the score, and set the rule on held-out rows.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
            For a frozen estimator, rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            The true labels or values.
        groups : array-like of shape (n_samples,), optional
            A label that dependent rows share, such as their patient. No split parts a group, and
            a guarantee is then for a random row of a new group.
        sample_weight : array-like of shape (n_samples,), optional
            Weighs the rows for the model, the score and the rule. Refused with `confidence`.

        Returns
        -------
        self
        """
        options, share = ScoreOptions.of(self), self.calibration_size
        if share is not None:
            share = as_number(share, "calibration_size", above=0, below=1)
        self._check_estimator()
        X = as_rows(X, self.estimator)
        task, labels = self._new_task(y, count_rows(X))
        rows = LabelledRows.of(X, labels, groups, sample_weight)
        target, cv = Target.of(self, task, rows), checked_cv(self.cv, len(labels))
        plan = Plan(self.estimator, task, target, options, cv, share)
        fit = plan.carry_out(rows)
        rule, probe = _checked_rule(fit, task, target)
        seen = SeenRows.of(rows)
        # Nothing is stored before here, so a fit that fails leaves the last one intact.
        check_columns(self, X, reset=True)
        self.estimator_, self._task, self._score = fit.model, task, fit.score
        self.rule_, self._target, self._probe, self._seen = rule, target, probe, seen
        self._has_learned = not plan.learns_nothing
        self._learned_from = None if plan.learns_nothing else fingerprint(X, labels)
        self._tie_seed = int(options.rng.integers(2**63))
        fit.score.report_to(self)
        return self

    def calibrate(
        self,
        X: Inputs,
        y: LabelsLike,
        *,
        groups: LabelsLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Set the rule again, for the current target and loss. The model and score stay.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
            Rows that neither `fit` nor a frozen estimator has seen. All of them are used.
        y : array-like of shape (n_samples,)
            The true labels or values.
        groups, sample_weight : array-like of shape (n_samples,), optional
            As in `fit`. The groups must be new ones too.

        Returns
        -------
        self

        Warns
        -----
        VoidGuaranteeWarning
            If `confidence` is set and `fit` has seen many of these rows or groups. The very
            same `X` and `y` are a ValueError.
        """
        X = self._checked_rows(X)
        rows = LabelledRows.of(X, self._task.check_y(y, count_rows(X)), groups, sample_weight)
        current = self._task.with_loss(self.loss)
        target = Target.of(self, current, rows)
        overlap = None if target.confidence is None else self._overlap_with(rows)
        # The score reads the model under the loss that it was learned with.
        sample = observe(self.estimator_, rows, self._task, judge=current)
        uncertainty = self._score.uncertainty(rows.X, sample.outputs)
        rule = target.rule(uncertainty, sample, np.random.default_rng(self._tie_seed))
        if overlap is not None:
            rule = _voided(rule, f"{overlap}. Calibrate on other ones.")
        fit = Fit(self.estimator_, self._score, rule, sample)
        self.rule_, self._probe = _checked_rule(fit, self._task, target)
        self._target = target
        return self

    def predict(self, X: Inputs) -> NDArray[Any]:
        """Return the model's prediction for every row, accepted or not.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        """
        X = self._checked_rows(X)
        predictions: NDArray[Any] = self.estimator_.predict(X)
        return predictions

    def uncertainty(self, X: Inputs) -> Floats:
        """Return each row's score. Higher means less trustworthy, and only the order matters.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        """
        X = self._checked_rows(X)
        return self._score.uncertainty(X, self._task.read(self.estimator_, X))

    def accept(self, X: Inputs, random_state: Seed = None) -> NDArray[np.bool_]:
        """Return a mask that is True where the rule accepts the prediction.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        random_state : int, RandomState, Generator or None
            Decides rows that lie on the threshold of a randomized rule. None draws from the
            fitted seed and each row's content, so a row gets the same answer in any batch.
            Only further copies of a row in one batch get draws of their own.

        Warns
        -----
        VoidGuaranteeWarning
            If the target or the loss has changed since the rule was set, or the model since a
            rule for `risk` was set. The old rule still answers.
        """
        X = self._checked_rows(X)
        uncertainty = self._target.as_applied(self.uncertainty(X), self.rule_)
        self._warn_if_stale()
        if random_state is not None:
            return self.rule_.accept(uncertainty, estimator_generator(random_state))
        probability = self.rule_.acceptance_probability(uncertainty)
        accepted: NDArray[np.bool_] = probability == 1
        tied = np.flatnonzero((probability > 0) & ~accepted)
        if len(tied):
            accepted[tied] = draw_for_rows(take_rows(X, tied), self._tie_seed) < probability[tied]
        return accepted

    def losses(self, X: Inputs, y: LabelsLike) -> Floats:
        """Return the loss of each row's prediction, as risk-coverage curves need it.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        y : array-like of shape (n_samples,)
            The true labels or values.
        """
        X = self._checked_rows(X)
        truth = self._task.check_y(y, count_rows(X))
        return self._task.with_loss(self.loss).losses(truth, self._task.read(self.estimator_, X))

    def __setstate__(self, state: dict[str, Any]) -> None:
        from solver._released.estimators import upgrade

        super().__setstate__(upgrade(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(AttributeError):  # A model of the user's own may have no tags.
            inner = get_tags(self.estimator).input_tags
            for name in ("sparse", "allow_nan", "positive_only", "string", "categorical"):
                setattr(tags.input_tags, name, getattr(inner, name))
        return tags

    def _overlap_with(self, rows: LabelledRows) -> str | None:
        if self._learned_from is not None and self._learned_from == fingerprint(rows.X, rows.y):
            raise ValueError(
                "X and y are the rows that fit has seen, and a guarantee from them would be "
                "false. Calibrate on other rows."
            )
        if self._seen is None:
            return None
        if self._seen.groups is not None and rows.groups is None:
            warn(
                "fit had groups and calibrate has none, so the guarantee is void unless these "
                "rows are independent. Pass their groups.",
                VoidGuaranteeWarning,
            )
        # A frozen model that has changed may have been refitted on just the rows that fit had.
        may_know_them = self._has_learned or self._has_model_changed()
        return self._seen.overlap_with(rows) if may_know_them else None

    def _has_model_changed(self) -> bool:
        return self._probe is not None and not self._probe.recognizes(self.estimator_, self._task)

    def _warn_if_stale(self) -> None:
        if changed := self._target.changed_in(self):
            warn(
                f"The rule was set before {' and '.join(changed)} changed, so it does not meet "
                "the current target. Call calibrate on new rows, or fit again.",
                VoidGuaranteeWarning,
            )
        elif self._has_model_changed():
            warn(
                "The guarantee is void: the estimator no longer answers as it did when the rule "
                "was set. It has been refitted or changed, or it predicts at random. Fit "
                "again, on rows that it has not seen.",
                VoidGuaranteeWarning,
            )

    def _check_estimator(self) -> None:
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "predict"):
            raise TypeError(
                f"estimator must be an object with a predict method, got {self.estimator!r}"
            )
        with contextlib.suppress(AttributeError):
            inner, wanted = get_tags(self.estimator), get_tags(self).estimator_type
            if inner.estimator_type not in (None, wanted):
                raise TypeError(f"estimator must be a {wanted}, not a {inner.estimator_type}")
            if inner.input_tags.pairwise and not is_frozen(self.estimator):
                raise ValueError(
                    "estimator takes a precomputed kernel or distances, which cannot be split by "
                    "rows. Fit it first, and wrap it in FrozenEstimator."
                )

    def _checked_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = as_rows(X, self.estimator_)
        check_columns(self, X, reset=False)
        return X


def _checked_rule(fit: Fit, task: Task, target: Target) -> tuple[Rule, ModelProbe | None]:
    """Return the rule, and for one that states a risk the means to recognize its model later."""
    if target.risk is None or fit.calibration is None:
        return fit.rule, None
    rule = fit.rule
    if not repeats_its_predictions(fit.model, task, fit.calibration):
        rule = _voided(
            rule,
            "the estimator predicts differently when it is asked about the same rows again, so "
            "predict would not return the predictions that accept judges. Turn off its randomness, "
            "and any dependence on the batch.",
        )
    return rule, ModelProbe.of(fit.model, task, fit.calibration)


def _voided(rule: Rule, cause: str) -> Rule:
    """Warn, and return the rule without its certificate."""
    warn(f"The guarantee is void: {cause}", VoidGuaranteeWarning)
    return Rule(rule.threshold, rule.tie_probability)


def _has_probabilities(self: Any) -> bool:
    return hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")


class SelectiveClassifier(ClassifierMixin, SelectiveEstimator):  # type: ignore[misc]
    """A classifier with a learned uncertainty score, and a rule for when to trust it.

    `predict` returns ordinary labels, and `accept` says which of them to act on. Set at most one
    of `risk`, `coverage` and `cost`. With none, all rows go to learning the score and every
    prediction is accepted.

    Parameters
    ----------
    estimator : classifier or Pipeline
        Wrap a fitted model in `sklearn.frozen.FrozenEstimator`, and pass `fit` rows that it has
        not seen. Anything else is cloned and fitted, and its losses come from cross-fitting.
    score_model : {"auto", "baseline", "linear", "quadratic", "mlp"}, default "auto"
        "baseline" is the model's own doubt: its expected loss (1 - p of the prediction, for the
        0/1 loss), or else minus its top decision value. "linear", "quadratic" and "mlp" (extra
        `torch`) are functions of X with separate weights for each predicted label. "auto"
        combines the model's doubt with second opinions, unless a simpler score validates
        as well, or the baseline is certified to accept more.
    risk : float, optional
        Accept as much as possible while the mean loss of the accepted rows is at most this.
    coverage : float in [0, 1], optional
        Accept this share of the rows.
    cost : float, optional
        The price of a rejection, in the unit of the loss. The rule minimizes the total.
    confidence : float in (0, 1), optional
        Guarantee `risk` on new rows with this probability, if rows are independent draws from
        one distribution. Without it, `risk` is missed about half the time.
    loss : "zero_one", array of shape (n_classes, n_classes) or callable, default "zero_one"
        A matrix is indexed ``loss[true, predicted]``, in the order of `classes_`. A callable
        ``loss(y_true, y_pred)`` maps two arrays of labels to one loss per row. The loss judges
        the model's predictions; it does not change them.
    max_loss : float, optional
        For `confidence`, if a label outside `classes_` could incur a larger loss than those in
        it. By default the possible losses are known from `loss`, which gives a tighter test.
    alpha : float, optional
        The score's regularization, `solver.solve`'s C: larger regularizes more. None chooses it
        on validation rows.
    cv : int, splitter or iterable of (train, test) indices, default 5
        The folds of cross-fitting, for an estimator that is not frozen. A splitter is given
        only the rows that the rule leaves, and must keep `groups` whole.
    calibration_size : float in (0, 1), optional
        The share of rows, or of groups, that `fit` keeps for the rule: by default a half for a
        frozen estimator (more, to certify "auto" with few rows), and a third for any other. A
        frozen estimator's baseline uses all rows.
    random_state : int, RandomState, Generator or None
        Seeds the splits, the score and the rule's draws, but not `estimator`.
    n_jobs : int, optional
        Workers for cross-fitting, the forests and the solver. None is one, and -1 is all cores.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    estimator_ : the fitted model
    classes_ : ndarray
        The labels in `y`, and those that a frozen estimator knows.
    rule_ : solver.selective.Rule
    score_model_ : str
        The score in use: `score_model`, or "baseline" after a fallback.
    alpha_ : float or None
        None for the baseline, and where "auto" has settled on the column of X that ranks best.
    validation_aurc_, baseline_aurc_ : float
        The area under the risk-coverage curve of the score in use and of the baseline, on the
        same validation rows, which a rehearsal of the fit left out. Lower is better.
    n_features_in_, feature_names_in_
        Set if X is a table, and if it has column names.

    Warns
    -----
    FallbackWarning
        If there are too few errors to learn a score from.
    solver.selective.UnmetTargetWarning
        If the target cannot be met.
    VoidGuaranteeWarning
        If the model predicts at random, or has changed, or the rule is not for today's target.

    Examples
    --------
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn.linear_model import LogisticRegression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2))
    >>> y = X[:, 0] + rng.normal(size=2000) / 2 > 0
    >>> model = FrozenEstimator(LogisticRegression().fit(X[:500], y[:500]))
    >>> selective = SelectiveClassifier(model, risk=0.05, confidence=0.95, random_state=0)
    >>> selective.fit(X[500:], y[500:]).accept([[2.0, 0.0], [0.0, 0.0]])
    array([ True, False])
    """

    def __init__(
        self,
        estimator: Model,
        *,
        score_model: str = "auto",
        risk: float | None = None,
        coverage: float | None = None,
        cost: float | None = None,
        confidence: float | None = None,
        loss: ClassificationLoss = "zero_one",
        max_loss: float | None = None,
        alpha: float | None = None,
        cv: CrossValidation = 5,
        calibration_size: float | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.score_model = score_model
        self.risk = risk
        self.coverage = coverage
        self.cost = cost
        self.confidence = confidence
        self.loss = loss
        self.max_loss = max_loss
        self.alpha = alpha
        self.cv = cv
        self.calibration_size = calibration_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in sorted order."""
        if not isinstance(task := getattr(self, "_task", None), Classification):
            raise AttributeError("classes_ is set by fit")
        return task.classes

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Inputs) -> Floats:
        """Return the model's probabilities of `classes_`; zero for one that it has never seen.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        """
        X = self._checked_rows(X)
        known = np.asarray(self.estimator_.predict_proba(X))
        columns = self._task.encode(getattr(self.estimator_, "classes_", self.classes_))
        probabilities = np.zeros((len(known), len(self.classes_)), dtype=known.dtype)
        probabilities[:, columns.astype(np.intp)] = known
        return probabilities

    def _new_task(self, y: Any, n_rows: int) -> tuple[Task, NDArray[Any]]:
        y = Classification.check_y(y, n_rows)
        known = getattr(self.estimator, "classes_", None) if is_frozen(self.estimator) else None
        return Classification(self.loss, y, known), y


class SelectiveRegressor(RegressorMixin, SelectiveEstimator):  # type: ignore[misc]
    """A regressor with a learned uncertainty score, and a rule for when to trust it.

    It has the parameters, methods and attributes of `SelectiveClassifier`, except for these.

    Parameters
    ----------
    estimator : regressor or Pipeline
        With one target. Wrap a fitted model in `sklearn.frozen.FrozenEstimator`.
    score_model : {"auto", "baseline", "linear", "quadratic", "mlp"}, default "auto"
        "baseline" is the predictive standard deviation if the model's `predict` takes
        `return_std`, and otherwise a constant. The learned scores have one set of weights.
    loss : "absolute_error", "squared_error" or callable, default "absolute_error"
        A callable ``loss(y_true, y_pred)`` maps two arrays to one loss per row. If it returns
        booleans, such as whether the error is over a tolerance, `confidence` uses exact
        binomial tests and needs no `max_loss`.
    max_loss : float, optional
        The largest loss that can ever occur, which `confidence` needs. The largest in the
        sample is not such a bound, and a loss above it is an error.
    risk, coverage, cost, confidence, alpha, cv, calibration_size, random_state, n_jobs, verbose
        As in `SelectiveClassifier`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(600, 2))
    >>> y = X[:, 0] + X[:, 1] * rng.normal(size=600)  # The noise grows with column 1.
    >>> selective = SelectiveRegressor(Ridge(), score_model="linear", coverage=0.5, random_state=0)
    >>> selective.fit(X, y).accept([[0.5, 0.1], [0.5, 0.9]])
    array([ True, False])
    """

    def __init__(
        self,
        estimator: Model,
        *,
        score_model: str = "auto",
        risk: float | None = None,
        coverage: float | None = None,
        cost: float | None = None,
        confidence: float | None = None,
        loss: str | LossFunction = "absolute_error",
        max_loss: float | None = None,
        alpha: float | None = None,
        cv: CrossValidation = 5,
        calibration_size: float | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.score_model = score_model
        self.risk = risk
        self.coverage = coverage
        self.cost = cost
        self.confidence = confidence
        self.loss = loss
        self.max_loss = max_loss
        self.alpha = alpha
        self.cv = cv
        self.calibration_size = calibration_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _new_task(self, y: Any, n_rows: int) -> tuple[Task, NDArray[Any]]:
        y = Regression.check_y(y, n_rows)
        return Regression(self.loss), y
