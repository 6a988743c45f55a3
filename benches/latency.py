"""Draws `docs/latency.svg`: throughput against latency, from 1 to 256 clients."""

from pathlib import Path

import matplotlib.pyplot as plt

import corten
import serving
from batching import batching_peers, workloads

CLIENTS = (1, 4, 16, 64, 256)


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "corten", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for panel, (name, size, seconds) in zip(
        panels, [("large MLP", 64, 0.2), ("ragged MiniLM", 4, 1)], strict=True
    ):
        model, requests, options = workloads()[name]
        peers = batching_peers(model, [size])
        servers = {
            "corten.Batcher": corten.Batcher(corten.Session(model), **options).run_async,
            "onnxruntime, batched": peers[f"batched {size}"],
            "onnxruntime, a thread a core": peers["executor, 1 thread a core"],
        }
        points = [serving.measure(servers, requests, count, seconds, 2) for count in CLIENTS]
        for label in servers:
            rates, p99s = zip(
                *((it[label][0].median, it[label][1].median * 1e3) for it in points), strict=True
            )
            panel.plot(p99s, rates, "o-", label=label)
        panel.set(title=f"{name}, with 1, 4, 16, 64 and 256 clients", xscale="log", ylim=0)
        panel.set(xlabel="p99 latency, ms", ylabel="requests per second")
    panels[1].legend(loc="lower right")
    figure.savefig(
        Path(__file__).parents[1] / "docs/latency.svg", metadata={"Date": None, "Creator": None}
    )


if __name__ == "__main__":
    main()
