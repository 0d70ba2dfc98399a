"""From a log of any model's outputs to a saved, certified decision on when to abstain.

Fitting needs only the core dependencies. Importing, loading and deciding need NumPy alone.
"""

from solver.guard._guard import Decision, Guard

__all__ = ["Decision", "Guard"]
