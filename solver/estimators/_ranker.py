"""An uncertainty score for a black box, learned from its logs, and the scorer for searches."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from solver._base.arrays import (
    Floats,
    LabelsLike,
    Seed,
    VectorLike,
    as_losses,
    as_vector,
    without_tensors,
)
from solver._base.labels import Codes, encode_labels, lookup_labels, real_valued_complaint
from solver._base.lazy import computed_together
from solver._base.tables import frame_names
from solver._learning.signals import doubt_from_probability
from solver.estimators._choosing import Learner, baseline_score
from solver.estimators._encoding import learn_encoder
from solver.estimators._outputs import last_step
from solver.estimators._rows import (
    Inputs,
    Model,
    Options,
    Outputs,
    Rows,
    as_rows,
    check_columns,
    count_rows,
)
from solver.estimators._selective import FIT_REQUESTS, SelectiveEstimator
from solver.estimators._tasks import Regression
from solver.selective import aurc
from solver.selective._target import check_certainty

# With metadata routing enabled, a search hands the log's columns on without being asked to.
LOG_REQUESTS: dict[str, bool | str] = {"predictions": True, "certainty": True}


class UncertaintyRanker(BaseEstimator):  # type: ignore[misc]
    """Ranks rows by the loss that some predictor is likely to suffer on them.

    It needs only the predictor's inputs and losses, and optionally the labels that it predicted
    and its confidence. `solver.selective` turns the scores of other rows into a rule.

    Parameters
    ----------
    score_model : {"auto", "baseline", "linear", "quadratic", "mlp"}, default "auto"
        "auto" combines `certainty` with a forest and a boosted model of the losses, unless a
        simpler score validates as well. "linear", "quadratic" and "mlp" (extra `torch`) read X,
        with separate weights for each predicted label if labels are given. "baseline" is minus
        `certainty`, or without it a constant.
    alpha : float, optional
        The regularization, `solver.solve`'s C: larger regularizes more. None chooses it on
        validation rows.
    random_state : int, RandomState, Generator or None
        Seeds the splits and the score.
    n_jobs : int, optional
        Threads for the forest and the solver. None is one, and -1 is all cores.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    score_model_ : str
        The score in use: `score_model`, or "baseline" after a fallback.
    alpha_ : float or None
        None for the baseline, and where "auto" has settled on the column of X that ranks best.
    validation_aurc_, baseline_aurc_ : float
        The area under the risk-coverage curve of the score in use and of the baseline, on the
        same held-out rows. Lower is better.
    n_features_in_, feature_names_in_
        Set if X is a table, and if it has column names.

    Warns
    -----
    FallbackWarning
        If too few losses differ from the rest to learn a score from.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(size=(600, 2))
    >>> wrong = rng.random(600) < X[:, 0] ** 2
    >>> ranker = UncertaintyRanker("linear", random_state=0).fit(X, wrong)
    >>> ranker.predict([[0.9, 0.5], [0.1, 0.5], [0.5, 0.5]]).argsort()
    array([1, 2, 0])
    """

    __metadata_request__fit: ClassVar[dict[str, bool | str]] = FIT_REQUESTS | LOG_REQUESTS
    __metadata_request__predict: ClassVar[dict[str, bool | str]] = LOG_REQUESTS
    __metadata_request__score: ClassVar[dict[str, bool | str]] = LOG_REQUESTS

    #: Whether fit's certainty was a probability, or None if it had none.
    _has_probabilities: bool | None = None

    def __init__(
        self,
        score_model: str = "auto",
        *,
        alpha: float | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.score_model = score_model
        self.alpha = alpha
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Inputs,
        y: VectorLike,
        predictions: LabelsLike | None = None,
        *,
        certainty: VectorLike | None = None,
        groups: LabelsLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Learn the score.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list of documents
            Values may be missing. The score reads every column, so none may stem from the label.
        y : array-like of shape (n_samples,)
            The non-negative losses, on rows that the predictor was not fitted on.
        predictions : array-like of shape (n_samples,), optional
            The predicted labels. A real-valued prediction belongs in X.
        certainty : array-like of shape (n_samples,), optional
            The predictor's logged confidence, on any scale where higher is more trusted. It
            becomes the baseline, which "auto" builds on and has to beat.
        groups : array-like of shape (n_samples,), optional
            A label that dependent rows share, such as their customer. No split parts a group.
        sample_weight : array-like of shape (n_samples,), optional
            How much each row counts, in learning and in validation.

        Returns
        -------
        self
        """
        options = Options.of(self)
        X, y, predictions, certainty, groups, weights = computed_together(
            X=X,
            y=y,
            predictions=predictions,
            certainty=certainty,
            groups=groups,
            sample_weight=sample_weight,
        ).values()
        _check_numbers(X := as_rows(X))
        losses = as_losses(Regression.check_y(y, count_rows(X)), "y")
        labels, codes = _encode(predictions, len(losses))
        rows = Rows.of(X, losses, groups, weights)
        logged, has_probabilities = _as_certainty(certainty, len(losses)), None
        if logged is not None:
            has_probabilities = bool(logged.min() >= 0 and logged.max() <= 1)
            check_certainty(logged[rows.positions], rows.y, rows.groups)
        outputs = _as_outputs(codes, logged, has_probabilities)[rows.positions]
        score = baseline_score(rows := replace(rows, outputs=outputs, losses=rows.y))
        if options.score_model != "baseline":
            score = Learner(learn_encoder(rows.X), options, None, labels is not None).choose(rows)
        check_columns(self, X, reset=True)
        self._labels, self._score, self._has_probabilities = labels, score, has_probabilities
        score.report_to(self)
        return self

    def predict(
        self,
        X: Inputs,
        predictions: LabelsLike | None = None,
        *,
        certainty: VectorLike | None = None,
    ) -> Floats:
        """Return each row's uncertainty. Higher means less trustworthy.

        Parameters
        ----------
        X : array, sparse matrix, data frame or list of documents
        predictions, certainty : array-like of shape (n_samples,), optional
            Pass each if and only if `fit` had it. Unless `alpha_` is None, a label that `fit`
            did not see scores infinity.
        """
        check_is_fitted(self)
        X, predictions, certainty = computed_together(
            X=X, predictions=predictions, certainty=certainty
        ).values()
        check_columns(self, X := as_rows(X), reset=False)
        _check_numbers(X)
        _check_as_in_fit("predictions", "are", predictions, self._labels is not None)
        _check_as_in_fit("certainty", "is", certainty, self._has_probabilities is not None)
        n_rows, reads_labels = count_rows(X), self.alpha_ is not None
        codes = np.zeros(n_rows, dtype=np.intp)
        if self._labels is not None:
            codes = lookup_labels(predictions, self._labels, "predictions", n_rows)
        outputs = _as_outputs(codes, _as_certainty(certainty, n_rows), self._has_probabilities)
        uncertainty = self._score(X, outputs)
        if reads_labels:
            uncertainty[codes < 0] = np.inf
        return uncertainty

    def score(
        self,
        X: Inputs,
        y: VectorLike,
        predictions: LabelsLike | None = None,
        *,
        certainty: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> float:
        """Return minus the area under the risk-coverage curve, so that higher is better.

        Parameters
        ----------
        X, y, predictions, certainty, sample_weight
            Held-out rows, in the form that `fit` takes.
        """
        X, y, predictions, certainty, sample_weight = computed_together(
            X=X, y=y, predictions=predictions, certainty=certainty, sample_weight=sample_weight
        ).values()
        uncertainty = self.predict(X, predictions, certainty=certainty)
        losses = as_losses(y, "y", length=len(uncertainty))
        return -aurc(uncertainty, losses, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags


def _check_numbers(X: Any) -> None:
    """Refuse a numeric X that is no table of real numbers, as no model of the user's is asked."""
    if frame_names(X) is None:
        X = without_tensors(X, "X")
        first = X[:1] if isinstance(X, list | tuple) else X
        if sparse.issparse(X) or np.asarray(first).dtype.kind in "biufc":
            check_array(
                X, accept_sparse=True, ensure_all_finite=False, allow_nd=True, input_name="X"
            )


def _check_as_in_fit(name: str, verb: str, values: object, fit_had_it: bool) -> None:
    if values is not None and not fit_had_it:
        raise ValueError(f"{name} must be None, since fit had none")
    if values is None and fit_had_it:
        raise ValueError(
            f"{name} {verb} needed, as in fit. Inside a search or a pipeline, call "
            "sklearn.set_config(enable_metadata_routing=True) to have that passed on."
        )


def _as_certainty(certainty: VectorLike | None, n_rows: int) -> Floats | None:
    return None if certainty is None else as_vector(certainty, "certainty", length=n_rows)


def _as_outputs(codes: Codes, certainty: Floats | None, is_probability: bool | None) -> Outputs:
    if certainty is None:
        return Outputs.without_confidence(codes)
    doubt = doubt_from_probability(certainty) if is_probability else -certainty
    return Outputs(codes, -certainty, doubt[:, None], np.empty((len(codes), 0)))


def _encode(predictions: LabelsLike | None, n_rows: int) -> tuple[list[Any] | None, Codes]:
    if predictions is None:
        return None, np.zeros(n_rows, dtype=np.intp)
    labels, codes = encode_labels(predictions, "predictions", n_rows)
    if complaint := real_valued_complaint(labels, n_rows):
        raise ValueError(f"{complaint} Make a real-valued prediction a column of X.")
    return labels, codes


def neg_aurc_scorer(
    estimator: Model,
    X: Inputs,
    y: LabelsLike,
    *,
    sample_weight: VectorLike | None = None,
    predictions: LabelsLike | None = None,
    certainty: VectorLike | None = None,
) -> float:
    """Return minus the area under the risk-coverage curve, so that higher is better.

    Pass it as ``scoring=neg_aurc_scorer`` to `GridSearchCV` or `cross_validate`. It rewards both
    a model that errs little and a score that finds the errors, and ignores the rule.

    Parameters
    ----------
    estimator : SelectiveClassifier, SelectiveRegressor or UncertaintyRanker
        Fitted. It may be the last step of a pipeline.
    X, y
        Held-out rows. For a ranker, `y` holds the losses.
    sample_weight : array-like of shape (n_samples,), optional
        How much each row counts.
    predictions, certainty : array-like of shape (n_samples,), optional
        For a ranker that was fitted with them. Metadata routing passes on all three unasked.

    Examples
    --------
    >>> X, losses = [[0], [1], [2], [3]], [0, 0, 0, 1]
    >>> ranker = UncertaintyRanker("baseline").fit(X, losses)
    >>> neg_aurc_scorer(ranker, X, losses)
    -0.25
    """
    X, y, sample_weight = computed_together(X=X, y=y, sample_weight=sample_weight).values()
    last, X = last_step(estimator, X)
    if isinstance(last, UncertaintyRanker):
        losses: Any = y
        return last.score(X, losses, predictions, certainty=certainty, sample_weight=sample_weight)
    if not isinstance(last, SelectiveEstimator):
        raise TypeError(
            "estimator must be a SelectiveClassifier, SelectiveRegressor or UncertaintyRanker, "
            f"got {type(last).__name__}"
        )
    return -aurc(last.uncertainty(X), last.losses(X, y), sample_weight=sample_weight)


def _requests() -> MetadataRequest:
    requests = MetadataRequest(owner="neg_aurc_scorer")
    for name in ("sample_weight", *LOG_REQUESTS):
        requests.score.add_request(param=name, alias=True)
    return requests


# Without routing, a weighted search with several metrics asks each scorer the second question.
vars(neg_aurc_scorer).update(get_metadata_routing=_requests, _accept_sample_weight=lambda: True)
