"""The paths that this version's pickles name are promised too, before a commit can pin them."""

import pkgutil
from pathlib import Path

from tests.released.objects import NETWORKS

PATHS = Path(__file__).with_name("pickled_paths.txt").read_text("utf-8").split()


def test_every_pickled_path_still_resolves():
    """Once a version is out, a class that leaves its path needs a line in solver/_released."""
    lost = []
    for path in PATHS:
        if not NETWORKS and (".torch." in path or "._mlp." in path):
            continue
        try:
            pkgutil.resolve_name(":".join(path.rsplit(".", 1)))
        except (ImportError, AttributeError):
            lost.append(path)
    assert lost == []
