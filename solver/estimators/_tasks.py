"""How classification and regression differ: their targets, their losses and their outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from solver._base.arrays import (
    Floats,
    as_array,
    as_losses,
    as_real,
    as_vector,
    is_missing,
    without_tensors,
)
from solver._base.labels import Codes, as_label_column, encode_labels, lookup_labels
from solver._learning.comparison import Comparison
from solver.estimators._outputs import (
    last_step,
    read_classifier,
    read_regressor,
    wraps_one_against_one,
)
from solver.estimators._rows import Outputs, Rows, chunks, count_rows, map_blocks

PROBABILITIES_FOR_LABELS = (
    "the estimator's predict returns probabilities or scores, not labels, as a native LightGBM or "
    "XGBoost booster's does. Use LGBMClassifier or XGBClassifier, or wrap the model in a class "
    "with classes_, predict and predict_proba. solver.guard.Guard takes probabilities themselves."
)
# NumPy pads every text to the longest, so beyond this many characters labels are held as objects.
_LONGEST_PADDED_LABEL = 64
# A forest's hundred votes cannot tell a smaller probability from zero.
_VOTE_RESOLUTION = 0.01
# Up to here, a table of a callable loss is small (0.5 MB), and saves calling it for every block.
_MAX_TABULATED_CLASSES = 256


class Classification:
    """Targets and predictions are codes into `classes`."""

    # An estimator saved by 0.1.0 set its rule without looking, so it must go on scoring that way.
    _looks_inside_wrappers = False

    def __init__(self, loss: Any, y: NDArray[Any], known_classes: Any) -> None:
        self.classes = _as_label_array(encode_labels(y, "y")[0], y.dtype)
        if known_classes is not None:
            known = encode_labels(known_classes, "classes_")[0]
            new = self.classes[lookup_labels(self.classes, known, "y") < 0].tolist()
            labels = encode_labels([*known, *new], "y")[0]
            self.classes = _as_label_array(labels, None if new else np.asarray(known_classes).dtype)
        self._labels = encode_labels(self.classes, "y")[0]
        self._function = loss if callable(loss) else None
        self._looks_inside_wrappers = True
        #: costs[true, predicted], or None for the 0/1 loss and for a callable on many classes.
        self.costs = self._tabulate(loss)

    @staticmethod
    def check_y(y: Any, n_rows: int) -> NDArray[Any]:
        column = _as_target_column(y)
        labels, codes = encode_labels(column, "y", n_rows)
        for label in labels:
            if isinstance(label, float) and not label.is_integer():
                raise ValueError(f"y must hold class labels, not continuous values such as {label}")
        return _as_label_array(labels, getattr(column, "dtype", None))[codes]

    def with_loss(self, loss: Any) -> "Classification":
        return Classification(loss, self.classes, None)

    def known_from(self, model: Any, y: NDArray[Any]) -> tuple["Classification", Codes]:
        """Return the task on only the classes of `model` and `y`, and their codes in this one."""
        codes = np.union1d(self.encode(y), self.encode(getattr(model, "classes_", self.classes)))
        codes = codes[codes >= 0]
        loss: Any = "zero_one" if self._function is None else self._function
        if self.costs is not None:
            loss = self.costs[np.ix_(codes, codes)]
        return Classification(loss, self.classes[codes], None), codes

    def encode(self, y: NDArray[Any]) -> Codes:
        return lookup_labels(y, self._labels, "y")

    def refuse_misread_labels(self, model: Any, rows: Rows) -> None:
        """Refuse a y that is coded otherwise than the model's classes, such as from 1."""
        known = getattr(model, "classes_", None)
        if known is None or np.isin(self.encode(rows.y), self.encode(known)).all():
            return
        comparison = Comparison.of(rows.y, self.classes[rows.outputs.predictions], known, "y")
        comparison.refuse_unlabelled()
        comparison.refuse_other_coding()
        if (comparison.true >= len(known)).all():
            raise ValueError(
                f"y matches no class: it has labels such as {comparison.names[len(known) :][:3]}, "
                f"and the estimator's classes_ are ones such as {comparison.names[:3]}"
            )

    def read(self, model: Any, X: Any) -> Outputs:
        # A model may answer in padded text.
        extra = len(self.classes) + getattr(getattr(model, "classes_", None), "itemsize", 0) // 8
        pieces = map_blocks(lambda block, _: self._read(model, block), X, extra)
        return Outputs.concatenate(pieces)

    def losses(self, y: NDArray[Any], outputs: Outputs) -> Floats:
        """Return each row's loss. An answer that is no class costs as much as the worst class."""
        is_class, truth = outputs.predictions >= 0, self.encode(y)
        if self._function is not None:
            y = self.classes[truth] if truth.min() >= 0 else y
            losses = _call_loss(self._function, y, self.classes[outputs.predictions]).copy()
            for row in np.flatnonzero(~is_class):
                losses[row] = _table(self._function, y[[row]], self.classes).max()
            return losses
        if self.costs is None:
            return np.where(is_class & (truth == outputs.predictions), 0.0, 1.0)
        if truth.min() < 0:
            label = y.tolist()[truth.argmin()]
            raise ValueError(f"y has the label {label!r}, for which the loss matrix has no row")
        costs: Floats = self.costs[truth, outputs.predictions]
        costs[~is_class] = self.costs[truth[~is_class]].max(axis=1)
        return costs

    def possible_losses(self, y: NDArray[Any]) -> Floats | None:
        """Return all losses that can occur, if known. A callable may meet labels not yet seen."""
        if self._function is not None:
            return _values_if_boolean(self._function, y)
        return np.array([0.0, 1.0]) if self.costs is None else np.unique(self.costs)

    def expected_loss(self, draws: Floats, predictions: Codes) -> Floats:
        """Return how risky each prediction is if `draws` (NaN for none) sample its true label.

        The columns are the log-odds of the expected loss, and its excess over the best rival's.
        """
        is_tabulated = self._is_zero_one or self.costs is not None
        expect = self._expect_by_table if is_tabulated else self._expect_by_calls
        blocks = chunks(len(draws), len(self.classes))
        return np.vstack([expect(draws[rows], predictions[rows]) for rows in blocks])

    @property
    def _is_zero_one(self) -> bool:
        return self.costs is None and self._function is None

    def _read(self, model: Any, X: Any) -> Outputs:
        n_rows = count_rows(X)
        model, X = last_step(model, X)
        name = "the estimator's prediction"
        answers = without_tensors(model.predict(X), name)
        if _are_probabilities(answers) and not np.isin(answers, self.classes).all():
            raise ValueError(PROBABILITIES_FOR_LABELS)
        answers = as_label_column(answers, name, n_rows)
        is_blank = np.array(list(map(is_missing, answers))) if answers.dtype.kind in "fO" else False
        predictions, given = np.full(n_rows, -1), np.flatnonzero(~np.broadcast_to(is_blank, n_rows))
        if len(given):
            predictions[given] = lookup_labels(answers[given], self._labels, name)
        columns = lookup_labels(getattr(model, "classes_", self.classes), self._labels, "classes_")
        is_pairwise = getattr(model, "decision_function_shape", None) == "ovo" or (
            self._looks_inside_wrappers and len(columns) == 3 and wraps_one_against_one(model)
        )
        costs = None if self._is_zero_one else self._costs_between
        outputs = read_classifier(model, X, predictions, columns, costs, is_pairwise)
        outputs.baseline[is_blank] = np.inf
        if not (np.isin(predictions, columns) | outputs.is_undecided).all():
            raise ValueError("the estimator predicted a label that is not in its classes_ or in y")
        return outputs

    def _costs_between(self, truth: Codes, predicted: Codes) -> Floats:
        if self.costs is not None:
            return self.costs[np.ix_(truth, predicted)]
        return _table(self._function, self.classes[truth], self.classes[predicted])

    def _votes(self, draws: Floats) -> NDArray[np.intp]:
        n_rows, n_classes = len(draws), len(self.classes)
        rows, trees = np.nonzero(~np.isnan(draws))
        cells = rows * n_classes + draws[rows, trees].astype(np.intp)
        return np.bincount(cells, minlength=n_rows * n_classes).reshape(n_rows, n_classes)

    def _expect_by_table(self, draws: Floats, predictions: Codes) -> Floats:
        votes, rows = self._votes(draws), np.arange(len(draws))
        posterior = votes / votes.sum(axis=1, keepdims=True)
        risks = 1 - posterior if self.costs is None else posterior @ self.costs / self.costs.max()
        own = risks[rows, predictions]
        risks[rows, predictions] = 1.0
        log_odds = np.log((own + _VOTE_RESOLUTION) / (1 + _VOTE_RESOLUTION - own))
        return np.column_stack([log_odds, own - risks.min(axis=1)])

    def _expect_by_calls(self, draws: Floats, predictions: Codes) -> Floats:
        """Without a table the largest loss is unknown, and the rival is the commonest draw.

        Square roots take the place of log-odds, as in regression.
        """
        votes = self._votes(draws)
        rows, truth = np.nonzero(votes)
        shares = votes[rows, truth] / votes.sum(axis=1)[rows]

        def risk(answers: Codes) -> Floats:
            losses = _call_loss(self._function, self.classes[truth], self.classes[answers[rows]])
            return np.sqrt(np.bincount(rows, shares * losses))

        own = risk(predictions)
        return np.column_stack([own, own - risk(votes.argmax(axis=1))])

    def _tabulate(self, loss: Any) -> Floats | None:
        size = len(self.classes)
        if isinstance(loss, str) and loss == "zero_one":
            return None
        if callable(loss):
            is_small = size <= _MAX_TABULATED_CLASSES
            return _table(loss, self.classes, self.classes) if is_small else None
        if loss is None or isinstance(loss, str):
            raise ValueError(f"loss must be 'zero_one', a matrix or a callable, got {loss!r}")
        if hasattr(loss, "loc") and {*loss.index} == {*loss.columns} == {*self._labels}:
            loss = loss.reindex(index=self._labels, columns=self._labels)
        costs = as_real(as_array(loss, "loss"), "loss").astype(np.float64)
        if costs.shape != (size, size):
            raise ValueError(
                f"loss must be a {size} x {size} matrix, loss[true, predicted], for the classes "
                f"{self._labels}, got shape {costs.shape}"
            )
        if not (np.isfinite(costs) & (costs >= 0)).all():
            raise ValueError("loss must hold finite costs that are not negative")
        return costs


