"""Operator libraries, LoRA adapters, and what `init` shares among sessions."""

import asyncio
import gc

import numpy as np
import pytest
from onnx.helper import make_node as node

import child
import corten
import models
import peer
import real_models


@pytest.mark.linux
def test_an_operator_library(caplog):
    upper = node("StringUpper", ["x"], ["y"], domain="ai.onnx.contrib")
    model = models.rowwise(upper, shape=["n"], dtype=object, domains=["ai.onnx.contrib"])
    with pytest.raises(corten.ModelError, match="StringUpper"):
        corten.Session(model)
    session = corten.Session(model, operator_libraries=[real_models.operator_library()])
    assert session.run({"x": ["abc"]})["y"].tolist() == ["ABC"]
    assert "custom library" in corten.Batcher(session).stats().merging_off
    with pytest.raises(corten.ConfigError, match=r"nope\.so"):
        corten.Session(model, operator_libraries="nope.so")


@pytest.mark.parametrize("has_default", [True, False])
def test_an_adapter_changes_only_its_own_runs(tmp_path, has_default):
    ends = [models.tensor("x", shape=[2]), models.tensor("lora", shape=[2])], [models.tensor("y")]
    weights = [models.weight("lora", [0, 0], np.float32)] * has_default
    session = corten.Session(models.build([node("Add", ["x", "lora"], ["y"])], *ends, weights))
    file, values = peer.onnxruntime.AdapterFormat(), np.float32([10, 20])
    file.set_parameters({"lora": peer.onnxruntime.OrtValue.ortvalue_from_numpy(values)})
    file.export_adapter(str(path := tmp_path / "a.onnx_adapter"))
    options, x = corten.RunOptions(adapters=[corten.Adapter(path)]), {"x": [1, 2]}
    path.write_bytes(b"")
    gc.collect()
    binding = session.create_binding()
    binding.bind_input("x", x["x"])
    for _ in range(300):
        assert session.run(x, options=options)["y"].tolist() == [11, 22]
        assert session.run(x if has_default else {**x, "lora": [0, 0]})["y"].tolist() == [1, 2]
    assert binding.run(options=options)["y"].tolist() == [11, 22]
    assert asyncio.run(session.run_async(x, options=options))["y"].tolist() == [11, 22]
    for junk in (path, b"1234TORT" + bytes(50)):
        with pytest.raises(corten.ModelError, match="adapter"):
            corten.Adapter(junk)


def test_sessions_share_the_pool_of_init_unless_they_opt_out():
    child.run("""
        threads = lambda: sum(open(f"/proc/self/task/{it}/comm").read() != "corten-worker\\n" for it in os.listdir("/proc/self/task"))
        corten.init(intra_threads=4)
        model, row, before = models.mlp(256, 512, 256), models.rows(64, 256), threads()
        sessions = [corten.Session(model) for _ in range(3)]
        expected = sessions[0].run(row)["y"]
        assert (threads(), sessions[0].config["intra_threads"]) == (before, 4)
        own = corten.Session(model, intra_threads=3)
        assert threads() == before + 2
        apart = corten.Session.builder().with_independent_thread_pool().commit_from_memory(model)
        assert apart.config["intra_threads"] <= len(os.sched_getaffinity(0))
        assert "before anything else" in str(raises(corten.ConfigError, corten.init, intra_threads=2))
        def work():
            assert np.array_equal(sessions[1].run(row)["y"], expected)
        in_fork(work), work()
    """)
