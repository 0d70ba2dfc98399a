"""Saved files survive JSON tools, still show a changed value, and go into pipes."""

import hashlib
import json
import os
import stat
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from solver import Solution, solve
from solver._base.files import read_document, write_bytes, write_document
from solver.selective import Rule

VERSION_1 = Path(__file__).parents[1] / "data" / "solution_version_1.json"


def like_javascript(text):
    number = float(text)
    return int(Decimal(repr(number))) if number.is_integer() and abs(number) < 1e21 else number


TOOLS = {
    "whole numbers as integers": {"parse_float": like_javascript, "parse_int": like_javascript},
    "all numbers as floats": {"parse_int": float},
}


def rewrite(path, tool):
    document = json.loads(path.read_text(), **TOOLS[tool])
    path.write_text(json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False), "utf-8")


def write_with_one_checksum(path, content):
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    document = {"format": "sele-solver/kind", "version": 1, "sha256": digest, "content": content}
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    "write", [write_with_one_checksum, lambda path, c: write_document(path, "kind", 1, c)]
)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"theta": [-0.0, 0.0, 1.2345678e20, -0.0], "labels": [1, 2]},
        {"theta": [-0.0] * 30 + [1e22, 3.0], "labels": [0.5, 2.0]},
        {"theta": [0.0] * 30, "labels": None, "feature_names": ["ž"]},
        {"labels": [False, True]},
    ],
)
def test_a_rewritten_file_opens_unless_a_value_changed(tool, write, changes, tmp_path):
    path, content = tmp_path / "saved.json", json.loads(VERSION_1.read_text())["content"] | changes
    write(path, content)
    rewrite(path, tool)
    assert read_document(path, "kind", 1, dict) == content
    text = path.read_text("utf-8")
    for old, new in (('"C": 1', '"C": 2'), ("0.40625", "0.406250001"), ('256": "', '256": "0')):
        path.write_text(text.replace(old, new), "utf-8")
        with pytest.raises(ValueError, match="checksum"):
            read_document(path, "kind", 1, dict)


@pytest.mark.parametrize("tool", TOOLS)
def test_rewritten_rules_and_solutions_answer_alike(tool, tmp_path):
    path = tmp_path / "saved.json"
    Rule(2.0, 0.0).save(path)
    rewrite(path, tool)
    assert Rule.load(path) == Rule(2.0, 0.0)

    features = np.arange(4.0)[:, None]
    for labels in ([1.0, 2.0], [3, 2**62 + 1], np.array([1, 2**60 + 1], "datetime64[ns]")):
        predictions = np.tile(labels, 2)
        solution = solve(features, [0, 0, 1, 1], 1.0, predictions=predictions)
        solution.save(path)
        rewrite(path, tool)
        scores = Solution.load(path).uncertainty(features, predictions)
        assert scores.tolist() == solution.uncertainty(features, predictions).tolist()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    pipe, link = tmp_path / "pipe", tmp_path / "link"
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_bytes(pipe, b"\0one")
        write_bytes(link, b"two")
        assert reader.read() == b"\0onetwo"
    assert stat.S_ISFIFO(pipe.stat().st_mode)
