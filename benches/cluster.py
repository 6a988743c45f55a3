"""Ragged MiniLM in a Ray Data pipeline, with `Predictor` and with `onnxruntime` in the actors."""

import os
import sys
import time
from typing import Any

import numpy as np

import isolated
import peer
import real_models
from batching import run_padded, texts
from harness import heading, row, verdict

TEXTS = 4096
OUTPUT = "last_hidden_state"


def first_tokens(batch: dict[str, Any]) -> dict[str, Any]:
    """What an embedding job keeps."""
    return {"vector": np.stack([hidden[0] for hidden in batch[OUTPUT]])}


def measure() -> None:
    import ray

    from corten.ray import Predictor

    class Ours(Predictor):
        def __call__(self, batch: Any) -> dict[str, Any]:
            return {
                **first_tokens(super().__call__(batch)),
                "at": np.full(len(batch["input_ids"]), time.time()),
            }

    class Theirs:
        def __init__(self, path: str, is_sorted: bool, size: int) -> None:
            self.session, self.is_sorted, self.size = peer.session(path, threads=1), is_sorted, size

        def __call__(self, batch: Any) -> dict[str, Any]:
            count, hidden = len(batch["input_ids"]), {}
            order = sorted(
                range(count), key=lambda at: len(batch["input_ids"][at]) * self.is_sorted
            )
            for start in range(0, count, self.size):
                places = order[start : start + self.size]
                requests = [{name: batch[name][at][None] for name in batch} for at in places]
                answers = run_padded(self.session, requests)
                hidden.update((at, it[0][0]) for at, it in zip(places, answers, strict=True))
            return {
                **first_tokens({OUTPUT: [hidden[at] for at in range(count)]}),
                "at": np.full(count, time.time()),
            }

    actors, path = len(os.sched_getaffinity(0)), str(real_models.path("MiniLM"))
    ray.init(num_cpus=actors, include_dashboard=False, log_to_driver=False)
    items = [{name: array[0].tolist() for name, array in text.items()} for text in texts(TEXTS)]
    table, sums = ray.data.from_items(items, override_num_blocks=TEXTS // 256).materialize(), []

    def rate(kind: type, *arguments: Any, **keywords: Any) -> float:
        """Texts per second, from when the first batches are done."""
        scored = table.map_batches(
            kind,
            fn_constructor_args=[path, *arguments],
            fn_constructor_kwargs=keywords,
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_cpus=1,
            batch_size=256,
        ).take_batch(TEXTS)
        sums.append(scored["vector"].sum(0))
        np.testing.assert_allclose(sums[-1], sums[0], atol=0.05)
        ends = np.unique(scored["at"])[actors - 1 :]
        return 256 * (len(ends) - 1) / (ends[-1] - ends[0])

    peers = {"arrival order, 32 a batch": (False, 32, 2), "sorted, 8 a batch": (True, 8, 1)}
    ours = rate(Ours, pad=real_models.PAD)
    heading(
        f"Ray Data, {actors} actors, one pass",
        "",
        "corten, per s",
        "peer, per s",
        "which",
        "speed-up",
        "target",
    )
    for name, (is_sorted, size, target) in peers.items():
        theirs = rate(Theirs, is_sorted, size)
        row(
            "ragged MiniLM", f"{ours:,.0f}", f"{theirs:,.0f}", name, *verdict(ours / theirs, target)
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure()
    else:
        real_models.path("MiniLM")
        paths = os.pathsep.join(
            os.path.dirname(os.path.abspath(it)) for it in (__file__, peer.__file__)
        )
        shown = isolated.python(__file__, "isolated", PYTHONPATH=paths)
        print(shown[shown.index("\n###") :], end="")
