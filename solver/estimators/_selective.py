"""The classifier and the regressor that abstain."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import WARN
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from solver._base.arrays import (
    Floats,
    LabelsLike,
    MatrixLike,
    Seed,
    VectorLike,
    as_number,
)
from solver._base.labels import is_no_label
from solver._base.lazy import computed_together
from solver.estimators._cross_fit import checked_cv, is_frozen
from solver.estimators._encoding import checked_extra_columns, columns_for_score, is_narrow_table
from solver.estimators._fitting import Fitter, observe, set_rule
from solver.estimators._row_hashes import draw_for_rows, request_keys
from solver.estimators._rows import (
    Inputs,
    LossFunction,
    Model,
    Options,
    Rows,
    Splits,
    Splitter,
    as_rows,
    check_columns,
    count_rows,
    estimator_generator,
    take_rows,
)
from solver.estimators._seen import ModelWatch, Seen
from solver.estimators._tasks import Classification, Regression, Task
from solver.estimators._training_rows import refuse_training_rows
from solver.selective._target import Target, snap_to_threshold

# With metadata routing, groups arrive unasked, since a guarantee would be void without them.
# Weights have to be requested, and scikit-learn warns of ones that pass us by.
FIT_REQUESTS: dict[str, bool | str] = {"groups": True, "sample_weight": WARN}
_TARGETS = ("risk", "coverage", "cost")


class SelectiveEstimator(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A model, an uncertainty score for its predictions, and a rule that thresholds the score."""

    __metadata_request__fit: ClassVar[dict[str, bool | str]] = FIT_REQUESTS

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
            Weighs the rows for the model, the score and the rule. A guarantee needs them equal.

        Returns
        -------
        self
        """
        options, share = Options.of(self), self.calibration_size
        if share is not None:
            share = as_number(share, "calibration_size", above=0, below=1)
        self._check_estimator()
        X, y, groups, weights = _in_memory(X=X, y=y, groups=groups, sample_weight=sample_weight)
        X = as_rows(X, self.estimator)
        task, labels = self._new_task(y, count_rows(X))
        rows, cv = Rows.of(X, labels, groups, weights), checked_cv(self.cv, len(labels))
        target = self._checked_target(task, rows)
        extra = checked_extra_columns(self.extra_columns, X)
        fitter = Fitter(self.estimator, task, target, options, cv, share, extra)
        model, score, rule, observed = fitter.fit(rows)
        watch = None if self.risk is None else ModelWatch.of(model, task, observed)
        read = columns_for_score(model, task, rows.X, extra) if is_narrow_table(X) else None
        seen = Seen.of(rows, groups, read)
        # Nothing is stored before here, so a fit that fails leaves the last one intact.
        check_columns(self, X, reset=True)
        self.estimator_, self._task, self._score, self._seen = model, task, score, seen
        self.rule_, self._asked, self._watch = rule, self._current_target(), watch
        self._has_learned = not fitter.learns_nothing
        self._tie_seed = int(options.rng.integers(2**63))
        # One that 0.2.0 or before saved goes on deciding ties and undecided rows as it did.
        self._decides_as_0_2 = False
        score.report_to(self)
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

        Raises
        ------
        ValueError
            For a guarantee, if the rows or groups are visibly old ones, or if `fit` had groups
            and this call has none.
        """
        X, y, groups, weights = _in_memory(X=X, y=y, groups=groups, sample_weight=sample_weight)
        X = self._checked_rows(X)
        model, task = self.estimator_, self._task
        rows = Rows.of(X, task.check_y(y, count_rows(X)), groups, weights)
        current = task.with_loss(self.loss)
        target = self._checked_target(current, rows)
        # The score reads the model under the loss that it was learned with.
        rows = observe(model, rows, task, judge=current)
        task.refuse_misread_labels(model, rows)
        if target is not None and target.confidence is not None:
            self._refuse_seen(rows, groups)
            refuse_training_rows(model, rows, task)
            rows = rows if groups is not None else replace(rows, keys=request_keys(rows.X))
        rule = set_rule(target, self._score, rows, np.random.default_rng(self._tie_seed))
        watch = None if self.risk is None else ModelWatch.of(model, task, rows)
        self.rule_, self._asked, self._watch = rule, self._current_target(), watch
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
        return self._score(X, self._task.read(self.estimator_, X))

    def accept(self, X: Inputs, random_state: Seed = None) -> NDArray[np.bool_]:
        """Return a mask that is True where the rule accepts the prediction.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        random_state : int, RandomState, Generator or None
            Decides rows that lie on the threshold of a randomized rule. None draws from the
            fitted seed and each row's content, so a row gets the same answer in any batch.
            Only further copies of a row in one batch get draws of their own.

        Raises
        ------
        ValueError
            If the target or the loss has changed so that the rule no longer meets it, or the
            model has changed since a rule for `risk` was set.
        """
        X = self._checked_rows(X)
        self._refuse_stale_rule()
        outputs = self._task.read(self.estimator_, X)
        uncertainty = self._score(X, outputs)
        if self._asked["confidence"] is None:  # A certified rule is applied just as it was tested.
            uncertainty = snap_to_threshold(uncertainty, self.rule_.threshold)
        probability = self.rule_.acceptance_probability(uncertainty)
        accepted: NDArray[np.bool_] = probability == 1
        if random_state is not None:
            accepted = self.rule_.accept(uncertainty, estimator_generator(random_state))
        elif len(tied := np.flatnonzero((probability > 0) & ~accepted)):
            draws = draw_for_rows(take_rows(X, tied), self._tie_seed, self._decides_as_0_2)
            accepted[tied] = draws < probability[tied]
        if not self._decides_as_0_2:
            accepted &= ~outputs.is_undecided
        return accepted

    def losses(self, X: Inputs, y: LabelsLike) -> Floats:
        """Return the loss of each row's prediction, as risk-coverage curves need it.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        y : array-like of shape (n_samples,)
            The true labels or values.
        """
        X, y = _in_memory(X=X, y=y)
        X = self._checked_rows(X)
        truth = self._task.check_y(y, count_rows(X))
        return self._task.with_loss(self.loss).losses(truth, self._task.read(self.estimator_, X))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "extra_columns" not in state:
            from solver._released.estimators import upgrade

            state = upgrade(state)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(AttributeError):  # A model of the user's own may have no tags.
            inner = get_tags(self.estimator).input_tags
            for name in ("sparse", "allow_nan", "positive_only", "string", "categorical"):
                setattr(tags.input_tags, name, getattr(inner, name))
        return tags

    def _checked_target(self, task: Task, rows: Rows) -> Target | None:
        """Check the parameters of the rule, so that a bad one fails before any fitting."""
        given = {name: getattr(self, name) for name in (*_TARGETS, "confidence", "max_loss")}
        if all(given[name] is None for name in _TARGETS):
            return None
        target = Target.of(**given)
        if target.confidence is not None and target.max_loss is None:
            if (values := task.possible_losses(rows.y)) is None:
                raise ValueError(
                    f"confidence={target.confidence:g} needs max_loss, the largest loss that can "
                    "ever occur, on any label. Or pass a callable loss that returns booleans, or "
                    "confidence=None to meet the risk on these rows only."
                )
            target = Target.of(**given, loss_values=values)
        target.check(np.full(len(rows), np.nan), rows.weights)
        return target

    def _current_target(self) -> dict[str, Any]:
        """Return the parameters that shape the rule. A matrix is copied, as it may be edited."""
        asked = dict.fromkeys(("risk", "confidence", "max_loss", "coverage", "cost", "loss"))
        for name in _TARGETS + (() if self.risk is None else ("confidence", "max_loss")):
            asked[name] = getattr(self, name)
        if self.risk is not None or self.cost is not None:
            asked["loss"] = self.loss if callable(self.loss) else copy.deepcopy(self.loss)
        return asked

    def _refuse_stale_rule(self) -> None:
        then, now = self._asked, self._current_target()
        if None not in (then["risk"], now["risk"]):  # A rule still meets a looser target.
            now["risk"] = min(now["risk"], then["risk"])
            now["confidence"] = max(now["confidence"] or 0, then["confidence"] or 0) or None
        changed = [n for n in now if now[n] is not then[n] and not np.array_equal(now[n], then[n])]
        if changed:
            raise ValueError(
                f"The rule was set before {' and '.join(changed)} changed, so it does not meet "
                "the current target. Call calibrate on new rows, or fit again."
            )
        if self._has_model_changed():
            raise ValueError(
                "The estimator no longer answers as it did when the rule was set, so the rule says "
                "nothing of its risk. It has been refitted or changed, or it predicts at random. "
                "Call calibrate or fit, on rows that it has not seen."
            )

    def _has_model_changed(self) -> bool:
        return self._watch is not None and self._watch.has_changed(self.estimator_)

    def _refuse_seen(self, rows: Rows, groups: Any) -> None:
        if self._seen.groups is not None and groups is None:
            raise ValueError(
                "fit had groups, so a guarantee needs those of these rows too. If each row stands "
                "alone, give it a new label of its own."
            )
        # A frozen model that has changed may have been refitted on just the rows that fit had.
        if self._has_learned or self._has_model_changed():
            self._seen.refuse(rows, groups)

    def _check_estimator(self) -> None:
        # A stack shows its predict only once it is fitted, but its class has it.
        can_predict = hasattr(self.estimator, "predict") or hasattr(type(self.estimator), "predict")
        if isinstance(self.estimator, type) or not can_predict:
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
        X = as_rows(computed_together(X=X)["X"], self.estimator_)
        check_columns(self, X, reset=False)
        if self._watch is not None:
            self._watch.start(X)
        return X


