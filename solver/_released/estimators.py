"""The old names and states of the private classes inside fitted estimators."""

from dataclasses import replace

from solver._released import State

_HOMES = {
    "_features": "_encoding: FeatureEncoder _Categories _Numbers",
    "_maps": "_choosing: DenseMap IdentityMap QuadraticMap StackMap",
    "_mlp": "_network: MlpScore",
    "_opinions": "_forest: Opinions TailCompressor",
    "_overlap": "_seen: SeenRows _Tally",
    "_probe": "_seen: ModelProbe",
    "_scores": "_choosing: FallbackWarning FittedScore LearnedScore",
    "_single_column": "_choosing: SingleColumn",
    "_target": "_fitting: Target",
}
MOVED: dict[str, object] = {
    f"solver.estimators.{old}.{name}": f"solver.estimators.{new.split()[0]}{name}"
    for old, new in _HOMES.items()
    for name in new.split()[1:]
} | {
    "solver.estimators._maps.LinearMap": "solver.estimators._choosing:IdentityMap",
    "solver.estimators._opinions._Tamed": "solver.estimators._forest:TailCompressor",
    "solver.estimators._scores.Score": "solver.estimators._choosing:FittedScore",
    "solver.estimators._scores._Learned": "solver.estimators._choosing:LearnedScore",
}


def upgrade(state: State) -> State:
    """A target now records the loss that its rule was set for."""
    if "_target" not in state or "loss" in vars(state["_target"]):
        return state
    return state | {"_target": replace(state["_target"], loss=state["loss"])}
