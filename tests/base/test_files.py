"""Saved files survive JSON tools, show a changed value, and respect the file they replace."""

import hashlib
import io
import json
import os
import stat
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from solver import Solution, solve
from solver._base.files import read_document, write_document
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


RULE = Rule(2.0, 0.5)
posix = pytest.mark.skipif(os.name != "posix", reason="needs owners, modes and pipes")


def test_a_file_object_is_used_where_it_stands_and_stays_open(tmp_path):
    buffer = io.BytesIO()
    buffer.write(b"header")
    RULE.save(buffer)
    RULE.save(tmp_path / "rule.json")
    assert buffer.getvalue() == b"header" + (tmp_path / "rule.json").read_bytes()
    buffer.seek(6)
    assert Rule.load(buffer) == RULE
    with pytest.raises(ValueError, match="the file is damaged"):
        Rule.load(io.BytesIO(buffer.getvalue()[6:-9]))


def test_a_buffer_loads_right_after_saving():
    RULE.save(buffer := io.BytesIO())
    assert Rule.load(buffer) == Rule.load(buffer) == RULE


def test_a_raw_file_that_takes_a_few_bytes_at_a_time_gets_all():
    class Slow(io.RawIOBase):
        taken = b""

        def write(self, data):
            self.taken += data[:7]
            return len(data[:7])

    RULE.save(file := Slow())
    assert Rule.load(io.BytesIO(file.taken)) == RULE


@pytest.mark.parametrize(
    ("target", "message"), [(io.StringIO(), "binary mode"), (b"{}", "BytesIO"), (1, "got int")]
)
def test_what_is_no_binary_file_is_refused(target, message):
    for use in (RULE.save, Rule.load):
        with pytest.raises(TypeError, match=message):
            use(target)


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_the_new_file_is_never_more_open_than_the_old(mode, tmp_path, monkeypatch):
    path, seen, fsync = tmp_path / "rule.json", [], os.fsync
    path.touch()
    path.chmod(mode)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    monkeypatch.setattr(os, "fsync", lambda file: (seen.append(os.fstat(file)), fsync(file)))
    RULE.save(path)
    for status in (*seen, path.stat()):
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert len(seen) == 1
    assert Rule.load(path) == RULE


@posix
def test_a_file_that_may_not_be_replaced_stays(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path = tmp_path / "rule.json"
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*rule\.json"):
        RULE.save(path)
    if os.geteuid() == 0:
        path.chmod(0o666)
        os.chown(path, 1234, 5678)
        monkeypatch.setattr(os, "chown", refuse)
        with pytest.raises(PermissionError, match="could not keep this one's owner"):
            RULE.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@posix
@pytest.mark.parametrize("mode", ["a", "r+"])
def test_saving_to_standard_output_adds_to_the_log_behind_it(mode, tmp_path):
    log, link = tmp_path / "log", tmp_path / "link"
    log.write_text("old\n")
    link.symlink_to("/dev/stdout")
    script = f"""from solver.selective import Rule
for path in ("/dev/stdout", "/dev/fd/1", {str(link)!r}):
    print("before")
    Rule(2.0, 0.5).save(path)
print("after")"""
    with log.open(mode) as output:
        output.seek(0, os.SEEK_END)
        subprocess.run([sys.executable, "-c", script], stdout=output, check=True)
    RULE.save(saved := io.BytesIO())
    assert log.read_bytes() == b"old\n" + 3 * (b"before\n" + saved.getvalue()) + b"after\n"


@posix
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    pipe, link = tmp_path / "pipe", tmp_path / "link"
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for path in (pipe, link):
            RULE.save(path)
            assert Rule.load(reader) == RULE
    assert stat.S_ISFIFO(pipe.stat().st_mode)
