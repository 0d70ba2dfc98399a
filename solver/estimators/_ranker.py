"""An uncertainty score for a black box, learned from its logs."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from solver._base.checks import Floats, as_losses
from solver._base.labels import Codes, encode_labels, lookup_labels
from solver.estimators._outputs import Outputs
from solver.estimators._rows import as_rows, check_columns, check_numbers, count_rows
from solver.estimators._sample import ScoreOptions
from solver.estimators._scores import fit_score
from solver.estimators._tasks import Regression
from solver.selective import aurc


class UncertaintyRanker(BaseEstimator):  # type: ignore[misc]
    """Ranks rows by the loss that some predictor is likely to suffer on them.

    It needs only the predictor's inputs and losses, and optionally the labels that it predicted.
    If the log has the predictor's confidence, make that a column of X. `solver.selective` turns
    the scores of other rows into a rule.

    Parameters
    ----------
    score_model : {"auto", "baseline", "linear", "quadratic", "mlp"}, default "auto"
        "auto" combines a forest and a boosted model of the losses. "linear", "quadratic" and
        "mlp" (extra `torch`) have separate weights for each predicted label, if labels are
        given. "baseline" is a constant.
    alpha : float, optional
        The regularization, `solver.solve`'s C: larger regularizes more. None chooses it on
        validation rows.
    random_state : int, RandomState, Generator or None
    n_jobs : int, optional
        Threads for the forest and the solver. None is one, and -1 is all cores.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    score_model_ : str
        The score in use: `score_model`, or "baseline" after a fallback.
    alpha_ : float or None
        None for the baseline.
    validation_aurc_, baseline_aurc_ : float
        The area under the risk-coverage curve of the score in use and of a constant, on the
        same validation rows. Lower is better.
    n_features_in_, feature_names_in_
        Set if X is a table, and if it has column names.

    Warns
    -----
    FallbackWarning
        If too few losses differ from the rest to learn a score from.
    """

    # With metadata routing enabled, a search hands `predictions` on without being asked to.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"predictions": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"predictions": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"predictions": True}

    def __init__(
        self,
        score_model: str = "auto",
        *,
        alpha: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.score_model = score_model
        self.alpha = alpha
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, predictions: Any = None) -> Self:
        """Learn the score.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list of documents
            Values may be missing.
        y : array-like of shape (n_samples,)
            The non-negative losses, on rows that the predictor was not fitted on.
        predictions : array-like of shape (n_samples,), optional
            The predicted labels. A real-valued prediction belongs in X.

        Returns
        -------
        self
        """
        options = ScoreOptions.of(self)
        X = as_rows(X)
        check_numbers(X)
        losses = as_losses(Regression.check_y(y, count_rows(X)), "y")
        labels, codes = _encode(predictions, len(losses))
        outputs = Outputs.without_confidence(codes)
        score = fit_score(X, outputs, losses, options, per_prediction=labels is not None)
        check_columns(self, X, reset=True)
        self._labels, self._score = labels, score
        score.report_to(self)
        return self

    def predict(self, X: Any, predictions: Any = None) -> Floats:
        """Return each row's uncertainty. Higher means less trustworthy.

        Pass `predictions` if and only if `fit` had them. A learned score is infinite for a label
        that `fit` did not see.
        """
        check_is_fitted(self)
        X = as_rows(X)
        check_columns(self, X, reset=False)
        check_numbers(X)
        codes = self._look_up(predictions, count_rows(X))
        uncertainty = self._score.uncertainty(X, Outputs.without_confidence(codes))
        if self.score_model_ != "baseline":
            uncertainty[codes < 0] = np.inf
        return uncertainty

    def score(self, X: Any, y: Any, predictions: Any = None) -> float:
        """Return minus the area under the risk-coverage curve, so that higher is better."""
        uncertainty = self.predict(X, predictions)
        return -aurc(uncertainty, as_losses(y, "y", length=len(uncertainty)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags

    def _look_up(self, predictions: Any, n_rows: int) -> Codes:
        if self._labels is None:
            if predictions is not None:
                raise ValueError("predictions must be None, since fit had none")
            return np.zeros(n_rows, dtype=np.intp)
        if predictions is None:
            raise ValueError(
                "predictions are needed, since fit had them. Inside a search or a pipeline, call "
                "sklearn.set_config(enable_metadata_routing=True) to have them passed on."
            )
        return lookup_labels(predictions, self._labels, "predictions", n_rows)


def _encode(predictions: Any, n_rows: int) -> tuple[list[Any] | None, Codes]:
    if predictions is None:
        return None, np.zeros(n_rows, dtype=np.intp)
    labels, codes = encode_labels(predictions, "predictions", n_rows)
    if 2 * len(labels) > n_rows and any(isinstance(v, float) and v % 1 for v in labels):
        raise ValueError(
            f"predictions must be labels, but holds {len(labels)} different real numbers in "
            f"{n_rows} rows. Make a real-valued prediction a column of X."
        )
    return labels, codes
