"""Run studies, print their tables, and save each as STUDY-TABLE.csv as soon as it ends."""

import argparse
import importlib
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import pandas as pd
from tabulate import tabulate
from tqdm import tqdm

import solver
from benchmarks import Row, Run

STUDIES = [
    *("speed", "paper", "offset", "sele_or_logistic", "guard", "guarantee", "traffic"),
    *("auto_score", "few_labels", "estimator_guarantee"),
    *("dask_scaling", "boosting", "torch_loss"),
    *("constraints", "opponents"),
]


def main(arguments: Sequence[str] | None = None) -> None:
    """A table that fails keeps its old file, and does not stop the others."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("studies", nargs="+", metavar="STUDY[.TABLE]", help=", ".join(STUDIES))
    add("--data", type=Path, metavar="DIR", help="NAME.npz files and logs/ (default: download)")
    add("--quick", action="store_true", help="a smoke test, whose figures mean nothing")
    add("--output", type=Path, metavar="DIR", help="default: docs/results, or results if quick")
    options = parser.parse_args(arguments)
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder")
    chosen: dict[str, list[str]] = {}
    for study, _, table in (name.partition(".") for name in options.studies):
        if study not in STUDIES:
            parser.error(f"{study!r} is not one of {', '.join(STUDIES)}")
        tables = importlib.import_module(f"benchmarks.{study}").TABLES
        if table not in ("", "summary", *tables):
            parser.error(f"{study} has the tables {', '.join(tables)}, but not {table!r}")
        chosen.setdefault(study, []).extend(name for name in tables if table in ("", name))
    folder = options.output or Path(__file__).parents[1] / (
        "results" if options.quick else "docs/results"
    )
    folder.mkdir(parents=True, exist_ok=True)
    print(_machine())
    run = Run(options.data, options.quick)
    failed = [name for each in chosen.items() for name in _run_study(*each, run, folder)]
    if failed:
        sys.exit(f"Failed, and not saved: {', '.join(failed)}")


def _run_study(name: str, tables: list[str], run: Run, folder: Path) -> list[str]:
    """Return the tables that failed."""
    study, failed = importlib.import_module(f"benchmarks.{name}"), []
    paths = {table: folder / f"{name}-{table}.csv" for table in study.TABLES}
    for table in tables:
        rows, started = [], time.perf_counter()
        try:
            rows.extend(tqdm(study.TABLES[table](run), f"{name}.{table}", unit="row", disable=None))
            pd.DataFrame(rows).to_csv(paths[table], index=False, float_format="%.6g")
        except Exception:
            traceback.print_exc()
            failed.append(f"{name}.{table}")
        finally:
            _show(f"{name}.{table}, in {time.perf_counter() - started:.0f} s", rows)
    if hasattr(study, "summary"):
        saved = {table: pd.read_csv(path) for table, path in paths.items() if path.exists()}
        _show(f"{name}.summary, of the tables in {folder}", study.summary(saved))
    return failed


def _show(title: str, rows: Iterable[Row]) -> None:
    print(f"\n## {title}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.4g')}", flush=True)


def _machine() -> str:
    versions = [f"{name} {metadata.version(name)}" for name in ("numpy", "scipy", "numba", "cvxpy")]
    limits = [f"{name}={value}" for name, value in os.environ.items() if "_NUM_THREADS" in name]
    system = [f"{platform.system()} {platform.machine()}", f"{os.cpu_count()} cores"]
    ours = [f"Python {platform.python_version()}", f"sele-solver {solver.__version__}"]
    return ", ".join([time.strftime("%Y-%m-%d"), *system, *ours, *versions, *limits])


if __name__ == "__main__":
    main()
