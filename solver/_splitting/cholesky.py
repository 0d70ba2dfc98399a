"""Gram matrices and Cholesky factors, in the lower triangles of row-major squares.

BLAS shares even small matrices out among threads that wait by spinning. On a busy machine that
was measured to take thirty times as long, so only large matrices go to BLAS.
"""

from typing import Any

import numpy as np

from solver._base.checks import Floats
from solver._base.jit import kernel

# From about here, BLAS's use of the cache makes it several times faster than these kernels.
_LARGEST_OWN = 768
# Rows are multiplied in pieces of this length, so that all pieces stay in the cache.
PIECE = 256
# A plain 0 would compile the callee once more, for that literal.
_ZERO: Any = np.int64(0)


def add_gram(matrix: Floats, gram: Floats) -> None:
    """Add `matrix @ matrix.T` to `gram`."""
    if len(gram) <= _LARGEST_OWN:
        _add_gram(matrix, gram)
        return
    from scipy.linalg.blas import dsyrk

    dsyrk(1.0, matrix.T, beta=1.0, c=gram.T, trans=1, overwrite_c=True)


def factorize(gram: Floats, diagonal: Floats, factor: Floats) -> None:
    """Write the factor of `gram + diag(diagonal)`, or raise LinAlgError."""
    if len(gram) <= _LARGEST_OWN:
        is_definite = _factorize(gram, diagonal, factor)
    else:
        from scipy.linalg.lapack import dpotrf

        factor[:] = gram
        np.fill_diagonal(factor, gram.diagonal() + diagonal)
        is_definite = not dpotrf(factor.T, overwrite_a=True, clean=False)[1]
    if not is_definite:
        raise np.linalg.LinAlgError("a system is not positive definite in float64")


def solve(factor: Floats, columns: Floats) -> Floats:
    """Return `(factor @ factor.T)^-1 @ columns`."""
    solved = np.array(columns, np.float64, order="C")
    _substitute(factor, solved)
    return solved


@kernel(reorder_sums=True)
def _substitute(factor: Floats, columns: Floats) -> None:
    size, count = columns.shape
    for step in range(2 * size):
        is_forward = step < size
        i = step if is_forward else 2 * size - 1 - step
        row = columns[i]
        for j in range(i) if is_forward else range(i + 1, size):
            entry, known = factor[max(i, j), min(i, j)], columns[j]
            for k in range(count):
                row[k] -= entry * known[k]
        inverse = 1 / factor[i, i]
        for k in range(count):
            row[k] *= inverse


@kernel()
def _add_gram(matrix: Floats, gram: Floats) -> None:
    size, length = matrix.shape
    n_pieces = max(1, length // PIECE)
    for piece in range(n_pieces):
        start, stop = length * piece // n_pieces, length * (piece + 1) // n_pieces
        for i in range(0, size, 4):
            for j in range(0, min(i + 4, size), 2):
                _add_tile(matrix, i, j, start, stop, 1.0, gram)


@kernel()
def _factorize(gram: Floats, diagonal: Floats, factor: Floats) -> bool:
    size = len(gram)
    for i in range(0, size, 4):
        stop = min(i + 4, size)
        for row in range(i, stop):
            for column in range(np.uint64(row + 1)):
                factor[row, column] = gram[row, column]
            factor[row, row] += diagonal[row]
        for j in range(0, stop, 2):
            _add_tile(factor, i, j, _ZERO, j, -1.0, factor)
            for column in range(j, min(j + 2, stop)):
                for row in range(max(i, column), stop):
                    entry = factor[row, column]
                    if column > j:
                        entry -= factor[row, j] * factor[column, j]
                    if row > column:
                        factor[row, column] = entry / factor[column, column]
                    elif 0 < entry < np.inf:
                        factor[row, row] = np.sqrt(entry)
                    else:
                        return False
    return True


@kernel(inner=True, reorder_sums=True)
def _add_tile(
    matrix: Floats, i: int, j: int, start: int, stop: int, sign: float, out: Floats
) -> None:
    """Add the products of four rows from i with two from j, whose eight sums fit the registers."""
    last = len(matrix) - 1
    p, q = matrix[i], matrix[min(i + 1, last)]
    r, s = matrix[min(i + 2, last)], matrix[min(i + 3, last)]
    u, v = matrix[j], matrix[min(j + 1, last)]
    pu = qu = ru = su = pv = qv = rv = sv = 0.0
    for k in range(np.uint64(start), np.uint64(stop)):
        pu, qu, ru, su = pu + p[k] * u[k], qu + q[k] * u[k], ru + r[k] * u[k], su + s[k] * u[k]
        pv, qv, rv, sv = pv + p[k] * v[k], qv + q[k] * v[k], rv + r[k] * v[k], sv + s[k] * v[k]
    for place, (with_u, with_v) in enumerate(((pu, pv), (qu, qv), (ru, rv), (su, sv))):
        if j <= i + place <= last:
            out[np.uint64(i + place), np.uint64(j)] += sign * with_u
            if j < i + place:
                out[np.uint64(i + place), np.uint64(j + 1)] += sign * with_v
