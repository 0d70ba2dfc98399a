"""A classifier that abstains."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from solver._base.arrays import Floats, Seed
from solver.estimators._fitting import is_frozen
from solver.estimators._selective import SelectiveEstimator
from solver.estimators._tasks import Classification, Task
from solver.estimators._types import ClassificationLoss, CrossValidation, Inputs, Model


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
