import bz2
import gzip
import shutil
import zipfile

import numpy as np
import pytest

from benchmarks import datasets

X = [[1.5, 0.0], [-2.0, 3.0], [0.0, 4.0]]
Y = [1, 0, 1]
PUBLISHED = {
    "cod-rna": b"1 1:1.5\n",
    "cod-rna.t": b"-1 1:-2 2:3\n1 2:4\n",
    "covtype/covtype.data.gz": gzip.compress(b"1.5,0,7\n-2,3,1\n0,4,7\n"),
    "ijcnn1.tr.bz2": bz2.compress(b"+1 1:1.5\n-1 1:-2 2:3\n"),
    "ijcnn1.val.bz2": bz2.compress(b"+1 2:4\n"),
    "letter-recognition/letter-recognition.data": b"T,1.5,0\nA,-2,3\nT,0,4\n",
    "pendigits/pendigits.tra": b"1.5,  0, 8\n -2,  3, 0\n",
    "pendigits/pendigits.tes": b"  0,  4,8\n",
}


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """A local folder that stands in for every host, with three rows of each set."""
    folder = tmp_path / "host"
    for file, content in PUBLISHED.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(content)
    (folder / "00459").mkdir()
    with zipfile.ZipFile(folder / "00459/avila.zip", "w") as archive:
        archive.writestr("avila/avila-tr.txt", "1.5,0,F\r\n-2,3,A\r\n")
        archive.writestr("avila/avila-ts.txt", "0,4,F\r\n")
    monkeypatch.setattr(datasets, "HOSTS", dict.fromkeys(datasets.HOSTS, "https://example.org/"))

    def copy(url, target, *_):
        shutil.copy(folder / url.removeprefix("https://example.org/"), target)

    monkeypatch.setattr("pooch.core.choose_downloader", lambda *_, **__: copy)
    monkeypatch.setattr(datasets, "SHAPES", dict.fromkeys(datasets.SHAPES, (3, 2)))
    monkeypatch.setattr(
        datasets, "fetch_california_housing", lambda **_: (np.array(X), np.array(Y))
    )
    monkeypatch.setattr(datasets, "CACHE", tmp_path / "cache")
    return folder


@pytest.mark.parametrize("name", list(datasets.SHAPES))
def test_download_reads_each_published_format(name):
    features, labels = datasets.load(name)
    assert (features.tolist(), labels.tolist()) == (X, Y)


def test_second_load_needs_no_host(host):
    datasets.load("codrna")
    (host / "cod-rna").unlink()
    assert datasets.load("codrna")[0].tolist() == X


def test_download_with_missing_rows_is_refused(host):
    (host / "cod-rna.t").write_bytes(b"-1 1:-2 2:3\n")
    with pytest.raises(ValueError, match=r"codrna in .* has shape \(2, 2\), not \(3, 2\)"):
        datasets.load("codrna")


def test_folder_is_read_with_small_integers_widened(tmp_path):
    np.savez(tmp_path / "letter.npz", X=np.full((5, 1), 200, np.uint8), y=np.zeros(5, np.uint8))
    features, labels = datasets.load("letter", tmp_path)
    assert (features * features).tolist() == [[40_000.0]] * 5
    assert labels.dtype == np.int64


def test_a_missing_log_is_named(tmp_path):
    for folder in (None, tmp_path):
        with pytest.raises(FileNotFoundError, match=r"logs/imdb\.npz in the folder that --data"):
            datasets.log_path("imdb.npz", folder)
