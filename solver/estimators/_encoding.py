"""The score's own numeric view of X. The user's model always gets X itself.

The score reads only the columns that the model reads, since any other may hold the label. Its
encoding is separate from the user's pipeline, whose steps have seen the labels of their rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from solver._base.arrays import Floats
from solver._base.errors import describe_column, warn
from solver._base.labels import Codes
from solver._base.tables import Column, frame_names
from solver._learning.table import Encoding, Scaling, one_hot
from solver.estimators._outputs import last_step, pipeline_steps
from solver.estimators._rows import as_table, chunks, count_rows, is_ragged, take_rows, width
from solver.estimators._tasks import Task

# Sparse input up to this width costs little as a dense matrix, and can then be centred.
_NARROW = 64
# More categories or words cost time in every tree. More flags than the last are kept sparse.
_MAX_CATEGORIES, _MAX_WORDS, _MAX_DENSE_FLAGS = 32, 2000, 256
# Wider rows are mostly embeddings or pixels.
_WIDEST_TABLE = 100
# Products of two such numbers still fit float32.
_LARGEST = 1e6
# The rows in which a column is changed, to see whether the model reads it. Most show it at once.
_TRIAL_ROWS = (4, 128)
# An estimator of these libraries reads every column that reaches it.
_LIBRARIES = ("sklearn", "lightgbm", "xgboost")


@dataclass(frozen=True)
class TableEncoder:
    """Turns some columns of an array, a table or a list into finite, scaled numbers."""

    is_one_column: bool
    n_columns: int
    #: The positions of the columns that are read. The other fields count among these.
    columns: list[int]
    encoding: Encoding
    scaling: Scaling
    #: The numbers that get a flag for being missing.
    flagged: NDArray[np.bool_]
    #: TF-IDF, for each column of free text.
    texts: dict[int, Callable[[list[str]], Any]]

    @classmethod
    def learn(cls, X: Any, chosen: Codes | None) -> "TableEncoder":
        whole = as_table(X, is_one_column := is_ragged(X))
        columns = list(range(len(whole.columns))) if chosen is None else chosen.tolist()
        table = replace(whole.pick(columns), names=None)
        found = Encoding.learn(table, most_categories=_MAX_CATEGORIES)
        categories, texts = list(found.categories), {}
        for place, column in enumerate(table.columns):
            if categories[place] is not None and (words := _learn_words(column)):
                categories[place], texts[place] = None, words
        kinds = zip(columns, found.widths, found.categories, strict=True)
        if left_out := [
            describe_column(j, whole.names) for j, w, c in kinds if not w and c is None
        ]:
            warn(
                f"The uncertainty score leaves out {', '.join(left_out)} of X. It reads numbers, "
                "dates, times, strings, categories and equally long lists of numbers. Convert "
                "other columns to those, if they say where the model errs."
            )
        encoding = replace(found, categories=tuple(categories))
        scaling = Scaling.learn(encoding.read(table)[0])
        # A missing list needs one flag, not one for each of its entries.
        is_first = np.isin(np.arange(sum(found.widths)), np.cumsum([0, *found.widths]))
        flagged = scaling.has_gaps & is_first
        return cls(is_one_column, len(whole.columns), columns, encoding, scaling, flagged, texts)

    def __call__(self, X: Any) -> Any:
        """Return a dense array, or a CSR matrix if there are many categories or any text."""
        if not self.columns:
            return np.empty((count_rows(X), 0))
        table = as_table(X, self.is_one_column).select(None, self.n_columns).pick(self.columns)
        numbers, codes = self.encoding.read(table)
        scores, missing = self.scaling(numbers)
        blocks = [np.clip(scores, -_LARGEST, _LARGEST, out=scores), missing[:, self.flagged]]
        n_flags = sum(len(each or ()) for each in self.encoding.categories)
        remaining = iter(codes.T)
        for place, categories in enumerate(self.encoding.categories):
            if place in self.texts:
                blocks.append(self.texts[place](table.columns[place].texts()))
            elif categories is not None and n_flags > _MAX_DENSE_FLAGS:
                blocks.append(one_hot(next(remaining)[:, None], [len(categories)]))
            elif categories is not None:
                blocks.append(np.equal.outer(next(remaining), np.arange(len(categories))))
        return side_by_side(blocks)


@dataclass(frozen=True)
class SparseEncoder:
    """Scales the columns of a wide sparse matrix that are in use, and keeps them sparse."""

    columns: Codes
    factors: Floats

    @classmethod
    def learn(cls, X: Any, chosen: Codes | None) -> "SparseEncoder":
        """A column of one entry teaches nothing, and a rounded scale is no row's own value."""
        matrix = _finite_csr(X)
        columns = np.flatnonzero(matrix.getnnz(axis=0) > 1)
        columns = columns if chosen is None else np.intersect1d(columns, chosen)
        largest = abs(matrix).max(axis=0).toarray()[0, columns]
        return cls(columns, 2.0 ** -np.ceil(np.log2(np.maximum(largest, 1e-300))))

    def __call__(self, X: Any) -> Any:
        matrix = _finite_csr(X)[:, self.columns]
        data = np.clip(matrix.data * self.factors[matrix.indices], -_LARGEST, _LARGEST)
        # Rebuilding picks 32-bit indices where they fit, the only ones that trees accept.
        return sparse.csr_matrix((data, matrix.indices, matrix.indptr), shape=matrix.shape)


