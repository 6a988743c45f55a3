import os
import subprocess
from pathlib import Path

import corten
import models


def test_safe_rust_is_sound(tmp_path):
    wary = models.node("Wary", ["x"], ["y"], domain="example")
    (tmp_path / "wary").write_bytes(models.rowwise(wary, shape=[1], domains=["example"]))
    (tmp_path / "neg").write_bytes(models.unary("Neg"))
    (tmp_path / "pass_through").write_bytes(models.pass_through())
    env = {**os.environ, "CORTEN_ENGINE": corten.engine_info().path, "MODELS": str(tmp_path)}
    del env["ORT_DISABLE_TELEMETRY"]
    command = ["cargo", "test", "-q", "--locked", "--test", "soundness", "--", "--test-threads=1"]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=env, check=True)
