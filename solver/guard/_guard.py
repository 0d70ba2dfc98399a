"""`Guard` and `Decision`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, LabelsLike, MatrixLike, Seed, TableLike, VectorLike
from solver._base.files import PathOrFile
from solver._base.lazy import computed_together
from solver.guard import _file
from solver.guard._log import Log, named_inputs, read_segments
from solver.guard._truth import LabelledLog, read_labelled_log, read_later_log
from solver.selective import Audit, Rule, RuleSet, audit
from solver.selective._target import Target, allows_underflow


class Decision(NamedTuple):
    """What a guard decided, with one entry for each row.

    Parameters
    ----------
    predictions : ndarray or None
        The model's prediction, accepted or not. None if the log has only a certainty.
    uncertainty : ndarray of float
        The guard's score. Higher means less trustworthy, and only the order matters. It is +inf
        for a row that lacks something which the score needs.
    accepted : ndarray of bool
        True where the prediction may be used. For a single row, so is the decision itself.
    """

    predictions: NDArray[Any] | None
    uncertainty: Floats
    accepted: NDArray[np.bool_]

    def __bool__(self) -> bool:
        if len(self.accepted) != 1:
            raise ValueError(
                f"a decision on {len(self.accepted):,} rows is neither true nor false. Use "
                "decision.accepted, which has an entry for each row."
            )
        return bool(self.accepted[0])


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

    _parts: _file.Parts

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
        features: TableLike | None = None,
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
        """Learn a score and certify a rule, on labelled rows that the model was not trained on.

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
            Draws the row of each group, and the random share of rows that teach the score.
        verbose : bool, default False
            Show the progress of the neighbour search on standard error.

        Returns
        -------
        Guard

        Warns
        -----
        UnmetTargetWarning
            If the guard rejects everything. Printing it says how many labels it would take.
        """
        from solver.guard._fitting import fit

        aims: dict[str, Any] = {"risk": risk, "coverage": coverage, "cost": cost}
        target = Target.of(
            **aims, confidence=confidence, max_loss=max_loss, has_segments=by is not None
        )
        inputs = named_inputs(logits, probabilities, certainty, predictions, embeddings, features)
        given = {"labels": labels, "losses": losses, "groups": groups, "by": by}
        data = read_labelled_log(inputs, classes=classes, examples=examples, **given)
        score, rule, report, seen = fit(data, target, random_state, bool(verbose))
        return cls._of(_file.Parts(data.schema, score, rule, isinstance(by, str), report, seen))

    @property
    def rule(self) -> Rule | RuleSet:
        """The rule for `Decision.uncertainty`, with its certificate. With `by`, a `RuleSet`."""
        return self._parts.rule

    @allows_underflow
    def decide(
        self,
        *,
        logits: MatrixLike | VectorLike | None = None,
        probabilities: MatrixLike | VectorLike | None = None,
        certainty: VectorLike | None = None,
        predictions: LabelsLike | None = None,
        embeddings: MatrixLike | None = None,
        features: TableLike | None = None,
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
        if by is not None:
            inputs = computed_together(**inputs, by=by)
            by = inputs.pop("by")
        log, rule = self._parts.schema.read(inputs), self.rule
        segments, uncertainty = read_segments(self._checked_by(by), log), self._score(log)
        if isinstance(rule, RuleSet):
            assert segments is not None
            return Decision(log.predictions, uncertainty, rule.accept(uncertainty, segments))
        return Decision(log.predictions, uncertainty, rule.accept(uncertainty))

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
        features: TableLike | None = None,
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
            As in `fit`, and needed if that had them.

        Returns
        -------
        solver.selective.Audit
        """
        inputs = named_inputs(logits, probabilities, certainty, predictions, embeddings, features)
        data = self._read(inputs, labels, losses, groups, by, certifies=False)
        uncertainty = self._score(data.log)
        return audit(self.rule, uncertainty, data.losses, by=data.segments, groups=data.groups)

    @allows_underflow
    def calibrate(
        self,
        *,
        labels: LabelsLike | None = None,
        losses: VectorLike | None = None,
        logits: MatrixLike | VectorLike | None = None,
        probabilities: MatrixLike | VectorLike | None = None,
        certainty: VectorLike | None = None,
        predictions: LabelsLike | None = None,
        embeddings: MatrixLike | None = None,
        features: TableLike | None = None,
        groups: LabelsLike | None = None,
        by: LabelsLike | Literal["prediction"] | None = None,
        risk: float | Mapping[Any, float] | None = None,
        confidence: float | None = None,
        max_loss: float | None = None,
        random_state: Seed = 0,
    ) -> Self:
        """Return a new guard with the same score, and a rule certified on a later log alone.

        The labelled rows must be a random draw, of a size fixed beforehand, from all traffic or
        from the traffic under some threshold of this guard's score, such as the accepted rows. The
        new guard accepts no score above the highest labelled one.

        Parameters
        ----------
        labels, losses : array-like of shape (n,)
            None or NaN where nobody labelled. Those rows give the coverage. With `groups` the
            guarantee needs them too: pass every row of each group, accepted or not.
        logits, probabilities, certainty, predictions, embeddings, features, groups, by : array-like
            As in `audit`, of rows that `fit` did not have. Groups that taught the score may come
            back, but are no evidence.
        risk, confidence, max_loss : float, optional
            As in `fit`. The defaults are those of this guard's guarantee, or else 95 % confidence.
        random_state : int, Generator, RandomState or None, default 0
            Draws the row of each group.

        Returns
        -------
        Guard

        Warns
        -----
        UnmetTargetWarning
            If the new guard rejects everything.
        """
        from solver.guard._fitting import calibrate

        given: dict[str, Any] = {"risk": risk, "confidence": confidence, "max_loss": max_loss}
        terms = self._terms() | {name: value for name, value in given.items() if value is not None}
        parts, old = self._parts, self._parts.report
        if "risk" not in terms:
            raise ValueError("risk is needed, such as risk=0.02, since this guard certifies none")
        target = Target.of(**terms, has_segments=isinstance(self.rule, RuleSet))
        if old.grouped and groups is None:
            raise ValueError(
                "groups is needed, since the guard was fitted with groups, whose rows are not "
                "independent. If these rows are, pass groups=range(n)."
            )
        inputs = named_inputs(logits, probabilities, certainty, predictions, embeddings, features)
        data = self._read(inputs, labels, losses, groups, by, certifies=True)
        rule, new = calibrate(parts, data, self._score(data.log), target, random_state)
        return self._of(parts._replace(rule=rule, report=new))

    def save(self, path: PathOrFile) -> None:
        """Write the guard as one file. It holds any stored embeddings and their labels.

        Parameters
        ----------
        path : str, path or binary file object
            A failed write leaves an old file there intact.
        """
        _file.write(path, self._parts)

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Read a guard that `save` wrote. Nothing in the file is executed.

        Parameters
        ----------
        path : str, path or binary file object
            Any other file, a damaged one, or one of over 1 GiB is a ValueError.
        """
        return cls._of(_file.read(path))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures that printing shows, and the rule, as strict JSON holds them."""
        report = self._parts.report
        return asdict(report) | {"score": "; ".join(report.signals), "rule": self.rule.to_dict()}

    def __str__(self) -> str:
        return self._parts.report.describe(self.rule)

    def __repr__(self) -> str:
        report = self._parts.report
        return f"<Guard for a {report.target}, coverage {report.coverage:.1%}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._parts.to_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._parts = _file.Parts.from_dict(state)

    @classmethod
    def _of(cls, parts: _file.Parts) -> Self:
        guard = object.__new__(cls)
        guard._parts = parts
        return guard

    def _score(self, log: Log) -> Floats:
        uncertainty = self._parts.score(log) if len(log) else np.zeros(0)
        if log.unanswered is not None:
            uncertainty[log.unanswered] = np.inf
        return uncertainty

    def _read(
        self, inputs: Any, labels: Any, losses: Any, groups: Any, by: Any, certifies: bool
    ) -> LabelledLog:
        given = {"labels": labels, "losses": losses, "groups": groups, "by": self._checked_by(by)}
        return read_later_log(self._parts.schema, inputs, **given, certifies=certifies)

    def _checked_by(self, by: Any) -> Any:
        if self._parts.by_prediction:
            if by is not None and not isinstance(by, str):
                raise ValueError("by must be left out, since the guard was fitted by prediction")
            return by or "prediction"
        has_segments = isinstance(self.rule, RuleSet)
        if (by is None) == has_segments or isinstance(by, str):
            need = "must hold each row's segment" if has_segments else "must be None"
            raise ValueError(f"by {need}, as it did when the guard was fitted")
        return by

    def _terms(self) -> dict[str, Any]:
        """Return the keywords of `Target.of` that give this guard's risk again."""
        report, rule = self._parts.report, self.rule
        terms: dict[str, Any] = {}
        for segment, each in rule.rules.items() if isinstance(rule, RuleSet) else [(None, rule)]:
            if (certificate := each.certificate) is not None:
                terms.setdefault("risk", {})[segment] = certificate.risk
                terms["confidence"] = certificate.confidence
                terms["max_loss"] = None if certificate.test == "binomial" else certificate.max_loss
        has_one_risk = report.target == "risk" and report.value is not None
        return terms | ({"risk": report.value} if has_one_risk else {})
