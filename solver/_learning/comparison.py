"""True labels beside a model's predictions: which are errors, and whether they are misread.

Misread labels count as errors, so no guarantee is false. But nothing is accepted, or the wrong
class is served, and the cause is hard to see. So each mistake that the labels show is refused.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, is_missing
from solver._base.cells import meaning_of
from solver._base.errors import RowValueError
from solver._base.labels import (
    Codes,
    is_no_label,
    match_labels,
    misspelt,
    require_same_kind,
    spelling_error,
)
from solver._base.tables import Column

# Another reading of the labels must fit the predictions better by this many standard errors.
_SIGMAS = 4.0


@dataclass(frozen=True)
class Comparison:
    """Labels beside predictions, as codes into `names`, which starts with the model's classes."""

    #: The argument that held the labels, for errors.
    name: str
    labels: NDArray[Any]
    names: list[Any]
    n_classes: int
    has_columns: bool
    #: Which rows have a label. The codes are of those alone.
    is_labelled: NDArray[np.bool_]
    true: Codes
    predicted: Codes

    @classmethod
    def of(
        cls, labels: NDArray[Any], predictions: NDArray[Any], classes: Any, name: str
    ) -> "Comparison":
        """`classes` are those of the model's columns, or None if only predictions are known."""
        seen, codes = Column.of(predictions).distinct()
        has_columns, classes = classes is not None, seen if classes is None else list(classes)
        distinct, index = Column.of(labels).distinct()
        if any(getattr(label, "__hash__", None) is None for label in distinct):
            raise TypeError(f"{name} must hold one label for each row, but holds lists or dicts")
        found = match_labels(distinct, classes, name)
        is_blank = np.array([is_no_label(label, has_columns) for label in distinct])
        is_labelled, is_new = ~(is_blank & (found < 0))[index], ~is_blank & (found < 0)
        found[is_new] = len(classes) + np.arange(is_new.sum())
        names = classes + [distinct[place] for place in np.flatnonzero(is_new)]
        predicted = match_labels(seen, classes, "predictions")[codes][is_labelled]
        true = found[index][is_labelled]
        return cls(name, labels, names, len(classes), has_columns, is_labelled, true, predicted)

    def errors(self) -> Floats:
        errors = np.full(len(self.labels), np.nan)
        errors[self.is_labelled] = self.true != self.predicted
        return errors

    def refuse_unlabelled(self) -> None:
        if not self.is_labelled.all():
            row = int(self.is_labelled.argmin())
            mark = self.labels[row : row + 1].tolist()[0]
            found = "NaN or a missing label" if is_missing(mark) else f"{mark!r}, a missing label,"
            raise RowValueError(f"{self.name} has {found} at", row, ". Pass only labelled rows.")

    def refuse_other_coding(self, may_drift: bool = True) -> None:
        """Refuse labels of another kind or spelling than the classes, or shifted by one.

        Labels that may have drifted are taken as they are, as long as all are classes.
        """
        classes, new = self.names[: self.n_classes], self.names[self.n_classes :]
        if new and self.true.min() >= self.n_classes:
            require_same_kind(new, classes, self.name)
        if self.has_columns and (meant := misspelt(new, classes)):
            raise spelling_error(self.name, *meant[0])
        meanings = map(meaning_of, self.names)
        numbers = np.array([m if isinstance(m, int | float) else np.nan for m in meanings], float)
        true, predicted = numbers[self.true], numbers[self.predicted]
        for shift in (1, -1) if self.has_columns and (new or not may_drift) else ():
            is_shifted = np.isin(true - shift, numbers[: self.n_classes]).all()
            fitting = true[true - shift == predicted]
            if is_shifted and _beats(len(fitting), (true == predicted).sum()) and np.ptp(fitting):
                low, high = min(classes), max(classes)
                raise ValueError(
                    f"{self.name} is counted from another start than the classes, {low} to {high}: "
                    f"it is mostly the prediction {shift:+}. Pass {self.name} {-shift:+}."
                    + (
                        f" A guard can also take classes=range(1, {high + 2})."
                        if (low, shift) == (0, 1)
                        else ""
                    )
                )

    def refuse_misreading(self, are_classes_given: bool, doubt: Floats | None = None) -> None:
        """Refuse labels that are not the model's classes, or not in the order of its columns."""
        count, is_known = self.n_classes, self.true < self.n_classes
        source, advice = "prediction", "Give labels and predictions the same names"
        if self.has_columns:
            source, advice = (
                "class",
                "Pass the labels of the model's columns, in order, as classes=",
            )
        if not is_known.any():
            raise ValueError(
                f"{self.name} matches no {source}: it has labels such as "
                f"{self.names[count:][:3]}, and the model predicts ones such as "
                f"{self.names[:count][:3]}. {advice}."
            )
        self.refuse_other_coding(may_drift=False)
        pair = self._misnamed_class()
        # A weak model shows it only where it is sure. A certainty may be reversed, so is not used.
        if pair is None and doubt is not None and self.has_columns:
            is_sure = doubt[self.is_labelled] <= np.quantile(
                doubt[self.is_labelled], 1 / 3, method="lower"
            )
            sure = replace(self, true=self.true[is_sure], predicted=self.predicted[is_sure])
            pair = sure._misnamed_class()
        if pair:
            raise ValueError(
                f"{self.name} and the model's classes do not line up: where it predicts "
                f"{pair[0]!r}, the label is mostly {pair[1]!r}. {advice}. If the model is really "
                "wrong in that way, give losses in place of labels."
            )
        if not self.has_columns or are_classes_given or is_known.mean() >= 0.5:
            return
        # A model for some of the classes is right on those, unlike one whose columns are misnamed.
        accuracy = np.mean(self.true[is_known] == self.predicted[is_known])
        chance = np.bincount(self.predicted, minlength=count)[self.true[is_known]].mean()
        chance /= len(self.true)
        if accuracy <= chance + (1 - chance) / 4:
            raise ValueError(
                f"{self.name} matches none of the {count} classes in {1 - is_known.mean():.0%} of "
                f"the rows. {advice}. If you logged only the predicted class's probability, pass "
                "it as certainty=, with predictions=."
            )

    def _misnamed_class(self) -> tuple[Any, Any] | None:
        """Find predictions and other labels that go together far better than each with its own."""
        size, n_rows = len(self.names), len(self.true)
        cells, counts = np.unique(self.predicted * size + self.true, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        (said, true), counts = np.divmod(cells[order], size), counts[order]
        # Keep the pairs in which each is the other's most frequent partner.
        firsts = [np.unique(each, return_index=True)[1] for each in (said, true)]
        best = np.intersect1d(firsts[0], firsts[1])
        said, true, counts = said[best], true[best], counts[best]
        n_said, n_true = (np.bincount(each, minlength=size) for each in (self.predicted, self.true))
        n_right = np.bincount(self.true[self.true == self.predicted], minlength=size)
        # A weak model may never predict a class, and one for some classes meets labels of others.
        is_swapped = (true < self.n_classes) & ((n_said[true] > 0) | (2 * counts > n_rows))
        is_renamed = (n_true[said] == 0) & (0.75 <= np.count_nonzero(n_true) / self.n_classes <= 1)
        is_moved = (said != true) & (counts > 1) & (is_swapped | is_renamed)
        said, true, counts = said[is_moved], true[is_moved], counts[is_moved]
        # The largest of many counts is large by chance, so each pair pays for being chosen.
        expected = n_said[said] * n_true[true] / n_rows
        evidence = counts * np.log(counts / expected) - (counts - expected)
        is_real = evidence.sum() >= len(counts) * math.log(max(self.n_classes - 1, 1))
        if is_real and _beats((counts - 1).sum(), np.maximum(n_right[said], n_right[true]).sum()):
            return self.names[said[0]], self.names[true[0]]
        return None


def _beats(n_better: int, n_as_given: int) -> bool:
    """Whether another reading of the labels is right in clearly more rows."""
    margin = max(_SIGMAS * math.sqrt(n_better + n_as_given), n_as_given / 2)
    return bool(n_better - n_as_given > margin)
