"""CUDA, against `onnxruntime-gpu`. `make test-gpu` runs this."""

import numpy as np

import corten
import models
import peer
import serving
from harness import SPEED_COLUMNS, heading, per_call, versus

CUDA = "CUDAExecutionProvider"


def main() -> None:
    peer.onnxruntime.preload_dlls()
    model = models.large_mlp()
    ours = corten.Session(model, providers=CUDA, allocator="cuda")
    theirs = peer.onnxruntime.InferenceSession(model, providers=[CUDA])
    assert ours.providers[0] == theirs.get_providers()[0] == CUDA

    heading("The large MLP on CUDA", "call", *SPEED_COLUMNS)
    for count in (1, 4096):
        x = models.rows(count, 512)
        np.testing.assert_allclose(ours.run(x)["y"], *theirs.run(None, {"x": x}), atol=1e-5)
        peers = {"run": per_call(theirs.run, None, {"x": x})}
        versus(f"run, {count:,} rows", per_call(ours.run, {"x": x}), peers, 1)

        binding, their_binding = ours.create_binding(), theirs.io_binding()
        binding.bind_input("x", corten.Tensor(x, "cuda"))
        binding.bind_output_to_device("y")
        their_binding.bind_ortvalue_input(
            "x", peer.onnxruntime.OrtValue.ortvalue_from_numpy(x, "cuda")
        )
        their_binding.bind_output("y", "cuda")
        peers = {"binding": per_call(theirs.run_with_iobinding, their_binding)}
        versus(f"on the device, {count:,} rows", per_call(binding.run), peers, 1)

    serving.table("The Batcher on CUDA")
    requests = [{"x": models.rows(1, 512, seed)} for seed in range(997)]
    executors = {f"executor of {it}": serving.through_executor(theirs, it) for it in (1, 4)}
    serving.compare("large MLP", corten.Batcher(ours).run_async, executors, requests, {64: 3})


if __name__ == "__main__":
    main()
