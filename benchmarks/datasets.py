"""The public data sets, read from a folder or downloaded into the user's cache."""

import bz2
import gzip
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pooch
from numpy.typing import NDArray
from sklearn.datasets import fetch_california_housing, load_svmlight_file

PAPER_SETS = ("avila", "codrna", "covtype", "ijcnn1", "letter", "pendigits")
SHAPES = {
    "avila": (20_867, 10),
    "codrna": (331_152, 8),
    "covtype": (581_012, 54),
    "ijcnn1": (49_990, 22),
    "letter": (20_000, 16),
    "pendigits": (10_992, 16),
    "california_housing": (20_640, 8),
}
HOSTS = {
    "uci": "https://archive.ics.uci.edu/ml/machine-learning-databases/",
    "libsvm": "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/",
}
CACHE = pooch.os_cache("sele-solver")

Table = tuple[NDArray, NDArray]


@dataclass(frozen=True)
class _Original:
    """Where a set is published. UCI's files are comma-separated and LIBSVM's are svmlight."""

    host: str
    files: tuple[str, ...]
    zip_members: tuple[str, ...] = ()
    label_column: int = -1


_ORIGINALS = {
    "avila": _Original("uci", ("00459/avila.zip",), ("avila/avila-tr.txt", "avila/avila-ts.txt")),
    "codrna": _Original("libsvm", ("cod-rna", "cod-rna.t")),
    "covtype": _Original("uci", ("covtype/covtype.data.gz",)),
    "ijcnn1": _Original("libsvm", ("ijcnn1.tr.bz2", "ijcnn1.val.bz2")),
    "letter": _Original("uci", ("letter-recognition/letter-recognition.data",), label_column=0),
    "pendigits": _Original("uci", ("pendigits/pendigits.tra", "pendigits/pendigits.tes")),
}


def load(name: str, data: Path | None = None) -> Table:
    """Return X as float64, and labels 0..K-1 or the house value, in their published order.

    They come from NAME.npz in the folder `data`, or without it from the publisher.
    """
    if data is None:
        return _download(name)
    with np.load(data / f"{name}.npz") as arrays:
        X, y = arrays["X"].astype(np.float64), arrays["y"]
    return X, y.astype(np.int64) if y.dtype.kind in "iu" else y


def log_path(file: str, data: Path | None) -> Path:
    """Return where a model's logged outputs are. Nobody publishes them in this form."""
    if data is None or not (data / "logs" / file).exists():
        raise FileNotFoundError(f"this table needs logs/{file} in the folder that --data names")
    return data / "logs" / file


def _download(name: str) -> Table:
    if name == "california_housing":
        return fetch_california_housing(data_home=CACHE, return_X_y=True)
    original = _ORIGINALS[name]
    texts = [text for file in original.files for text in _fetch(original, file)]
    tables = [_parse(text, original, n_columns=SHAPES[name][1]) for text in texts]
    X, labels = (np.concatenate(pieces) for pieces in zip(*tables, strict=True))
    if X.shape != SHAPES[name]:
        raise ValueError(f"{name} in {CACHE} has shape {X.shape}, not {SHAPES[name]}")
    return X, np.unique(labels, return_inverse=True)[1]


def _fetch(original: _Original, file: str) -> list[bytes]:
    """Return the unpacked tables in one published file."""
    path = Path(pooch.retrieve(HOSTS[original.host] + file, known_hash=None, path=CACHE))
    if original.zip_members:
        with zipfile.ZipFile(path) as archive:
            return [archive.read(member) for member in original.zip_members]
    unpack = {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(path.suffix, bytes)
    return [unpack(path.read_bytes())]


def _parse(text: bytes, original: _Original, n_columns: int) -> Table:
    if original.host == "libsvm":
        X, labels = load_svmlight_file(io.BytesIO(text), n_features=n_columns, zero_based=False)
        return X.toarray(), labels
    cells = np.loadtxt(text.decode().splitlines(), dtype=bytes, delimiter=",", ndmin=2)
    X = np.delete(cells, original.label_column, axis=1).astype(np.float64)
    return X, np.strings.strip(cells[:, original.label_column])
