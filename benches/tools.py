"""Inspection, the command line and downloads."""

import collections
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import corten
import models
import real_models
import web
from harness import heading, race, row, timed, verdict, versus
from loading import MILLISECONDS


def count_with_onnx(path: Path) -> tuple[int, int]:
    graph = onnx.load(path).graph
    operators = collections.Counter(node.op_type for node in graph.node)
    return operators.total(), sum(math.prod(tensor.dims) for tensor in graph.initializer)


def count_with_corten(path: Path) -> tuple[int | None, int | None]:
    info = corten.inspect(path).model_info()
    return info.node_count, info.parameter_count


def command(*arguments: object) -> None:
    subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.DEVNULL)


def main(folder: Path) -> None:
    minilm, chains = real_models.path("MiniLM"), {}
    for nodes in (10_000, 100_000):
        chains[nodes] = folder / f"{nodes}.onnx"
        chains[nodes].write_bytes(models.powers(nodes))

    heading("Inspection, the command line and downloads", "", *MILLISECONDS)
    for name, path, target in [("MiniLM", minilm, 10), ("100,000 nodes", chains[100_000], 1)]:
        assert count_with_corten(path)[0] == count_with_onnx(path)[0]
        peers = {"onnx.load": timed(count_with_onnx, path)}
        versus(f"inspect, {name}", timed(count_with_corten, path), peers, target, 1e3)
    info = timed(command, Path(sys.executable).with_name("corten"), "info", minilm)
    versus(
        "corten info, MiniLM",
        info,
        {"import numpy": timed(command, sys.executable, "-c", "import numpy")},
        0.9,
        1e3,
    )

    def send(request: web.Handler) -> None:
        request.reply(Content_Length=minilm.stat().st_size)
        with minilm.open("rb") as file:
            request.connection.sendfile(file)

    def fetch(how: str) -> float:
        shutil.rmtree(folder / "downloads", ignore_errors=True)
        if how == "curl":
            return timed(
                command, "curl", "-s", "--create-dirs", "-o", folder / "downloads/m", url
            )()
        return timed(corten.download, url)()

    with web.serve() as server:
        server.routes["/m.onnx"], url = send, f"{server.url}/m.onnx"
        versus(
            "download, 90 MB on loopback",
            lambda: fetch("corten"),
            {"curl": lambda: fetch("curl")},
            0.91,
            1e3,
        )

    def everything(path: Path) -> None:
        inspection = corten.inspect(path)
        inspection.model_info(), inspection.weights(), inspection.export_dot()

    small, large = race({nodes: timed(everything, path) for nodes, path in chains.items()}).values()
    heading("Growth", "", "10,000 nodes, ms", "100,000 nodes, ms", "ratio", "target")
    growth = verdict(large.median / small.median, 15, at_most=True)
    row("inspect, count and draw", small.show(1e3), large.show(1e3), *growth)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CORTEN_CACHE"] = scratch
        main(Path(scratch))