def _in_memory(**arguments: Any) -> Any:
    return computed_together(**arguments).values()


def _has_probabilities(self: Any) -> bool:
    return hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")


class SelectiveClassifier(ClassifierMixin, SelectiveEstimator):  # type: ignore[misc]
    """A classifier with a learned uncertainty score, and a rule for when to trust it.

    `predict` returns ordinary labels, and `accept` says which of them to act on. Set at most one
    of `risk`, `coverage` and `cost`. With none, all rows go to learning the score, and only a row
    that the model cannot answer is rejected.

    Parameters
    ----------
    estimator : classifier or Pipeline
        Wrap a fitted model in `sklearn.frozen.FrozenEstimator`, and pass `fit` rows that it has
        not seen. Anything else is cloned and fitted, and its losses come from cross-fitting.
    score_model : {"auto", "baseline", "linear", "quadratic", "mlp"}, default "auto"
        "baseline" is the model's own doubt: its expected loss (1 - p of the prediction, for the
        0/1 loss), or else minus its top decision value. "linear", "quadratic" and "mlp" (extra
        `torch`) are functions of X with separate weights for each predicted label. "auto"
        combines the model's doubt with trees' estimates of the loss, as far as they help.
    risk : float, optional
        Accept as much as possible while the mean loss of the accepted rows is at most this.
    coverage : float in [0, 1], optional
        Accept this share of the rows.
    cost : float, optional
        The price of a rejection, in the unit of the loss. The rule minimizes the total.
    confidence : float in (0, 1) or None, default 0.95
        Guarantee `risk` on new rows with this probability, if rows are independent draws from
        one distribution. With None, `risk` is missed about half the time.
    loss : "zero_one", array of shape (n_classes, n_classes) or callable, default "zero_one"
        A matrix is indexed ``loss[true, predicted]``, in the order of `classes_`. A callable
        ``loss(y_true, y_pred)`` maps two arrays of labels to one loss per row. The loss judges
        the model's predictions; it does not change them.
    max_loss : float, optional
        The largest loss on any label, seen or not. A guarantee needs it for a callable `loss`,
        unless that returns booleans.
    extra_columns : list of names or positions, or "all", optional
        Columns of X that the score may read beside those that the model reads. They must be
        there in production just as in `fit`, so none may stem from the label.
    alpha : float, optional
        The score's regularization, `solver.solve`'s C: larger regularizes more. None chooses it
        on validation rows.
    cv : int, splitter or iterable of (train, test) indices, default 5
        The folds of cross-fitting, for an estimator that is not frozen. A splitter is given
        only the rows that the rule leaves, and must keep `groups` whole.
    calibration_size : float in (0, 1), optional
        The share of rows, or of groups, that `fit` keeps for the rule: by default a half for a
        frozen estimator (more, to certify "auto"), and a third for any other. A frozen
        estimator's baseline uses all rows.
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
        None for the baseline, and where "auto" is one column, or certified for a frozen model.
    validation_aurc_, baseline_aurc_ : float
        The area under the risk-coverage curve of the score in use and of the baseline, on the
        same held-out rows. Lower is better.
    n_features_in_, feature_names_in_
        Set if X is a table, and if it has column names.

    Warns
    -----
    FallbackWarning
        If there are too few errors to learn a score from.
    solver.selective.UnmetTargetWarning
        If the target cannot be met.

    Examples
    --------
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn.linear_model import LogisticRegression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2))
    >>> y = X[:, 0] + rng.normal(size=2000) / 2 > 0
    >>> model = FrozenEstimator(LogisticRegression().fit(X[:500], y[:500]))
    >>> selective = SelectiveClassifier(model, risk=0.05, random_state=0)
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
        confidence: float | None = 0.95,
        loss: Literal["zero_one"] | MatrixLike | LossFunction = "zero_one",
        max_loss: float | None = None,
        extra_columns: Literal["all"] | Sequence[str | int] | None = None,
        alpha: float | None = None,
        cv: int | Splitter | Splits = 5,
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
        self.extra_columns = extra_columns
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
        task = Classification(self.loss, y, known)
        classes = task.classes.tolist() if known is None else []
        # -100 may be a class beside others of its size, as in a rating from -100 to 100.
        has_scale = any(isinstance(each, int | float) and -100 < each < -1 for each in classes)
        if (marks := [c for c in classes if is_no_label(c, False)]) and not has_scale:
            raise ValueError(
                f"y has {marks[0]!r}, which marks a missing label. Pass only labelled rows, or "
                "if it is a class, give it another name."
            )
        return task, y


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
    risk, coverage, cost, confidence, extra_columns, alpha, cv, calibration_size
        As in `SelectiveClassifier`.
    random_state, n_jobs, verbose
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
        confidence: float | None = 0.95,
        loss: str | LossFunction = "absolute_error",
        max_loss: float | None = None,
        extra_columns: Literal["all"] | Sequence[str | int] | None = None,
        alpha: float | None = None,
        cv: int | Splitter | Splits = 5,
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
        self.extra_columns = extra_columns
        self.alpha = alpha
        self.cv = cv
        self.calibration_size = calibration_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _new_task(self, y: Any, n_rows: int) -> tuple[Task, NDArray[Any]]:
        y = Regression.check_y(y, n_rows)
        return Regression(self.loss), y
