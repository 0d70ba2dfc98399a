"""The old names and states of the private classes inside fitted estimators.

`solver.estimators` imports this last, and every pickle of an estimator imports that first.
"""

from collections.abc import Callable

from solver._released import State, keep_path, keep_state
from solver.estimators._maps import IdentityMap

# A path in the pickles of 0.1, and the class or function that it stands for today.
_MOVED: dict[str, object] = {
    "solver.estimators._maps.LinearMap": IdentityMap,
}
# A class of today, and what turns its attributes of 0.1 into today's.
_CHANGED: dict[type, Callable[[State], State]] = {}

for _path, _successor in _MOVED.items():
    keep_path(_path, _successor)
for _owner, _upgrade in _CHANGED.items():
    keep_state(_owner, _upgrade)
