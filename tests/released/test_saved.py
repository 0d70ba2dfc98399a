"""What users saved with a release opens today, and answers alike.

The release itself writes the files, in this environment, since the pickles of estimators hold
scikit-learn's objects too, and those open only in the version that wrote them.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.releases import ROOT, unpack

# The kinds that one process writes, since they need the same libraries.
SAVED = [
    ("0.1.0", "solution result risk rule curve"),
    ("0.1.0", "estimator reference"),
    ("0.2.0", "solution result risk"),
    ("0.2.0", "rule certificate rule_set audit comparison curve"),
    ("0.2.0", "guard decision"),
    ("0.2.0", "estimator reference"),
]


def run(script, kinds, folder, **environment):
    command = [sys.executable, Path(__file__).with_name(script), *kinds.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)


@pytest.mark.parametrize(("release", "kinds"), SAVED)
def test_saved_objects_open_and_answer_alike(release, kinds, tmp_path):
    try:
        unpack(release, tmp_path)
    except (OSError, subprocess.CalledProcessError):
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"needs a clone whose history has release {release}")
    # On so few rows, the kernels run as plain Python in less time than they take to compile.
    run("objects.py", kinds, tmp_path, PYTHONPATH=str(tmp_path), NUMBA_DISABLE_JIT="1")
    # Without bytecode on disk, each fresh process would compile the package again.
    run("opening.py", kinds, tmp_path, PYTHONPATH=str(ROOT), PYTHONDONTWRITEBYTECODE="")
