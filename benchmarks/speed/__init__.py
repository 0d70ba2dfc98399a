"""How fast `solve` is: beside other solvers, beside its releases, and with each option."""

from collections.abc import Iterator

import pandas as pd
from scipy.stats import gmean

from benchmarks import Row
from benchmarks.speed import tables, versions

TABLES = {
    table.__name__: table
    for table in (
        *(tables.dlib, tables.lbfgsb, tables.methods, versions.releases, versions.startup),
        *(tables.options, tables.path, tables.dual, tables.standardize, tables.resume),
        *(tables.refit, tables.scaling, tables.textbook),
    )
}
# The measure, its table, the columns whose values it pools, and a query for the rows. In the
# measure, {column} makes one line for each value of that column.
_SUMMARY = [
    ("speed-up over dlib, {shape} problems", "dlib", "speed_up", ""),
    ("speed-up over L-BFGS-B", "lbfgsb", "speed_up", ""),
    ("speed-up over textbook BMRM", "textbook", "speed_up", ""),
    ("seconds, {problem}", "scaling", "seconds", ""),
    ("passes of `X @ w`, {problem}", "scaling", "passes", ""),
    ("`auto` over the faster method", "methods", "auto_over_faster", ""),
    (
        "offset, penalty or shared weights over plain",
        "options",
        "offset penalty shared_weights",
        "",
    ),
    ("l1 or bounds over plain", "options", "signs box weak_l1 strong_l1", ""),
    ("a path over its slowest solve", "path", "ratio", ""),
    ("`dual=True`, time", "dual", "time", ""),
    ("`dual=True`, memory", "dual", "memory", ""),
    ("`standardize=True`, time", "standardize", "time", ""),
    ("`standardize=True`, memory", "standardize", "memory", ""),
    ("steps from a converged solution", "resume", "from_converged", ""),
    ("a refit over a cold solve, steps", "refit", "steps", ""),
    ("a refit over a cold solve, time", "refit", "time", ""),
    ("bytes a row", "releases", "bytes_a_row_today", ""),
    ("seconds: {step}", "startup", "today", "step.str.contains('wide|Guard')"),
    ("time over 0.1.0's, {kind}", "releases", "over_0.1.0", "kind in ['small', 'tall']"),
    ("time over 0.2.0's, {kind}", "releases", "over_0.2.0", ""),
    ("bytes a row of 0.2.0", "releases", "bytes_a_row_0.2.0", ""),
    ("time over 0.2.0's: {step}", "startup", "over_0.2.0", "step != 'import numpy'"),
]


def summary(saved: dict[str, pd.DataFrame]) -> Iterator[Row]:
    for measure, name, columns, query in _SUMMARY:
        if name not in saved:
            continue
        table = saved[name].query(query) if query else saved[name]
        titles = [measure.format_map(row) for row in table.to_dict("records")]
        for title, rows in table.groupby(pd.Series(titles, table.index), sort=False):
            values = rows.filter(columns.split()).stack().dropna()
            worst = values.idxmin() if columns == "speed_up" else values.idxmax()
            bounds = rows.get("is_bound", pd.Series(False, rows.index))
            row = {"measure": title, "cases": len(values)}
            row["geometric mean"] = _figure(gmean(values), bounds.any())
            if len(values) > 1:
                row["worst"] = _figure(values[worst], bounds[worst[0]])
                row["where"] = "{problem}, C = {C:g}".format_map(rows.loc[worst[0]])
            yield row


def _figure(value: float, is_bound: bool) -> str:
    return f"{'≥ ' * bool(is_bound)}{float(f'{value:.3g}'):,g}"
