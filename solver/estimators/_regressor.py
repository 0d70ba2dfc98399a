"""A regressor that abstains."""

from typing import Any

from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from solver._base.arrays import Seed
from solver.estimators._selective import SelectiveEstimator
from solver.estimators._tasks import Regression, Task
from solver.estimators._types import CrossValidation, LossFunction, Model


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
