"""The old names and states of the private classes inside fitted estimators.

`solver.estimators` imports this last, and every pickle of an estimator imports that first.
"""

from collections.abc import Callable
from dataclasses import replace

from solver._released import State, keep_path, keep_state
from solver.estimators._choosing_score import FallbackWarning
from solver.estimators._maps import IdentityMap
from solver.estimators._opinions import TailCompressor
from solver.estimators._scores import FittedScore, LearnedScore
from solver.estimators._selective import SelectiveEstimator


def _with_loss_in_target(state: State) -> State:
    """A target now records the loss that its rule was set for."""
    if "_target" not in state or "loss" in vars(state["_target"]):
        return state
    return state | {"_target": replace(state["_target"], loss=state["loss"])}


MOVED: dict[str, object] = {}
# A path in the pickles of 0.1, and the class or function that it stands for today.
_MOVED: dict[str, object] = {
    "solver.estimators._maps.LinearMap": IdentityMap,
    "solver.estimators._opinions._Tamed": TailCompressor,
    "solver.estimators._scores.FallbackWarning": FallbackWarning,
    "solver.estimators._scores.Score": FittedScore,
    "solver.estimators._scores._Learned": LearnedScore,
}
# A class of today, and what turns its attributes of 0.1 into today's.
_CHANGED: dict[type, Callable[[State], State]] = {SelectiveEstimator: _with_loss_in_target}

for _path, _successor in _MOVED.items():
    keep_path(_path, _successor)
for _owner, _upgrade in _CHANGED.items():
    keep_state(_owner, _upgrade)
