"""The past states of a grouped log on which its alarms are tested.

A new row changes the weight of its group's earlier rows, and so rewrites the evidence. Testing
only states that a longer log still contains keeps an alarm valid, and keeps it fired.
"""

from typing import NamedTuple

import numpy as np

from solver._base.labels import Codes

# The part of the error level that is kept for logs in which groups come back. A larger one speeds
# up their alarms, and slows those of all other grouped logs.
_PART_FOR_RETURNS = 0.25
# Such logs are tested at these lengths, up to 2e9 rows. Closer ones would each get less level.
_CHECKPOINTS = np.ceil(50 * 1.25 ** np.arange(80)).astype(np.int64)


class Look(NamedTuple):
    """The log before the last of the rising `rows`. An alarm is dated to the next of those."""

    rows: Codes
    #: The rows that each group had by then.
    sizes: Codes
    #: Its part of the error level.
    part: float


def looks_at(groups: Codes) -> list[Look]:
    """Return the states to test, oldest first. A group is named by the index of its first row.

    Until some group comes back, each is tested as soon as the next one starts.
    """
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    returns = starts[groups[starts] != starts]
    first_return = returns[0] if len(returns) else len(groups)
    later = _CHECKPOINTS[(first_return < _CHECKPOINTS) & (len(groups) > _CHECKPOINTS)]
    states = [(starts[starts <= first_return], 1 - _PART_FOR_RETURNS)]
    states += [(np.array([end]), _PART_FOR_RETURNS / len(_CHECKPOINTS)) for end in later]
    return [Look(rows, np.bincount(groups[: rows[-1]]), part) for rows, part in states]
