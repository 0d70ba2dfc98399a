"""Run the cells of the table, saving each one so that a stopped run resumes."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from benchmarks.datasets import load
from benchmarks.paper.classifiers import Rows
from benchmarks.paper.methods import METHODS
from benchmarks.paper.trial import Task, prepare_trial
from solver._base.files import read_document, write_document
from solver.selective import aurc, risk_at_coverage

_FORMAT_VERSION = 1


class Cell(NamedTuple):
    """One method on one split of one data set, over one classifier."""

    split: int
    name: str
    kind: str
    method: str

    def path(self, folder: Path) -> Path:
        """Return where this cell's measures are saved."""
        return folder / self.name / f"{self.kind}-{self.split}-{self.method}.json"


class Measures(NamedTuple):
    """Figures on the test rows, x 100. `floor` is the AURC of ranking by the true losses."""

    aurc: float
    risk_90: float
    risk_100: float
    floor: float


def plan(
    splits: Iterable[int], names: Iterable[str], kinds: Iterable[str], methods: Iterable[str]
) -> list[Cell]:
    """List the cells split by split, so that stopping early costs splits and not data sets."""
    return list(dict.fromkeys(Cell(*cell) for cell in product(splits, names, kinds, methods)))


def run(cells: Sequence[Cell], data_dir: Path | None, folder: Path) -> None:
    """Compute and save the cells that `folder` does not hold yet."""
    missing = [cell for cell in cells if not cell.path(folder).exists()]
    with tqdm(total=len(cells), initial=len(cells) - len(missing), unit="cell") as progress:
        for (split, name, kind), group in groupby(missing, key=lambda cell: cell[:3]):
            progress.set_description(f"split {split}, {name}, {kind}")
            X, y = load(name, data_dir)
            _require_same_data(folder / name, X, y)
            task, test = prepare_trial(name, X, y, kind, split, folder)
            for cell in group:
                progress.set_postfix_str(cell.method)
                measures = _measure(cell.method, task, test)
                write_document(cell.path(folder), "cell", _FORMAT_VERSION, measures._asdict())
                progress.update()


def read_finished(cells: Iterable[Cell], folder: Path) -> dict[Cell, Measures]:
    """Return the measures of those cells that `folder` holds."""
    return {
        cell: read_document(cell.path(folder), "cell", _FORMAT_VERSION, lambda c: Measures(**c))
        for cell in cells
        if cell.path(folder).exists()
    }


def _measure(method: str, task: Task, test: Rows) -> Measures:
    uncertainty = METHODS[method](task)(test.X)
    losses = test.losses(task.classifier)
    return Measures(
        aurc=100 * aurc(uncertainty, losses),
        risk_90=100 * risk_at_coverage(uncertainty, losses, 0.9),
        risk_100=100 * float(losses.mean()),
        floor=100 * aurc(losses, losses),
    )


def _require_same_data(folder: Path, X: NDArray, y: NDArray) -> None:
    """Refuse other rows than last time: a cached classifier could have seen their test portion."""
    digest = hashlib.sha256(np.ascontiguousarray(X))
    digest.update(np.ascontiguousarray(y))
    marker = folder / f"{digest.hexdigest()[:16]}.data"
    if any(other != marker for other in folder.glob("*.data")):
        raise ValueError(f"{folder} holds results for other data. Choose another --output folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
