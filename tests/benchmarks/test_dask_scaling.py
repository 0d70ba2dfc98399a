import pandas as pd
import pytest

from benchmarks.dask_scaling import summary


def test_the_estimate_scales_by_rows_and_by_chunks():
    measured = {"call_seconds": 0.2, "call_bytes": 20e3, "task_seconds": 1e-3}
    table = pd.DataFrame({"mode": "chunks", "workers": [1, 2], "rows": 1e6, "chunks": 4} | measured)
    seconds = [row["seconds"] for row in summary({"workers": table})]
    assert seconds == pytest.approx([2, 1, 0.004, 12.8])
