"""`Guard` and `Decision`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, LabelsLike, MatrixLike, Seed, VectorLike
from solver._base.files import FilePath
from solver.guard import _file
from solver.guard._log import Log, Schema, named_inputs, read_segments
from solver.guard._scores import Score
from solver.guard._summary import Summary
from solver.guard._truth import read_partial_truth
from solver.selective import Audit, Rule, RuleSet, audit
from solver.selective._ranking import allows_underflow

_PARTS = ("schema", "score", "rule", "by_prediction", "summary")


class Decision(NamedTuple):
    """What a guard decided, with one entry for each row.

    Parameters
    ----------
    predictions : ndarray or None
        The model's prediction, accepted or not. None if the log has only a certainty.
    uncertainty : ndarray of float
        The guard's score. Higher means less trustworthy, and only the order matters.
    accepted : ndarray of bool
        True where the prediction may be used.
    """

    predictions: NDArray[Any] | None
    uncertainty: Floats
    accepted: NDArray[np.bool_]


class Guard:
    """Decides which of a model's predictions to accept, from the model's logged outputs.

    Make one with `Guard.fit` or `Guard.load`. ``print(guard)`` says what it guarantees. A guard
    never changes, and gives a row the same decision in any batch, and after loading.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> logits = 6 * rng.normal(size=(3000, 3))
    >>> labels = (logits + rng.gumbel(size=(3000, 3))).argmax(axis=1)
    >>> guard = Guard.fit(labels=labels, logits=logits, risk=0.02)
    >>> decision = guard.decide(logits=[[9.0, 0.0, 1.0], [0.0, 2.0, 1.9]])
    >>> decision.predictions.tolist(), decision.accepted.tolist()
    ([0, 1], [True, False])
    """

    _schema: Schema
    _score: Score
    _rule: Rule | RuleSet
    _by_prediction: bool
    _summary: Summary

    def __init__(self) -> None:
        raise TypeError("make a guard with Guard.fit(...) or Guard.load(path)")

    @classmethod
    @allows_underflow
    def fit(
        cls,
        *,
        labels: LabelsLike | None = None,
        losses: VectorLike | None = None,
        logits: MatrixLike | VectorLike | None = None,
        probabilities: MatrixLike | VectorLike | None = None,
        classes: LabelsLike | None = None,
        certainty: VectorLike | None = None,
        predictions: LabelsLike | None = None,
        embeddings: MatrixLike | None = None,
        features: MatrixLike | LabelsLike | None = None,
        examples: tuple[MatrixLike, LabelsLike | MatrixLike | None] | None = None,
        risk: float | Mapping[Any, float] | None = None,
        confidence: float | None = 0.95,
        coverage: float | None = None,
        cost: float | None = None,
        max_loss: float | None = None,
        groups: LabelsLike | None = None,
        by: LabelsLike | Literal["prediction"] | None = None,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> Self:
        """Choose a score and certify a rule, on labelled rows that the model was not trained on.

        The guarantee needs rows, or groups, that are independent draws from the traffic to come.
        It covers one call: fitting several times and keeping the best guard voids it.

        Parameters
        ----------
        labels : array-like of shape (n,), optional
            The truth, of any sortable type. One outside `classes` is an error of the model.
        losses : array-like of shape (n,), optional
            In place of `labels`: any non-negative loss, such as a grader's verdict.
        logits, probabilities : array-like of shape (n, classes) or (n,), optional
            The model predicts the largest column. A logit of -inf masks a class. One number for
            each row stands for the second of two classes.
        classes : array-like, optional
            The label of each column. The default is 0, 1, 2 and so on.
        certainty : array-like of shape (n,), optional
            In place of logits: a number on any scale, where higher means more trusted.
        predictions : array-like of shape (n,), optional
            With `certainty`: the predicted labels. Floats beside `losses` are a regressor's.
        embeddings : array-like of shape (n, d), optional
            A vector for each row, of at most 16,384 columns. The guard may store some of them.
        features : table or array-like of shape (n, p), optional
            Further numbers and categories, which may have missing values.
        examples : pair of (embeddings, labels), optional
            Up to 100,000 rows that the model was trained on, and none of the labelled ones. The
            model's probabilities on unlabelled rows may replace the labels. The guard stores them.
            If the labels are None or nothing is predicted, only the distance to them is used.
        risk : float or mapping, optional
            The most mean loss of accepted predictions. With `by`, it may differ by segment.
        confidence : float or None, default 0.95
            The probability with which `risk` is guaranteed. None meets it on these rows only.
        coverage, cost : float, optional
            In place of `risk`, and without a guarantee: the least share of rows to accept, or the
            price of a rejection in the unit of the losses.
        max_loss : float, optional
            The largest loss that can ever occur. A guarantee needs it unless losses are 0 or 1.
        groups : array-like of shape (n,), optional
            A label shared by dependent rows, such as one user's. Groups then count equally.
        by : array-like of shape (n,) or "prediction", optional
            A segment that is known when deciding. The risk then holds in every segment at once.
        random_state : int, Generator, RandomState or None, default 0
            Draws the rows that teach a score.
        verbose : bool, default False
            Show the progress of the neighbour search on standard error.

        Returns
        -------
        Guard

        Warns
        -----
        UnmetTargetWarning
            If the guard rejects everything. Printing it says how many labels it would take.
        VoidGuaranteeWarning
            If many labelled rows are among the `examples`.
        """
        from solver.guard._building import prepare, summarize

        fitting, notes = prepare(
            named_inputs(logits, probabilities, certainty, predictions, embeddings, features),
            {"risk": risk, "confidence": confidence, "coverage": coverage, "cost": cost}
            | {"labels": labels, "losses": losses, "classes": classes, "examples": examples}
            | {"max_loss": max_loss, "groups": groups, "by": by}
            | {"random_state": random_state, "verbose": verbose},
        )
        outcome = fitting.run()
        summary = summarize(fitting, outcome, notes)
        return cls._of([fitting.schema, outcome.score, outcome.rule, isinstance(by, str), summary])

    @property
    def rule(self) -> Rule | RuleSet:
        """The rule for `Decision.uncertainty`, with its certificate. With `by`, a `RuleSet`."""
        return self._rule

    @allows_underflow
    def decide(
        self,
        *,
        logits: MatrixLike | VectorLike | None = None,
        probabilities: MatrixLike | VectorLike | None = None,
        certainty: VectorLike | None = None,
        predictions: LabelsLike | None = None,
        embeddings: MatrixLike | None = None,
        features: MatrixLike | LabelsLike | None = None,
        by: LabelsLike | Literal["prediction"] | None = None,
    ) -> Decision:
        """Score new rows, and accept or reject each.

        Parameters
        ----------
        logits, probabilities, certainty, predictions, embeddings, features : array-like
            Exactly those that `fit` had, with the same columns.
        by : array-like of shape (n,), optional
            Each row's segment, if `fit` had such an array. An unseen segment is rejected.

        Returns
        -------
        Decision
        """
        inputs = named_inputs(logits, probabilities, certainty, predictions, embeddings, features)
        log = self._schema.read(inputs)
        segments, uncertainty = self._segments(by, log), self._score(log)
        if isinstance(self._rule, RuleSet):
            return Decision(log.predictions, uncertainty, self._rule.accept(uncertainty, segments))
        return Decision(log.predictions, uncertainty, self._rule.accept(uncertainty))

    @allows_underflow
    def audit(
        self,
        *,
        labels: LabelsLike | None = None,
        losses: VectorLike | None = None,
        logits: MatrixLike | VectorLike | None = None,
        probabilities: MatrixLike | VectorLike | None = None,
        certainty: VectorLike | None = None,
        predictions: LabelsLike | None = None,
        embeddings: MatrixLike | None = None,
        features: MatrixLike | LabelsLike | None = None,
        groups: LabelsLike | None = None,
        by: LabelsLike | Literal["prediction"] | None = None,
    ) -> Audit:
        """Check on later traffic whether the guarantee still holds, as `selective.audit` does.

        Pass the whole log since fitting, in order, as often as you like. Which rows get a label
        must not depend on their outcome.

        Parameters
        ----------
        labels, losses : array-like of shape (n,), optional
            None or NaN where nobody labelled. Without either, only the coverage is watched.
        logits, probabilities, certainty, predictions, embeddings, features, by : array-like
            As in `decide`.
        groups : array-like of shape (n,), optional
            As in `fit`.

        Returns
        -------
        solver.selective.Audit
        """
        inputs = named_inputs(logits, probabilities, certainty, predictions, embeddings, features)
        log = self._schema.read(inputs)
        known, segments = (
            read_partial_truth(self._schema, log, labels, losses),
            self._segments(by, log),
        )
        return audit(self._rule, self._score(log), known, by=segments, groups=groups)

    def save(self, path: FilePath) -> None:
        """Write the guard as one file. It holds the stored embeddings and their labels.

        Parameters
        ----------
        path : str or path
            A failed write leaves an old file there intact.
        """
        _file.write(path, {name: getattr(self, f"_{name}") for name in _PARTS})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a guard that `save` wrote. Nothing in the file is executed.

        Parameters
        ----------
        path : str or path
            Any other file, a damaged one, or one of over 1 GiB is a ValueError.
        """
        return cls._of(_file.read(path, _PARTS))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures that printing shows, and the rule, as strict JSON holds them."""
        return dataclasses.asdict(self._summary) | {"rule": self._rule.to_dict()}

    def __str__(self) -> str:
        return self._summary.describe(self._rule)

    def __repr__(self) -> str:
        return f"<Guard by {self._summary.score}, coverage {self._summary.coverage:.1%}>"

    @classmethod
    def _of(cls, parts: list[Any]) -> Self:
        guard = object.__new__(cls)
        vars(guard).update({f"_{name}": part for name, part in zip(_PARTS, parts, strict=True)})
        return guard

    def _segments(self, by: Any, log: Log) -> Any:
        if self._by_prediction:
            if by is not None and not isinstance(by, str):
                raise ValueError("by must be left out, since the guard was fitted by prediction")
            return read_segments(by or "prediction", log)
        if (by is None) == isinstance(self._rule, RuleSet) or isinstance(by, str):
            need = (
                "must hold each row's segment"
                if isinstance(self._rule, RuleSet)
                else "must be None"
            )
            raise ValueError(f"by {need}, as it did when the guard was fitted")
        return read_segments(by, log)