class Regression:
    """Targets and predictions are real numbers."""

    def __init__(self, loss: Any) -> None:
        if not callable(loss) and not (isinstance(loss, str) and loss in _NAMED_LOSSES):
            raise ValueError(
                f"loss must be 'absolute_error', 'squared_error' or a callable, got {loss!r}"
            )
        self._function = loss if callable(loss) else _NAMED_LOSSES[loss]

    @staticmethod
    def check_y(y: Any, n_rows: int) -> Floats:
        # A copy, since some estimators refuse read-only targets.
        return as_vector(_as_target_column(y), "y", length=n_rows).copy()

    def with_loss(self, loss: Any) -> "Regression":
        return Regression(loss)

    def known_from(self, model: Any, y: Floats) -> tuple["Regression", None]:
        return self, None

    def encode(self, y: Floats) -> Floats:
        return y

    def refuse_misread_labels(self, model: Any, rows: Rows) -> None:
        """Real numbers have no coding."""

    def read(self, model: Any, X: Any) -> Outputs:
        return Outputs.concatenate(map_blocks(lambda block, _: read_regressor(model, block), X))

    def losses(self, y: Floats, outputs: Outputs) -> Floats:
        """Return each row's loss. A row without a prediction gets the largest of the others."""
        losses, undecided = _call_loss(self._function, y, outputs.predictions), outputs.is_undecided
        if undecided.any() and not undecided.all():
            return np.where(undecided, losses[~undecided].max(), losses)
        return losses

    def possible_losses(self, y: NDArray[Any]) -> Floats | None:
        return _values_if_boolean(self._function, y)

    def expected_loss(self, draws: Floats, predictions: Floats) -> Floats:
        """Return how risky each prediction is if `draws` (NaN for none) sample its true value.

        The columns are the expected loss and the loss at the expected value. Square roots keep
        a few large ones from steering a linear score.
        """
        rows, trees = np.nonzero(~np.isnan(draws))
        losses = _call_loss(self._function, draws[rows, trees], predictions[rows])
        expected = np.bincount(rows, losses) / np.bincount(rows)
        at_mean = _call_loss(self._function, np.nanmean(draws, axis=1), predictions)
        return np.sqrt(np.column_stack([expected, at_mean]))


