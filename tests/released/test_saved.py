"""What users saved with a release opens today, and answers alike.

The release itself writes the files, in this environment, since the pickles of estimators hold
scikit-learn's objects too, and those open only in the version that wrote them.
"""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.released import objects

ROOT = Path(__file__).parents[2]
# Each release adds its commit here, and what it lets users save to objects.py.
RELEASES = {"0.1.0": "0b6a682"}


def unpack(commit, folder):
    command = ["git", "-C", ROOT, "archive", "--format=zip", commit, "solver"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"needs a clone whose history has {commit}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)


def saved_by(commit, kinds, folder):
    unpack(commit, folder)
    # On so few rows, the kernels run as plain Python in less time than they take to compile.
    environment = {**os.environ, "PYTHONPATH": str(folder), "NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [sys.executable, objects.__file__, *kinds], cwd=folder, env=environment, check=True
    )
    return [(kind, path) for kind in kinds for path in sorted(folder.glob(f"{kind}-*.pickle"))]


def assert_answers_alike(kind, path, opened):
    expected = pickle.loads(path.with_suffix(".answers").read_bytes())
    answers = objects.KINDS[kind][1](opened)
    assert answers.keys() == expected.keys()
    for question, answer in answers.items():
        where = f"{path.stem}: {question}"
        if np.asarray(answer).dtype.kind != "f":
            np.testing.assert_array_equal(answer, expected[question], err_msg=where)
        else:  # Sums may be taken in another order.
            np.testing.assert_allclose(answer, expected[question], 1e-11, 1e-13, err_msg=where)


# One test for each process that writes, so that parallel workers never repeat the writing.
@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
@pytest.mark.parametrize(
    "kinds",
    [("solution", "result", "rule", "curve", "risk"), ("estimator", "reference")],
    ids=["core", "estimators"],
)
def test_saved_objects_open_and_answer_alike(commit, kinds, tmp_path):
    saved = saved_by(commit, kinds, tmp_path)
    assert {kind for kind, _ in saved} == set(kinds)
    for kind, path in saved:
        opened = pickle.loads(path.read_bytes())
        saved_again = pickle.dumps(opened)
        assert b"_released" not in saved_again, f"{path.stem} still holds a retired class"
        assert_answers_alike(kind, path, opened)
        assert_answers_alike(kind, path, pickle.loads(saved_again))
        if path.with_suffix(".json").exists():
            assert_answers_alike(kind, path, type(opened).load(path.with_suffix(".json")))
