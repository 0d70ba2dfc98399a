"""The old names of the private classes in `solver.selective`."""

MOVED: dict[str, object] = {
    "solver.selective._audit_report.Course": "solver.selective._audit:Course",
}
