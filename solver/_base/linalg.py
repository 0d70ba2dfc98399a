"""Products, Cholesky factors and conjugate gradients that wake no BLAS threads unless they are
large. Those threads would go on spinning against ours. Symmetric matrices are lower triangles."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.jit import kernel

LinearMap = Callable[[Floats], Floats]

# OpenBLAS wakes its threads for a longer vector or a larger matrix. A single row is a vector.
_SERIAL_LENGTH, _SERIAL_SIZE = 10_000, 200_000
# Smaller Gram matrices and factors come from our own kernel. LAPACK is as fast on one thread, but
# shares even these out among threads that wait by spinning: beside other busy processes, a factor
# of side 153 took it 14 ms and not 0.1. From this side on, its use of the cache wins.
_LARGEST_OWN = 768
# Rows are multiplied in pieces of this length, which stay in the cache.
PIECE = 256


def dot(u: Floats, v: Floats) -> float:
    return float(u.dot(v) if len(u) <= _SERIAL_LENGTH else np.einsum("i,i", u, v))


def mix(weights: Floats, rows: Floats) -> Floats:
    """A weighted sum of the first `len(weights)` rows."""
    rows = rows[: len(weights)]
    is_small = rows.shape[1] <= _SERIAL_LENGTH and rows.size <= _SERIAL_SIZE
    mixed: Floats = weights.dot(rows) if is_small else np.einsum("i,ij", weights, rows)
    return mixed


def conjugate_gradients(
    matvec: LinearMap, precondition: LinearMap, residual: Floats, reduction: float, most_steps: int
) -> Iterator[tuple[float, Floats]]:
    """Yield the length and the direction of each step, until `residual`, which is overwritten, has
    shrunk by `reduction`. The last call of `matvec` was on that direction."""
    direction = precondition(residual)
    size = first_size = dot(residual, direction)
    for _ in range(most_steps):
        if not size * reduction**2 > first_size:
            return
        image = matvec(direction)
        length = size / (dot(direction, image) or math.inf)
        yield length, direction
        residual -= length * image
        scaled = precondition(residual)
        size, before = dot(residual, scaled), size
        direction *= size / before
        direction += scaled


def add_gram(matrix: Floats, gram: Floats) -> None:
    """Add `matrix @ matrix.T` to `gram`."""
    if len(gram) <= _LARGEST_OWN:
        _add_products(np.ascontiguousarray(matrix), gram, False)
        return
    from scipy.linalg.blas import dsyrk

    dsyrk(1.0, matrix.T, 1.0, gram.T, trans=1, overwrite_c=True)


def factorize(matrix: Floats) -> None:
    """In place. If it is not positive definite, neither is some entry of the diagonal positive."""
    if len(matrix) <= _LARGEST_OWN:
        _add_products(matrix, matrix, True)
        return
    from scipy.linalg.lapack import dpotrf

    dpotrf(matrix.T, overwrite_a=True, clean=False)


@kernel(reorder_sums=True)
def _add_products(matrix: Floats, out: Floats, is_factoring: bool) -> None:
    """Add the products of pairs of rows to the lower triangle of `out`, or factor it in place.

    Cholesky's method needs the same products, of the factor's own rows as far as they are known.
    Four rows meet two at a time, since their eight sums fit the registers.
    """
    size, length = matrix.shape
    last, n_pieces = size - 1, 1 if is_factoring else max(1, length // PIECE)
    for piece in range(n_pieces):
        start, stop = length * piece // n_pieces, length * (piece + 1) // n_pieces
        for i in range(0, size, 4):
            p, q = np.uint64(i), np.uint64(min(i + 1, last))
            r, s = np.uint64(min(i + 2, last)), np.uint64(min(i + 3, last))
            for j in range(0, min(i + 4, size), 2):
                u, v = np.uint64(j), np.uint64(min(j + 1, last))
                pu = qu = ru = su = pv = qv = rv = sv = 0.0
                for k in range(np.uint64(start), np.uint64(j if is_factoring else stop)):
                    a, b, c, d = matrix[p, k], matrix[q, k], matrix[r, k], matrix[s, k]
                    x, y = matrix[u, k], matrix[v, k]
                    pu, qu, ru, su = pu + a * x, qu + b * x, ru + c * x, su + d * x
                    pv, qv, rv, sv = pv + a * y, qv + b * y, rv + c * y, sv + d * y
                sums = (pu, pv, qu, qv, ru, rv, su, sv)
                for place in range(8):
                    row, column = np.uint64(i + place // 2), np.uint64(j + place % 2)
                    if column <= row <= s:
                        entry = out[row, column] + (-sums[place] if is_factoring else sums[place])
                        if is_factoring:
                            entry -= out[row, u] * out[column, u] if column > u else 0.0
                            entry = (
                                entry / out[column, column] if row > column else math.sqrt(entry)
                            )
                        out[row, column] = entry


@kernel(reorder_sums=True)
def substitute(factors: Floats, starts: NDArray[Any], first: int, stop: int, out: Floats) -> None:
    """Solve `L L' x = out` in place, for the blocks `first:stop` of a block-diagonal factor L.

    Block b begins at `starts[0, b]` in `out`, and its square at `starts[1, b]` in `factors`.
    Rows go two at a time, which halves the waits for one another's results.
    """
    for block in range(first, stop):
        x, factor = out[starts[0, block] : starts[0, block + 1]], factors[starts[1, block] :]
        size, odd = len(x), len(x) % 2
        if odd:
            x[0] /= factor[0]
        for i in range(odd, size, 2):
            row, next_row, a, b = factor[i * size :], factor[(i + 1) * size :], x[i], x[i + 1]
            for j in range(i):
                a, b = a - row[j] * x[j], b - next_row[j] * x[j]
            x[i] = a = a * (1 / row[i])
            x[i + 1] = (b - next_row[i] * a) * (1 / next_row[i + 1])
        for i in range(size - 2, odd - 1, -2):
            row, next_row = factor[i * size :], factor[(i + 1) * size :]
            x[i + 1] = b = x[i + 1] * (1 / next_row[i + 1])
            x[i] = a = (x[i] - next_row[i] * b) * (1 / row[i])
            for j in range(i):
                x[j] -= a * row[j] + b * next_row[j]
        if odd:
            x[0] /= factor[0]
