"""Tables, columns of lists and tensors give the numbers that they hold."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from solver import Solution, solve
from solver._base.arrays import as_number, as_vector
from solver._base.labels import encode_labels
from solver._base.tables import as_matrix, column_names

VALUES = np.arange(12.0).reshape(4, 3) / 4
LIST_TYPES = {
    "list": pa.list_,
    "large list": pa.large_list,
    "fixed list": lambda kind: pa.list_(kind, 3),
}
HOLDERS = {
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.combine_chunks().to_batches()[0],
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("list_type", LIST_TYPES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_column_of_lists_is_a_matrix(holder, list_type, dtype):
    kind = LIST_TYPES[list_type](pa.from_numpy_dtype(dtype))
    lists = pa.array([VALUES[0].astype(dtype), *VALUES.astype(dtype)], kind)
    column = pa.chunked_array([lists[1:3], lists[3:]])
    money = [Decimal(cents) / 100 for cents in range(4)]
    table = HOLDERS[holder](pa.table({"money": money, "e": column, "flag": [True, False] * 2}))
    assert_array_equal(as_matrix(table["e"]), VALUES)
    assert as_matrix(table["e"]).itemsize <= 4
    assert_array_equal(as_matrix(table), np.c_[np.arange(4) / 100, VALUES, [1, 0, 1, 0]])
    assert column_names(table) == ("money", "e[0]", "e[1]", "e[2]", "flag")


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ([[1.0, 2.0], [1.0]], "lists of one length, but has 2 entries at first and 1 at row 1"),
        ([[1.0, 2.0], None], "missing value at row 1"),
        ([None, [1.0, 2.0]], "missing value at row 0"),
        ([[1.0, 2.0], [1.0, None]], r"missing value at row 1, column 1 \('e\[1\]'\)"),
        ([["a"], ["b"]], "must hold real numbers"),
        ([{"a": 1}, {"a": 2}], "must hold real numbers"),
    ],
)
def test_lists_that_make_no_matrix(holder, lists, message):
    with pytest.raises((TypeError, ValueError), match=f"^features .*{message}"):
        solve(HOLDERS[holder](pa.table({"e": lists})), [0, 1], 1.0)


def test_names_may_repeat():
    frame = pd.DataFrame(VALUES, columns=["a", "a", "b"]).astype({"b": "Float32"})
    for table in (frame, pa.Table.from_arrays(list(VALUES.T), ["a", "a", "b"])):
        assert_array_equal(as_matrix(table), VALUES)
        assert column_names(table) == ("a", "a", "b")


def test_a_lazy_table_must_be_collected():
    with pytest.raises(TypeError, match=r"features is a lazy table.*collect"):
        as_matrix(pl.LazyFrame(VALUES))


def scores_by_names(fitted, given):
    solution = solve(pd.DataFrame(VALUES[:, :2], columns=fitted), [0, 0, 1, 1], 1.0)
    return [solution.uncertainty(X) for X in (pd.DataFrame(np.eye(2), columns=given), np.eye(2))]


@pytest.mark.parametrize(
    ("fitted", "given"), [((0, 1), ("a", "b")), (("a", "b"), (0, 1)), ((5, 6), ("5", "6"))]
)
def test_names_that_pass(fitted, given):
    assert_array_equal(*scores_by_names(fitted, given))


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ((0, 1), (1, 0)),
        ((0, 1), ("1", "0")),
        ((0, 1), (1, 2)),
        ((3, 7), (0, 1)),
        (("a", "b"), ("a", "c")),
        (("a", "b"), (7, 8)),
    ],
)
def test_other_names_are_never_read_by_position(fitted, given):
    with pytest.raises(ValueError, match="must have the column names seen in fitting"):
        scores_by_names(fitted, given)


MASKED = np.ma.masked_equal(VALUES, VALUES[2, 1])


@pytest.mark.parametrize(
    "rows",
    [MASKED, list(MASKED), tuple(map(list, MASKED)), [*VALUES[:2].tolist(), *MASKED[2:]]],
)
def test_a_masked_value_is_not_read(rows):
    with pytest.raises(ValueError, match="features has a masked value at row 2, column 1"):
        solve(rows, [0, 0, 1, 1], 1.0)
    with pytest.raises(ValueError, match="masked value at row 2"):
        solve(pd.Series(list(MASKED)), [0, 0, 1, 1], 1.0)


@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
@pytest.mark.parametrize("numbers", [{}, {"x": VALUES[:, 0]}])
def test_sparse_dummies_stay_sparse(dtype, numbers):
    table = pd.DataFrame({"kind": list("abca"), **numbers}, index=[7, 5, 3, 1])
    dummies = pd.get_dummies(table, sparse=True, dtype=dtype)
    assert sparse.issparse(as_matrix(dummies))
    expected = solve(pd.get_dummies(table, dtype=float), [0, 0, 1, 1], 1.0).weights()
    assert solve(dummies, [0, 0, 1, 1], 1.0).weights() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "write",
    [
        lambda row: str([row.tolist()]),
        lambda row: str(list(row)),
        lambda row: ";".join(map(str, row)),
        str,
        repr,
    ],
)
def test_vectors_that_a_file_holds_as_text(write):
    texts = [write(row) for row in VALUES]
    for features in (texts, pd.Series(texts), pl.DataFrame({"e": texts})):
        assert_array_equal(as_matrix(features), VALUES)
    with pytest.raises(ValueError, match="saved as text with most of its numbers left out"):
        solve([str(np.zeros(2000))] * 4, [0, 0, 1, 1], 1.0)


@pytest.mark.parametrize(
    ("table", "swapped"),
    [
        (pd.DataFrame(VALUES), pd.DataFrame(VALUES)[[1, 0, 2]]),
        (pa.table(list(VALUES.T), ["a", "b", "c"]), pa.table(list(VALUES.T), ["b", "a", "c"])),
    ],
)
def test_a_saved_solution_refuses_swapped_columns(table, swapped, tmp_path):
    solve(table, [0, 0, 1, 1], 1.0).save(tmp_path / "score.json")
    solution = Solution.load(tmp_path / "score.json")
    assert_array_equal(solution.uncertainty(table), solution.uncertainty(np.asfortranarray(VALUES)))
    with pytest.raises(ValueError, match="order differs"):
        solution.uncertainty(swapped)


def test_float64_is_not_copied_where_it_is_also_longdouble(monkeypatch):
    matrix = sparse.csr_array(VALUES)
    monkeypatch.setattr(np, "longdouble", np.float64)
    assert np.shares_memory(as_matrix(matrix).data, matrix.data)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_tensors_that_require_a_gradient(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VALUES, dtype=getattr(torch, dtype), requires_grad=True)
    for features in (tensor, list(tensor), [list(row) for row in tensor]):
        assert_array_equal(as_matrix(features), VALUES)
    assert_array_equal(as_vector(tensor[:, 1], "x"), VALUES[:, 1])
    assert_array_equal(as_vector([7, tensor[0, 1]], "x"), [7, 0.25])
    assert encode_labels(tensor[0], "x")[0] == [0, 0.25, 0.5]
    assert as_number(tensor[0, 1], "x") == 0.25
    assert np.shares_memory(as_matrix(tensor), as_matrix(tensor)) == (dtype != "bfloat16")


def test_tensors_without_plain_values_are_named():
    torch = pytest.importorskip("torch")
    for tensor in (torch.eye(2, device="meta"), torch.eye(2).to_sparse()):
        with pytest.raises(TypeError, match="features is a tensor that NumPy cannot hold"):
            as_matrix(tensor)
