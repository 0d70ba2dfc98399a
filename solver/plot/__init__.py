"""Pictures of curves, rules, audits and solves (extra ``plot``).

Each function draws on `ax`, or on a new figure, and returns the Axes.
"""

from solver._base.errors import needs_extra

with needs_extra("plot", "solver.plot"):
    from solver.plot._pictures import audit, comparison, convergence, risk_coverage, segments

__all__ = ["audit", "comparison", "convergence", "risk_coverage", "segments"]
