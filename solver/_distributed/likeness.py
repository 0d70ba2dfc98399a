"""The warning for chunks that are plainly not alike, when each is a part."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, caller_level
from solver._distributed.parts import Profile

_MOST_UNEVEN = 10
# Chunks' means differ plainly if they hold this share of the variance, or, which finds rare
# errors and labels, if their standard deviation is this share of the overall mean.
_SHARE_OF_VARIANCE, _SHARE_OF_MEAN = 0.1, 0.5


def warn_if_unlike(profiles: list[Profile]) -> None:
    if faults := list(_differences(profiles)):
        warnings.warn(
            f"With parts='chunks', chunks count equally and pairs never cross them, but "
            f"{', and '.join(faults)}. Shuffle the rows into even chunks, or leave parts at 1.",
            UserWarning,
            stacklevel=caller_level(),
        )


def _differences(profiles: list[Profile]) -> Iterator[str]:
    sizes = np.array([profile.n_rows for profile in profiles])
    weights = [profile.weight for profile in profiles]
    if sizes.max() > _MOST_UNEVEN * sizes.min():
        yield f"they are very uneven ({sizes.min():,} to {sizes.max():,} rows)"
    elif max(weights) > _MOST_UNEVEN * min(weights):
        yield f"they are very uneven (sample_weight sums to {min(weights):g} to {max(weights):g})"

    means = np.array([[profile.loss_mean] for profile in profiles])
    deviations = np.array([[profile.loss_deviation] for profile in profiles])
    unit = means.max() or 1.0
    if _means_differ(sizes, means / unit, (deviations / unit) ** 2):
        yield f"rows look sorted by loss (chunk means from {means.min():.3g} to {means.max():.3g})"

    shares = np.array([profile.label_counts for profile in profiles]) / sizes[:, None]
    if _means_differ(sizes, shares, shares * (1 - shares)):
        yield "rows look sorted by prediction"


def _means_differ(sizes: NDArray[np.intp], means: Floats, variances: Floats) -> bool:
    """Whether in any column the chunks' means differ both by much and by more than chance."""
    shares = sizes / sizes.sum()
    mean = shares @ means
    between = shares @ (means - mean) ** 2
    total = between + shares @ variances + (1e-9 * mean) ** 2  # Equal values differ by rounding.
    # For shuffled rows, n between / total is about chi-squared, with a mean of chunks - 1.
    is_no_chance = sizes.sum() * between > (2 * len(sizes) + 30) * total
    is_large = (between > _SHARE_OF_VARIANCE * total) | (between > (_SHARE_OF_MEAN * mean) ** 2)
    return bool((is_no_chance & is_large).any())
