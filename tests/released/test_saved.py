"""What users saved with a release opens today, and answers alike.

The release itself writes the files, in this environment, since the pickles of estimators hold
scikit-learn's objects too, and those open only in the version that wrote them.
"""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# Each release adds its commit here, and what it lets users save to objects.py.
RELEASES = {"0.1.0": "0b6a682", "0.2.0": "fbf73b5"}
# The kinds that one process writes, since they need the same libraries.
SAVED = [
    ("0.1.0", "solution result risk rule curve"),
    ("0.1.0", "estimator reference"),
    ("0.2.0", "solution result risk"),
    ("0.2.0", "rule certificate rule_set audit comparison curve"),
    ("0.2.0", "guard decision"),
    ("0.2.0", "estimator reference"),
]


def unpack(commit, folder):
    command = ["git", "-C", ROOT, "archive", "--format=zip", commit, "solver"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"needs a clone whose history has {commit}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)


def run(script, kinds, folder, **environment):
    command = [sys.executable, HERE / script, *kinds.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)


@pytest.mark.parametrize(("release", "kinds"), SAVED)
def test_saved_objects_open_and_answer_alike(release, kinds, tmp_path):
    unpack(RELEASES[release], tmp_path)
    # On so few rows, the kernels run as plain Python in less time than they take to compile.
    run("objects.py", kinds, tmp_path, PYTHONPATH=str(tmp_path), NUMBA_DISABLE_JIT="1")
    # Without bytecode on disk, each fresh process would compile the package again.
    run("opening.py", kinds, tmp_path, PYTHONPATH=str(ROOT), PYTHONDONTWRITEBYTECODE="")
