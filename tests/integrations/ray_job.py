"""Scores rows on a local Ray with two actors, and kills one midway. It runs in a network of its own."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil
import ray

import corten.ray
import models

ROWS = 4000


class Mortal(corten.ray.Predictor):
    def __call__(self, batch):
        marker = Path(os.environ["MARKER"])
        if ROWS // 2 in batch["id"] and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        about = {"pid": os.getpid(), "threads": self.session.config["intra_threads"]}
        return super().__call__(batch) | {k: np.full(len(batch["id"]), v) for k, v in about.items()}


def main():
    assert set(psutil.net_if_addrs()) == {"lo"}
    ray.init(
        num_cpus=3, include_dashboard=False, object_store_memory=200_000_000, log_to_driver=False
    )
    model, x = models.small_mlp(), models.rows(ROWS, 32)
    rows = ray.data.from_items(
        [{"id": at, "features": row} for at, row in enumerate(x)], override_num_blocks=20
    )
    options = {"model": model, "inputs": {"x": "features"}, "outputs": {"y": "score"}}
    scored = rows.map_batches(
        Mortal,
        fn_constructor_kwargs=options,
        compute=ray.data.ActorPoolStrategy(size=2),
        batch_size=200,
        num_cpus=1,
    ).take_all()
    scored.sort(key=lambda row: row["id"])
    assert [row["id"] for row in scored] == list(range(ROWS))
    np.testing.assert_allclose(
        [row["score"] for row in scored], corten.Session(model).run(x)["y"], atol=1e-5
    )
    assert Path(os.environ["MARKER"]).exists()
    assert len({row["pid"] for row in scored}) >= 2
    assert {row["threads"] for row in scored} == {1}


if __name__ == "__main__":
    main()
