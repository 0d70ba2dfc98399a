"""The old names of the private classes in `solver.selective`."""

from solver._released import State

MOVED: dict[str, object] = {
    "solver.selective._audit_report.Course": "solver.selective._audit:Course",
}


def upgrade_rule(state: State) -> State:
    """A rule was pickled as its attributes, and with its certificate only if it had one."""
    certificate = state.get("_certificate")
    return state | {"certificate": certificate and certificate.to_dict()}
