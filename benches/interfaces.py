"""`IoBinding`, `Runner` and `compat`, each against the same thing written on `onnxruntime`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import corten
import models
import peer
from calls import peer_runs, through_binding
from corten import compat
from harness import SPEED_COLUMNS, heading, per_call, versus


def rebound(session: corten.Session, inputs: dict[str, Any]) -> Callable[[], Any]:
    binding = session.create_binding()

    def call() -> Any:
        for name, array in inputs.items():
            binding.bind_input(name, array)
        return binding.run()

    return call


class PeerRunner:
    """The runner's contract, with all that can be done at the load done there."""

    def __init__(self, model: bytes) -> None:
        self.session = peer.session(model)
        self.names = sorted(end.name for end in self.session.get_inputs())

    def __call__(self, x: Any) -> Any:
        arrays = x if isinstance(x, list | tuple) else [x]
        return self.session.run(None, dict(zip(self.names, arrays, strict=True)))


def runner(model: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inference.onnx").write_bytes(model)
        return corten.Runner(folder)


def main() -> None:
    heading("Other interfaces, one row a call", "call", *SPEED_COLUMNS)
    model, row = models.small_models()["small MLP"]
    ours, theirs = rebound(corten.Session(model), row), through_binding(peer.session(model), row)
    peer.assert_close(list(ours().values()), theirs())
    versus("IoBinding, rebound, small MLP", per_call(ours), {"binding": per_call(theirs)}, 2)

    ours, theirs = runner(model), PeerRunner(model)
    peer.assert_close(ours([row["x"]]), theirs([row["x"]]))
    versus(
        "Runner, small MLP", per_call(ours, [row["x"]]), {"run": per_call(theirs, [row["x"]])}, 2
    )

    for name, (model, row) in models.small_models().items():
        ours = compat.InferenceSession(model).run
        peer.assert_close(ours(None, row), peer.session(model).run(None, row))
        versus(f"compat, {name}", per_call(ours, None, row), peer_runs(model, row), 2)


if __name__ == "__main__":
    main()