Encoder = TableEncoder | SparseEncoder


def learn_encoder(X: Any, columns: Codes | None = None) -> Encoder:
    """Return the encoder of these columns of X, or of all."""
    is_wide = sparse.issparse(X) and X.shape[1] > _NARROW
    return SparseEncoder.learn(X, columns) if is_wide else TableEncoder.learn(X, columns)


def side_by_side(blocks: list[Any]) -> Any:
    """Join blocks of columns. The result is sparse if any block is."""
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")
    return np.hstack(blocks)


def as_dense(features: Any) -> Any:
    return features.toarray() if sparse.issparse(features) else features


def fullest_columns(features: Any, count: int) -> Codes:
    """Return the columns of a sparse matrix that have the most entries, in their order."""
    return np.sort(np.argsort(-features.getnnz(axis=0), kind="stable")[:count])


def _learn_words(column: Column) -> Callable[[list[str]], Any] | None:
    """Return TF-IDF if the column holds many texts of several words."""
    distinct = set(texts := column.texts())
    several_words = sum(len(text.split()) > 1 for text in distinct)
    if len(distinct) <= _MAX_CATEGORIES or 2 * several_words < len(distinct):
        return None
    # A word of a single row teaches nothing, and may be somebody's name.
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", max_features=_MAX_WORDS, min_df=2)
    try:
        return words.fit(texts).transform  # type: ignore[no-any-return]
    except ValueError:  # No word recurs.
        return None


def _finite_csr(X: Any) -> Any:
    matrix = sparse.csr_matrix(X, dtype=np.float64, copy=True)
    np.nan_to_num(matrix.data, copy=False, posinf=0.0, neginf=0.0)
    return matrix


# The columns that the model reads.


def checked_extra_columns(choice: Any, X: Any) -> Codes | None:
    """Return the positions that `extra_columns` names, or None for all."""
    if isinstance(choice, str) and choice == "all":
        return None
    if isinstance(choice, str) or not (choice is None or np.iterable(choice)):
        raise TypeError(f"extra_columns must be 'all' or a list of columns, got {choice!r}")
    n_columns, positions = _count_columns(X), []
    names = list(frame_names(X, "X") or ())
    for column in () if choice is None else choice:
        is_position = isinstance(column, int | np.integer) and not isinstance(column, bool)
        if column not in names and not (is_position and -n_columns <= column < n_columns):
            raise ValueError(f"extra_columns has {column!r}, which is no column of X")
        positions.append(names.index(column) if column in names else column % n_columns)
    return np.array(positions, dtype=np.intp)


def columns_for_score(model: Any, task: Task, X: Any, extra: Codes | None) -> Codes | None:
    """Return the columns that the model reads and the `extra` ones, or None for all.

    A column is read if changing it changes what a library's estimator is given, or else what the
    model answers. That holds however a pipeline, a wrapper or a function picks its columns.
    """
    *transformers, last = pipeline_steps(model)
    reads_all = is_from_library(last)
    if extra is None or (reads_all and not transformers) or _count_columns(X) == 1:
        return None

    def response(rows: Any) -> Any:
        if not reads_all:
            return np.column_stack(list(vars(task.read(model, rows)).values()))
        given = last_step(model, rows)[1]
        return given.tocsr() if sparse.issparse(given) else as_table(given).columns

    source: Any = X.tocsc() if sparse.issparse(X) else as_table(X).columns
    in_use = np.diff(source.indptr) if sparse.issparse(X) else np.ones(len(source))
    unread = np.setdiff1d(np.flatnonzero(in_use), extra)
    for n_rows in _TRIAL_ROWS:
        if len(unread):
            blocks = chunks(len(unread), n_rows * width(X))
            found = [_are_read(response, X, source, unread[block], n_rows) for block in blocks]
            unread = unread[~np.concatenate(found)]
    return np.setdiff1d(np.flatnonzero(in_use), unread)


def is_narrow_table(X: Any) -> bool:
    return 1 < _count_columns(X) <= _WIDEST_TABLE and width(X) <= _WIDEST_TABLE


