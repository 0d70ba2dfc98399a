"""How `calibrate` recognizes the rows and groups that taught a score, without holding them."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.copies import FALSE_HITS, SeenRows, group_hashes
from solver.guard._log import Log

# With fewer kinds of row and loss, a new log of the same size could have the same counts of each.
_LEAST_KINDS = 8
# Rows are old if a new log of their kind would hold this many unseen ones, and they hardly any.
_LEAST_UNSEEN = 30


@dataclass(frozen=True)
class FittedLog:
    """The checksum is a stored format."""

    sketch: SeenRows
    #: The sketch cannot tell rows of a few kinds apart. This knows the whole log.
    checksum: int
    groups: SeenRows | None

    @classmethod
    def of(cls, log: Log, losses: Floats, taught_groups: list[Any] | None) -> FittedLog:
        sketch = SeenRows.of(table := log.as_table())
        groups = None if taught_groups is None else SeenRows.of(group_hashes(taught_groups))
        return cls(sketch, _checksum(sketch.keys(table), losses), groups)

    def share_of(self, log: Log, losses: Floats) -> float:
        """Estimate the share of these rows that it had."""
        n_old, keys = self.sketch.n_rows, self.sketch.keys(table := log.as_table())
        if _checksum(keys[:n_old], losses[:n_old]) == self.checksum and losses.any():
            return n_old / len(log)
        # Good and Turing: rows that come once show how often traffic brings a new kind of row.
        # For a longer old log, Jensen's inequality bounds that chance from below.
        single_share = np.count_nonzero(np.unique(keys, return_counts=True)[1] == 1) / len(log)
        expected = (1 - FALSE_HITS) * len(log) * single_share ** max(1, n_old / len(log))
        n_unseen = int(np.count_nonzero(~self.sketch.contains(table)))
        if expected > max(_LEAST_UNSEEN, 4 * n_unseen):
            return float(1 - n_unseen / expected)
        return self.sketch.share_of(table)

    def returning(self, groups: list[Any]) -> NDArray[np.bool_]:
        """Mark the groups that may have taught, unless chance explains all of them."""
        if self.groups is None:
            return np.zeros(len(groups), dtype=bool)
        is_hit, by_chance = self.groups.contains(group_hashes(groups)), FALSE_HITS * len(groups)
        return np.asarray(is_hit & (is_hit.sum() > by_chance + 3 * by_chance**0.5))

    def to_dict(self) -> dict[str, Any]:
        groups = self.groups and self.groups.to_dict()
        return {"sketch": self.sketch.to_dict(), "checksum": self.checksum, "groups": groups}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> FittedLog:
        groups = saved["groups"] and SeenRows.from_dict(saved["groups"])
        return cls(SeenRows.from_dict(saved["sketch"]), saved["checksum"], groups)


def _checksum(keys: NDArray[np.uint64], losses: Floats) -> int:
    rows = (keys ^ np.ascontiguousarray(losses, np.float64).view(np.uint64)).astype("<u8")
    return zlib.crc32((np.sort(rows) if len(np.unique(rows)) >= _LEAST_KINDS else rows).tobytes())
