"""Time `solve` against cvxpy on your own problem, and check that their answers agree.

`python -m solver.benchmark --help` does the same from the command line.
"""

from solver.benchmark._compare import compare
from solver.benchmark._comparison import Comparison

__all__ = ["Comparison", "compare"]
