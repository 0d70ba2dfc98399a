"""From the covariances within labels to the Hessian in theta, and its shifted inverse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from solver._base.checks import Floats
from solver._optimize.oracle import LinearMap
from solver._risk.hessian.covariance import Covariance
from solver._risk.layout import Layout


@dataclass(frozen=True, eq=False)
class SampledHessian:
    """`scale` times the covariance of the rows' gradients in theta.

    That is the covariance within each label, plus that of the labels' means. `shift` was subtracted
    from every row, and `totals` are the labels' weights, which sum to 1.
    """

    layout: Layout
    within: Covariance
    shift: Floats
    totals: Floats
    scale: float
    is_guess: bool

    @property
    def has_exact_inverse(self) -> bool:
        return not self.layout.is_shared

    @cached_property
    def diagonal(self) -> Floats:
        """A shared weight's counts its labels' means as if they were independent."""
        blocks = np.zeros(self.layout.block_shape)
        if self.layout.has_labels:
            blocks = self._mean_rows**2 * (self.totals * (1 - self.totals))[:, None]
        blocks[:, : self.layout.width] += self.within.variances()
        return self.layout.slope_from_blocks(self.scale * blocks)

    def matvec(self, vector: Floats) -> Floats:
        layout, width = self.layout, self.layout.width
        blocks = layout.total_blocks(vector)
        product = np.zeros(layout.block_shape)
        if layout.has_labels:
            levels = np.einsum("ij,ij->i", self._mean_rows, blocks)
            product = self._mean_rows * (self.totals * (levels - self.totals @ levels))[:, None]
        product[:, :width] += self.within.matvec(blocks[:, :width])
        product *= self.scale
        return layout.slope_from_blocks(product)

    def inverse(self, stiffness: Floats | float) -> LinearMap:
        layout, scale = self.layout, self.scale
        if not 0 < scale < np.inf:  # A sample with no loss, or overflow.
            return lambda vector: vector / stiffness
        shared, own = layout.split(np.broadcast_to(stiffness / scale, layout.dimension))
        try:
            solve = self.within.inverse(own[:, : layout.width])
            if layout.has_labels:
                solve = self._add_label_means(solve, own)
            if layout.is_shared:
                solve = self._add_shared_weights(solve, shared, own)
                return lambda vector: solve(vector / scale)
        except np.linalg.LinAlgError:
            return lambda vector: vector / stiffness
        return lambda vector: solve(vector.reshape(own.shape) / scale).ravel()

    @cached_property
    def _mean_rows(self) -> Floats:
        """Each label's mean row, with a 1 for the bias."""
        return np.column_stack([self.within.means + self.shift, np.ones(len(self.totals))])

    def _add_label_means(self, within: LinearMap, stiffness: Floats) -> LinearMap:
        """Add the covariance between labels, which has low rank, by Woodbury's identity."""
        width = self.layout.width

        def solve_within(blocks: Floats) -> Floats:
            out = blocks / stiffness  # A bias does not vary within its label.
            out[:, :width] = within(blocks[:, :width])
            return out

        solved = solve_within(self._mean_rows)
        gains = self.totals / (1 + self.totals * np.einsum("ij,ij->i", self._mean_rows, solved))
        shares = gains / gains.sum()

        def solve(blocks: Floats) -> Floats:
            levels = np.einsum("ij,ij->i", solved, blocks)
            out = solve_within(blocks)
            out -= solved * (gains * (levels - shares @ levels))[:, None]
            return out

        return solve

    def _add_shared_weights(self, solve_own: LinearMap, shared: Floats, own: Floats) -> LinearMap:
        """Eliminate the labels' own weights, solve for the shared ones, and substitute back."""
        layout, width = self.layout, self.layout.width
        solve_shared = self._shared_inverse(shared, own[:, :width])

        def solve(vector: Floats) -> Floats:
            head, blocks = layout.split(vector)
            alone = solve_own(blocks)
            head = solve_shared(head - (blocks - own * alone)[:, :width].sum(axis=0))
            padded = np.append(head, 0.0)
            return layout.join(head, alone - padded + solve_own(own * padded))

        return solve

    def _shared_inverse(self, shared: Floats, own: Floats) -> LinearMap:
        """An estimate of the inverse Schur complement of the shared weights.

        A label can undo a change of the shared weights with its own, so it resists like two springs
        in series: its stiffness and its covariance. Summing that over labels would cost a matrix
        product for each. One such pair stands in for them all, made of the pooled covariance and of
        the stiffness that gives the right diagonal.
        """
        variances = self.within.variances()
        in_series = (variances * (own / (own + variances))).sum(axis=0)
        slack = (variances * (variances / (own + variances))).sum(axis=0)
        stiffness = np.where(slack > 0, in_series * variances.sum(axis=0) / slack, own.sum(axis=0))
        share = stiffness / (shared + stiffness)
        pooled = self.within.pooled_inverse(shared * share)
        return lambda vector: vector / (shared + stiffness) + share * pooled(share * vector)
