"""What the selective classifier and regressor have in common."""

import contextlib
import pickle
from abc import ABC, abstractmethod
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from solver._base.checks import Floats, as_integer, as_number
from solver.estimators._learning import Plan, fit_model, is_frozen, learn_score
from solver.estimators._rows import as_rows, check_columns, count_rows, draw_for_rows, take_rows
from solver.estimators._sample import ScoreOptions, as_generator
from solver.estimators._scores import Score, baseline_score
from solver.estimators._splits import hold_out
from solver.estimators._target import ACCEPT_ALL, Target
from solver.estimators._tasks import Classification, Task
from solver.selective import Rule


class SelectiveEstimator(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A model, an uncertainty score for its predictions, and a rule that thresholds the score."""

    @abstractmethod
    def _new_task(self, y: Any, n_rows: int) -> tuple[Task, NDArray[Any]]:
        """Return the task for the current `loss`, and the checked `y`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model unless it is frozen, learn the score, and set the rule on held-out rows.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
            For a frozen estimator, rows that it was not fitted on.
        y : array-like of shape (n_samples,)

        Returns
        -------
        self
        """
        options = ScoreOptions.of(self)
        n_folds = as_integer(self.cv, "cv", at_least=2)
        share = self._calibration_share()
        self._check_estimator()
        X = as_rows(X, self.estimator)
        task, y = self._new_task(y, count_rows(X))
        plan = Plan(task, Target.of(self, task, y), options, n_folds, share)
        if plan.target.is_set:
            model, score, rule = self._fit_with_rule(X, y, plan)
        else:
            model, rule = fit_model(self.estimator, X, y, task), ACCEPT_ALL
            score = learn_score(self.estimator, model, X, y, plan)
        # Nothing is stored before here, so a fit that fails leaves the last one intact.
        check_columns(self, X, reset=True)
        self.estimator_, self.rule_, self._task, self._score = model, rule, task, score
        self._target = plan.target
        self._learned_from = None if self._learns_nothing(options) else _fingerprint(X, y)
        self._tie_seed = int(options.rng.integers(2**63))
        score.report_to(self)
        return self

    def calibrate(self, X: Any, y: Any) -> Self:
        """Set the rule again, for the current target and loss. The model and score stay.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
            Rows that neither `fit` nor a frozen estimator has seen. All of them are used.
        y : array-like of shape (n_samples,)

        Returns
        -------
        self
        """
        X = self._checked_rows(X)
        y = self._task.check_y(y, count_rows(X))
        current = self._task.with_loss(self.loss)
        target = Target.of(self, current, y)
        seen = self._learned_from
        if target.confidence is not None and seen is not None and seen == _fingerprint(X, y):
            raise ValueError(
                "X and y are the rows that fit has seen, and a guarantee from them would be "
                "false. Calibrate on other rows."
            )
        outputs = self._task.read(self.estimator_, X)
        self.rule_ = target.rule(self._score.uncertainty(X, outputs), current.losses(y, outputs))
        self._target = target
        return self

    def predict(self, X: Any) -> Any:
        """Return the model's prediction for every row, accepted or not."""
        X = self._checked_rows(X)
        return self.estimator_.predict(X)

    def uncertainty(self, X: Any) -> Floats:
        """Return each row's score. Higher means less trustworthy, and only the order matters."""
        X = self._checked_rows(X)
        return self._score.uncertainty(X, self._task.read(self.estimator_, X))

    def accept(self, X: Any, random_state: Any = None) -> NDArray[np.bool_]:
        """Return a mask that is True where the rule accepts the prediction.

        Parameters
        ----------
        X : anything that the estimator takes, with one entry per row
        random_state : int, RandomState, Generator or None
            Decides rows that lie on the threshold of a randomized rule. None draws from the
            fitted seed and each row's content, so a row gets the same answer in any batch.
            Only further copies of a row in one batch get draws of their own.
        """
        X = self._checked_rows(X)
        uncertainty = self._target.mend_tie(self.uncertainty(X), self.rule_)
        if random_state is not None:
            return self.rule_.accept(uncertainty, as_generator(random_state))
        probability = self.rule_.acceptance_probability(uncertainty)
        accepted: NDArray[np.bool_] = probability == 1
        tied = np.flatnonzero((probability > 0) & ~accepted)
        if len(tied):
            accepted[tied] = draw_for_rows(take_rows(X, tied), self._tie_seed) < probability[tied]
        return accepted

    def losses(self, X: Any, y: Any) -> Floats:
        """Return the loss of each row's prediction, as risk-coverage curves need it."""
        X = self._checked_rows(X)
        y = self._task.check_y(y, count_rows(X))
        return self._task.with_loss(self.loss).losses(y, self._task.read(self.estimator_, X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with contextlib.suppress(AttributeError):  # A model of the user's own may have no tags.
            inner = get_tags(self.estimator).input_tags
            for name in ("sparse", "allow_nan", "positive_only", "string", "categorical"):
                setattr(tags.input_tags, name, getattr(inner, name))
        return tags

    def _fit_with_rule(self, X: Any, y: NDArray[Any], plan: Plan) -> tuple[Any, Score, Rule]:
        task, options = plan.task, plan.options
        model, score = self.estimator, None
        if not self._learns_nothing(options):
            classes = None
            if isinstance(task, Classification) and not is_frozen(model):
                classes = task.encode(y)
            learning, calibration = hold_out(len(y), plan.calibration_share, options.rng, classes)
            X_learning, y_learning = take_rows(X, learning), y[learning]
            model = fit_model(self.estimator, X_learning, y_learning, task)
            if options.score_model != "baseline":
                score = learn_score(self.estimator, model, X_learning, y_learning, plan)
            X, y = take_rows(X, calibration), y[calibration]
        outputs = task.read(model, X)
        losses = task.losses(y, outputs)
        score = score or baseline_score(outputs, losses)
        return model, score, plan.target.rule(score.uncertainty(X, outputs), losses)

    def _learns_nothing(self, options: ScoreOptions) -> bool:
        return is_frozen(self.estimator) and options.score_model == "baseline"

    def _calibration_share(self) -> float:
        if self.calibration_size is None:
            return 1 / 2 if is_frozen(self.estimator) else 1 / 3
        return as_number(self.calibration_size, "calibration_size", above=0, below=1)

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


def _fingerprint(*values: Any) -> int | None:
    """Return a hash of the content, or None for objects that cannot be pickled."""
    try:
        return int(joblib.hash(values, coerce_mmap=True), 16)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
