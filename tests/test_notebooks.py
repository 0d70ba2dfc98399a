import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))


def read(name):
    return nbformat.read(ROOT / "notebooks" / name, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def complaints(notebook):
    return [
        output
        for output in outputs(notebook)
        if output.output_type == "error" or output.get("name") == "stderr"
    ]


def test_the_readme_leads_to_every_notebook():
    linked = re.findall(r"\(notebooks/(.*?)\)", (ROOT / "README.md").read_text("utf-8"))
    assert sorted(set(linked)) == NOTEBOOKS


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_saved_notebook_reads_well_without_running_it(name):
    notebook = read(name)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert count_pictures(notebook) > 0
    assert not complaints(notebook)
    for output in outputs(notebook):
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(/[\w.-]+){2}|[A-Z]:\\", text), "a path of the author's machine"


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_notebook_runs_without_warnings_and_draws_its_pictures(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    # The kernel picks the backend that embeds pictures only if none is set.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    resources = {"metadata": {"path": str(tmp_path)}}
    executed = NotebookClient(read(name), startup_timeout=600, resources=resources).execute()
    assert not [output for output in complaints(executed) if "Warning" in str(output)]
    assert count_pictures(executed) == count_pictures(read(name))