Task = Classification | Regression


def _as_target_column(y: Any) -> Any:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if isinstance(y, list | tuple) and not any(isinstance(row, list | tuple) for row in y):
        # As an array, [1, "a"] would pass for text.
        return without_tensors(y, "y")
    column = as_array(y, "y")
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported in y")
    return column_or_1d(column, warn=True) if column.size else column


def _as_label_array(labels: list[Any], dtype: Any) -> NDArray[Any]:
    """Keep the user's type, except that scikit-learn takes objects only if they are strings."""
    if isinstance(labels[0], str):
        is_long = max(map(len, labels)) > _LONGEST_PADDED_LABEL
        return np.array(labels, dtype=object if is_long or dtype == np.dtype(object) else str)
    return np.array(labels, dtype=None if dtype == np.dtype(object) else dtype)


def _values_if_boolean(function: Any, y: NDArray[Any]) -> Floats | None:
    is_boolean = np.asarray(without_tensors(function(y, y), "loss")).dtype.kind == "b"
    return np.array([0.0, 1.0]) if is_boolean else None


def _are_probabilities(answers: Any) -> bool:
    """Whether a classifier's `predict` gave real numbers that are no labels."""
    if not isinstance(answers, np.ndarray) or answers.dtype.kind != "f":
        return False
    return answers.size > len(answers) or bool((answers[np.isfinite(answers)] % 1).any())


def _table(function: Any, truth: NDArray[Any], predicted: NDArray[Any]) -> Floats:
    """Return the loss of each true label, in rows, against each predicted one, in columns."""
    pairs = np.repeat(truth, len(predicted)), np.tile(predicted, len(truth))
    return _call_loss(function, *pairs).reshape(len(truth), len(predicted))


def _call_loss(function: Any, truth: Any, predictions: Any) -> Floats:
    values = without_tensors(function(truth, predictions), "the result of loss(y_true, y_pred)")
    if np.ndim(values) == 0:
        raise ValueError("loss(y_true, y_pred) must return one loss per row, not a single number")
    return as_losses(values, "the result of loss(y_true, y_pred)", length=len(truth))


def _absolute_error(truth: Floats, predictions: Floats) -> Floats:
    return np.abs(truth - predictions)


def _squared_error(truth: Floats, predictions: Floats) -> Floats:
    return np.square(truth - predictions)


_NAMED_LOSSES = {"absolute_error": _absolute_error, "squared_error": _squared_error}
