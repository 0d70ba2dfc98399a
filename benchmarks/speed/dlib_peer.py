"""dlib's `svm_rank_trainer` as a solver of our objective, for 0/1 losses.

With the wrong rows as `relevant` and all rows as `nonrelevant`, dlib's risk is ours over the mean
loss m. So its objective with `c = m / C` is F / C, and its `epsilon` is an absolute gap over m.
"""

import multiprocessing
import signal
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.speed.peers import NO_LIMIT, Task
from benchmarks.speed.problems import Floats, Problem
from benchmarks.timing import measure, settle

# Below this density, dense rows would be at least 2.5 times the bytes of sparse ones.
_LEAST_DENSITY = 0.2
_PROBE_ITERATIONS = 10
_CHUNK_ENTRIES = 100_000


def dlib_ranker(task: Task) -> tuple[float, Floats | None]:
    """Only `train` is timed."""
    form, mean_loss = _faster_form(task.problem), task.problem.losses.mean()
    trainer = form.trainer(NO_LIMIT)
    trainer.c = mean_loss / task.C
    trainer.epsilon = (task.goal - task.optimum) / mean_loss
    seconds, trained = measure_in_fork(lambda: trainer.train(form.samples), task.cap)
    return seconds, trained and form.theta(trained)


def measure_in_fork(call: Callable[[], Any], cap: float) -> tuple[float, Any]:
    """dlib cannot be interrupted, so an alarm ends its process. The value is then None."""

    def call_with_alarm() -> Any:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, cap)
        value = call()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return value

    settle()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(measure(call_with_alarm)))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode != -signal.SIGALRM:
            raise RuntimeError(f"the peer died with exit code {child.exitcode}") from None
        return cap, None
    finally:
        receiver.close()
        child.kill()
        child.join()


@lru_cache(maxsize=1)
def _faster_form(problem: Problem) -> "_Form":
    design = problem.design
    form = _Form(design, problem.losses)
    if sparse.issparse(design) and design.nnz >= _LEAST_DENSITY * np.prod(design.shape):
        return min(form, _Form(design.toarray(), problem.losses), key=_Form.probe)
    return form


class _Form:
    """The rows as dlib's dense or sparse vectors."""

    def __init__(self, matrix: Any, losses: Floats) -> None:
        import dlib

        self._is_sparse, self._dimension = sparse.issparse(matrix), matrix.shape[1]
        self._trainer = dlib.svm_rank_trainer_sparse if self._is_sparse else dlib.svm_rank_trainer
        vector_type = dlib.sparse_vector if self._is_sparse else dlib.vector
        # Given a bare pair, `train` would spend time on copying it into such a list.
        self.samples = dlib.sparse_ranking_pairs() if self._is_sparse else dlib.ranking_pairs()
        self.samples.resize(1)
        relevant, nonrelevant = self.samples[0].relevant, self.samples[0].nonrelevant
        step = max(1, _CHUNK_ENTRIES * len(losses) // matrix.size)
        for start in range(0, len(losses), step):
            rows = slice(start, start + step)
            for state, loss in zip(_serialize(matrix[rows]), losses[rows], strict=True):
                vector = vector_type.__new__(vector_type)
                vector.__setstate__((state,))
                nonrelevant.append(vector)
                if loss:
                    relevant.append(vector)

    def trainer(self, max_iterations: int) -> Any:
        trainer = self._trainer()
        trainer.max_iterations = max_iterations
        return trainer

    def probe(self) -> float:
        """Return the time of a few iterations, which are the same in both representations."""
        trainer = self.trainer(_PROBE_ITERATIONS)
        trainer.c, trainer.epsilon = 1e3, 1e-12
        return measure(lambda: trainer.train(self.samples)).seconds

    def theta(self, decision_function: Any) -> Floats:
        if not self._is_sparse:
            return np.array(decision_function.weights)
        theta = np.zeros(self._dimension)
        for entry in decision_function.weights:
            theta[entry.first] = entry.second
        return theta


def _serialize(matrix: Any) -> list[bytes]:
    """Each row as dlib pickles it. Its constructors take 2 us an entry: minutes for all rows."""
    if not sparse.issparse(matrix):
        shape = _integers(-np.array([matrix.shape[1], 1]), 4).tobytes()
        return [shape + row.tobytes() for row in _floats(matrix.ravel()).reshape(len(matrix), -1)]
    matrix = matrix.sorted_indices()  # dlib takes a row's last index for its largest.
    entries = np.hstack([_integers(matrix.indices, 4), _floats(matrix.data)])
    sizes = _integers(np.diff(matrix.indptr), 4)
    rows = np.split(entries, matrix.indptr[1:-1])
    return [size.tobytes() + row.tobytes() for size, row in zip(sizes, rows, strict=True)]


def _floats(values: Floats) -> NDArray[np.uint8]:
    """An integer mantissa and an exponent of two, which is exact."""
    fractions, exponents = np.frexp(values)
    return np.hstack([_integers(fractions * 2.0**53, 8), _integers(exponents - 53, 2)])


def _integers(values: NDArray, size: int) -> NDArray[np.uint8]:
    """A byte with the size and the sign, then the magnitude with its lowest byte first."""
    encoded = np.empty(len(values), [("head", "u1"), ("magnitude", f"<u{size}")])
    encoded["head"], encoded["magnitude"] = size + 128 * (values < 0), np.abs(values)
    return encoded.view(np.uint8).reshape(-1, size + 1)