def _count_columns(X: Any) -> int:
    """Images and lists of tokens count as one column, since no model drops a part of them."""
    if isinstance(X, list | tuple):
        is_flat = not is_ragged(X) and np.ndim(X[0][0]) == 0
        return len(X[0]) if is_flat else 1
    return int(X.shape[1]) if len(getattr(X, "shape", ())) == 2 else 1


def is_from_library(model: Any) -> bool:
    """Whether a library made the model, and it holds no other that might pick its own columns."""
    if type(model).__module__.split(".")[0] not in _LIBRARIES or not hasattr(model, "get_params"):
        return False
    held = [each for each in model.get_params().values() if hasattr(each, "predict")]
    return not hasattr(model, "steps") and all(map(is_from_library, held))


def _are_read(
    response: Callable[[Any], Any], X: Any, source: Any, columns: Codes, n_rows: int
) -> NDArray[np.bool_]:
    """Change each column in `n_rows` rows of its own, and see whether the response follows."""
    rows, donors = np.hstack([_unlike_pairs(source, column, n_rows) for column in columns])
    places = np.repeat(columns, n_rows)
    original, changed = _with_cells(X, rows, rows, places), _with_cells(X, rows, donors, places)
    if hasattr(X, "iloc") and not _answers(response, original):  # Rows recur in the index now.
        original, changed = original.reset_index(drop=True), changed.reset_index(drop=True)
    first, again = response(original), response(original)
    try:
        other = response(changed)
    except Exception:  # A model that refuses the change has read it.
        if len(columns) == 1:
            return np.array([True])
        halves = np.array_split(columns, 2)
        return np.concatenate([_are_read(response, X, source, half, n_rows) for half in halves])
    # What the model draws at random shows nothing.
    follows = _differs(first, other)[:, np.flatnonzero(_differs(first, again).sum(axis=0) == 0)]
    return np.asarray(np.asarray(follows.sum(axis=1)).reshape(len(columns), n_rows).any(axis=1))


def _answers(response: Callable[[Any], Any], X: Any) -> bool:
    try:
        response(X)
    except Exception:
        return False
    return True


def _unlike_pairs(source: Any, column: int, n_rows: int) -> Codes:
    """Return rows from all over the column's range, and for each a row from its other end."""
    if sparse.issparse(source):
        entries = source.indices[source.indptr[column] : source.indptr[column + 1]]
        return np.array([np.resize(entries, n_rows), np.full(n_rows, -1)])
    order = np.argsort(source[column].distinct()[1], kind="stable")
    ranks = np.linspace(0, len(order) - 1, n_rows).astype(np.intp)
    return np.array([order[ranks], np.where(2 * ranks < len(order), order[-1], order[0])])


def _with_cells(X: Any, rows: Codes, donors: Codes, places: Codes) -> Any:
    """Return these rows, each with one cell from its donor. A sparse donor of -1 gives a zero."""
    taken, each = take_rows(X, rows), np.arange(len(rows))
    if sparse.issparse(X):
        owners = np.repeat(each, np.diff(taken.indptr))
        taken.data[(taken.indices == places[owners]) & (donors[owners] < 0)] = 0
    elif isinstance(X, list | tuple):
        taken = [row.clone() if hasattr(row, "clone") else _editable(row) for row in taken]
        for row, donor, place in zip(taken, donors, places, strict=True):
            row[place] = X[donor][place]
    elif frame_names(X) is None:
        taken = taken if hasattr(taken, "clone") else np.array(taken)
        taken[each, places] = take_rows(X, donors)[each, places]
    else:
        for place in np.unique(places).tolist():
            sources = np.where(places == place, donors, rows)
            if hasattr(X, "iloc"):
                taken.isetitem(place, X.iloc[:, place].array.take(sources))
            elif hasattr(X, "set_column"):
                taken = taken.set_column(place, X.field(place), X.column(place).take(sources))
            else:
                taken = taken.with_columns(X[:, place].gather(sources))
    return taken


def _editable(row: Any) -> Any:
    return row.copy() if isinstance(row, np.ndarray) else list(row)


def _differs(first: Any, second: Any) -> Any:
    """Compare two matrices or lists of columns, cell by cell. Missing cells are equal."""
    if sparse.issparse(first):
        return _finite_csr(first) != _finite_csr(second)
    if isinstance(first, list):
        return np.column_stack(
            [_differs(*map(_comparable, c)) for c in zip(first, second, strict=True)]
        )
    return (first != second) & ((first == first) | (second == second))


def _comparable(column: Column) -> NDArray[Any]:
    return column.numbers() if column.codes is None else np.array(column.texts(), dtype=object)
