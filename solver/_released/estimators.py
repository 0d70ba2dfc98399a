"""The private classes inside estimators of 0.1.0 and 0.2.0, and what they are today."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from solver._base.copies import SeenRows
from solver._learning.table import Encoding, Scaling
from solver._released import Retired, State
from solver.estimators._choosing import LearnedScore
from solver.estimators._encoding import SparseEncoder, TableEncoder
from solver.estimators._forest import LossEstimates
from solver.estimators._seen import ModelWatch, Seen


def upgrade(state: State) -> State:
    """Return the attributes of a selective classifier or regressor."""
    state = state | {"extra_columns": None}
    if "_target" not in state:
        return state
    target, probe, seen = vars(state.pop("_target")), state.pop("_probe", None), state.get("_seen")
    asked = {name: target[name] for name in ("risk", "coverage", "cost", "confidence", "max_loss")}
    uses_loss = (asked["risk"], asked["cost"]) != (None, None)
    asked["loss"] = target.get("loss", state["loss"]) if uses_loss else None
    if asked["risk"] is None:
        asked["max_loss"] = None
    watch = None
    if probe is not None:
        watch = ModelWatch(state["estimator_"], state["_task"])
        watch._probe = probe.X, probe.predictions, probe.baseline
    total = state.pop("_learned_from")
    if seen is None:
        state["_has_learned"], seen = total is not None, Seen(total, None, None)
    else:  # The sketches keep neither the hashes nor the groups' mean labels.
        hashes, groups = seen.counts.hashes, seen.groups and SeenRows.of(seen.groups.hashes)
        each_row = np.repeat(hashes, seen.counts.values)
        rows = SeenRows.of(each_row >> np.uint64(12))
        seen = Seen(int(each_row.sum()), rows, groups, is_of_hashes=True)
    return state | {"_asked": asked, "_watch": watch, "_seen": seen, "_decides_as_0_2": True}


def _becoming(convert: Callable[[Any], Any]) -> type:
    """Return a class whose objects turn into what `convert` makes of their old attributes."""

    class Old:
        def __setstate__(self, state: State) -> None:
            vars(old := Retired()).update(state)
            new = convert(old)
            vars(self).update(vars(new))
            self.__class__ = type(new)

    return Old


def _encoder(old: Any) -> TableEncoder | SparseEncoder:
    if old._sparse_scaler is not None:
        scales = old._sparse_scaler.scale_
        return SparseEncoder(np.arange(len(scales)), 1 / scales)
    columns, lengths = sorted([*old._numeric, *old._strings]), getattr(old, "_lengths", {})
    widths = tuple(0 if j in old._strings else lengths.get(j, 1) for j in columns)
    readers = [old._strings.get(j) for j in columns]
    categories = tuple(
        tuple(map(_category, vars(each)["_index"])) if isinstance(each, Retired) else None
        for each in readers
    )
    texts = {place: each for place, each in enumerate(readers) if callable(each)}
    scaling = Scaling.learn(np.empty((0, 0)))
    if old._numbers is not None:
        scaler, ones = old._numbers._scaler, np.ones(sum(widths))
        limits = -np.inf * ones, np.inf * ones, -1e150 * ones, 1e150 * ones
        scaling = Scaling(*limits, scaler.mean_, scaler.scale_, old._numbers._flagged)
    encoding = Encoding(None, widths, categories)
    shape = old._is_ragged, old._n_columns, columns
    return TableEncoder(*shape, encoding, scaling, scaling.has_gaps, texts)


def _category(text: str) -> str | float | None:
    """Numbers were kept as the text of their float, and a missing value as no text."""
    with contextlib.suppress(ValueError):
        if str(float(text)) == text != "nan":
            return float(text)
    return text or None


def _estimates(old: Any) -> LossEstimates:
    state = vars(old._opinions)
    vars(estimates := LossEstimates(None)).update(_compress=state.pop("_said"), **state)
    estimates._mean, estimates._scale = old._scaler.mean_, old._scaler.scale_
    return estimates


def _learned_score(old: Any) -> LearnedScore:
    feature_map, head = None if isinstance(old.feature_map, Retired) else old.feature_map, old.head
    if isinstance(head, Retired):
        from solver.estimators._network import HiddenLayer

        feature_map, head = HiddenLayer(), old.head.last_layer
        feature_map.layers = old.head.layers
    return LearnedScore(old.encoder, feature_map, head, old.per_prediction)


_CHOOSING, _FOREST = "solver.estimators._choosing", "solver.estimators._forest"
_SUCCESSORS: dict[str, object] = {
    "_features.FeatureEncoder": _becoming(_encoder),
    "_maps.QuadraticMap": f"{_CHOOSING}:QuadraticMap",
    "_maps.StackMap": _becoming(_estimates),
    "_opinions.TailCompressor _opinions._Tamed": f"{_FOREST}:TailCompressor",
    "_scores.FallbackWarning": f"{_CHOOSING}:FallbackWarning",
    "_scores.FittedScore _scores.Score": f"{_CHOOSING}:FittedScore",
    "_scores.LearnedScore _scores._Learned": _becoming(_learned_score),
    "_single_column.SingleColumn": f"{_CHOOSING}:SingleColumn",
    "_features._Categories _features._Numbers _maps.DenseMap _maps.IdentityMap _maps.LinearMap "
    "_mlp.MlpScore _opinions.Opinions _overlap.SeenRows _overlap._Tally _probe.ModelProbe "
    "_target.Target": Retired,
}
MOVED = {
    f"solver.estimators.{path}": successor
    for paths, successor in _SUCCESSORS.items()
    for path in paths.split()
}
