import numpy as np

from benchmarks import Run, offset


def test_an_offset_gains_where_the_embeddings_know_more_than_the_logits(tmp_path):
    rng = np.random.default_rng(0)
    logits, embeddings = rng.normal(size=(400, 2)), rng.normal(size=(400, 3))
    y = logits.argmax(axis=1) ^ (embeddings[:, 0] > 1)
    log = {"logits": logits, "embeddings": embeddings, "y": y, "trained_on": np.arange(400) < 40}
    (tmp_path / "logs").mkdir()
    np.savez(tmp_path / "logs" / "banking77.npz", **log)
    assert [row["share_no_worse"] for row in offset.areas(Run(tmp_path, quick=True))] == [1] * 4
