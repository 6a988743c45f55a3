"""The rest of a session, with corten's kernels in it."""

import json
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest

import child
import corten
import models
import peer
import real_models
import spellings

MODEL, ROW = models.mlp(256, 512, 256, 4), {"x": models.rows(3, 256)}

pytestmark = pytest.mark.usefixtures("some_level")


def test_a_profile_names_the_nodes_behind_each_fused_one():
    g = spellings.Graph()
    y = g.Softplus(g.Relu(g.Add(g.MatMul(g.input(g.noise(2, 8)), g.noise(8, 8)), g.noise(2, 8))))
    g.inputs[0] = models.tensor("x0")
    for cache in (False, True):
        session = corten.Session(g.build(y), profiling=True, cache=cache)
        session.run(g.feed)
        assert [(*it[:2], it.provider, it.fused) for it in session.profiling_results()] == [
            ("MatMul0", "Linear", "CortenExecutionProvider", ("MatMul0", "Add1", "Relu2")),
            ("Softplus3", "Softplus", "CPUExecutionProvider", ()),
        ]
        with open(session.end_profiling()) as trace:
            assert json.load(trace)[0]["args"]["fused"] == ["MatMul0", "Add1", "Relu2"]


def test_the_kernels_are_part_of_the_cpu_provider():
    assert corten.Session(MODEL).providers == ["CPUExecutionProvider"]
    assert "Corten" not in repr([corten.available_providers(), corten.devices()])


@pytest.mark.parametrize(
    ("options", "words"),
    [({"precision": "hihg"}, 'mean "high"'), ({"kernels": "own"}, '"auto", "engine"')],
)
def test_a_wrong_choice_is_named(options, words):
    with pytest.raises(corten.ConfigError, match=words):
        corten.Session(MODEL, **options)


def test_a_level_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("CORTEN_KERNEL_LEVEL", "mmx")
    with pytest.raises(corten.ConfigError, match='CORTEN_KERNEL_LEVEL is "mmx"'):
        corten.Session(MODEL)


def test_quantized_and_half_precision_models_are_left_to_the_engine():
    half = models.rowwise(
        models.node("MatMul", ["x", "w"], ["y"]),
        weights=[models.weight("w", np.eye(4), "f2")],
        dtype="f2",
    )
    for model, feed in [
        (real_models.path("MiniLM int8"), real_models.tokens(9)),
        (half, {"x": np.ones((2, 4), "f2")}),
    ]:
        assert spellings.fused(model, feed, precision="high")[0] == []


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_a_pickle_and_the_cache_give_the_same_bits(precision):
    session = corten.Session(MODEL, precision=precision)
    for other in ("medium", "highest"):
        corten.Session(MODEL, precision=other, cache=True)
    cached = [corten.Session(MODEL, precision=precision, cache=True) for _ in range(2)]
    for copy in (pickle.loads(pickle.dumps(session)), *cached):
        peer.assert_same(copy.run(ROW), session.run(ROW))


def test_a_crowd_and_a_fork_give_the_same_bits():
    child.run("""
        from concurrent.futures import ThreadPoolExecutor
        session, row = corten.Session(models.mlp(512, 1024, 8), precision="high"), models.rows(5, 512)
        expected = session.run(row)["y"]
        def check(_=None):
            assert np.array_equal(session.run(row)["y"], expected)
        in_fork(check)
        with ThreadPoolExecutor(os.cpu_count() + 2) as pool:
            list(pool.map(check, range(2000)))
        in_fork(check)
    """)


def test_initializers_replace_packed_weights_and_an_overridable_one_is_not_packed():
    weights, given, row = models.rows(64, 64), models.rows(64, 64, 1), {"x": models.rows(2, 64)}
    expected = peer.outputs(models.dense(given), row)
    assert spellings.fused(models.dense(weights), row, initializers={"w": given})[0] == ["Linear"]
    peer.assert_close(
        corten.Session(models.dense(weights), initializers={"w": given}).run(row), expected
    )
    overridable = corten.Session(models.dense(weights, inputs=[models.tensor("w", shape=[64, 64])]))
    peer.assert_close(overridable.run({**row, "w": given}), expected)


def test_a_timeout_stops_a_run_between_fused_nodes():
    session, feed = corten.Session(real_models.path("MiniLM")), real_models.tokens(256, rows=32)
    start = time.perf_counter()
    session.run(feed)
    whole, start = time.perf_counter() - start, time.perf_counter()
    with pytest.raises(TimeoutError):
        session.run(feed, timeout=whole / 20)
    assert time.perf_counter() - start < whole / 2


def test_ctrl_c_stops_a_run_between_fused_nodes():
    child.run("""
        import real_models
        session, feed = corten.Session(real_models.path("MiniLM")), real_models.tokens(256, rows=32)
        start = time.perf_counter()
        [expected] = session.run(feed).values()
        whole, start = time.perf_counter() - start, time.perf_counter()
        threading.Timer(whole / 10, os.kill, (os.getpid(), signal.SIGINT)).start()
        raises(KeyboardInterrupt, session.run, feed)
        assert time.perf_counter() - start < whole * 0.6
        assert np.array_equal(*session.run(feed).values(), expected)
    """)


def test_an_adapter_beside_packed_weights_changes_only_its_own_runs(tmp_path):
    g = spellings.Graph()
    x, lora = g.input(g.noise(3, 64)), {"down": g.noise(64, 4), "up": g.noise(4, 64)}
    y = g.Relu(g.Add(g.MatMul(x, g.noise(64, 64)), g.MatMul(g.MatMul(x, "down"), "up")))
    for name, value in lora.items():
        g.inputs.append(models.tensor(name, shape=value.shape))
        g.weights.append(models.weight(name, np.zeros_like(value)))
    file, wrap = peer.onnxruntime.AdapterFormat(), peer.onnxruntime.OrtValue.ortvalue_from_numpy
    file.set_parameters({name: wrap(value) for name, value in lora.items()})
    file.export_adapter(str(path := tmp_path / "a.onnx_adapter"))
    model, options = g.build(y), corten.RunOptions(adapters=[corten.Adapter(path)])
    assert spellings.fused(model, g.feed)[0] == ["Linear"]
    session = corten.Session(model)
    peer.assert_close(session.run(g.feed, options=options), peer.outputs(model, g.feed | lora))
    peer.assert_close(session.run(g.feed), peer.outputs(model, g.feed))


def test_weights_are_held_once_in_the_bytes_of_their_precision(tmp_path):
    shown = child.run(
        """
        open("m.onnx", "wb").write(models.mlp(2048, 2048, 2048, 2048, 2048))
        corten.Session(models.small_mlp())
        import ctypes; ctypes.CDLL(None).malloc_trim(0)
        kept = []
        for precision in ("highest", "highest", "high", "medium"):
            before = megabytes()
            kept.append(corten.Session("m.onnx", precision=precision))
            kept[-1].run(models.rows(1, 2048))
            print(megabytes() - before, flush=True)
        before = megabytes()
        in_fork(lambda: (kept[0].run(models.rows(1, 2048)), print(megabytes() - before, flush=True)))
    """,
        cwd=tmp_path,
    )
    has_bytes = corten._corten.kernel_level() != "neon"
    expected = [64, 0, 32, 16 if has_bytes else 0, 0]
    assert [*map(float, shown.split())] == pytest.approx(expected, abs=4)


def test_a_graph_of_very_many_products_loads_in_linear_time():
    g = spellings.Graph()
    x = g.input(g.noise(1, 2))
    for _ in range(6000):
        x = g.Sin(g.MatMul(x, g.noise(2, 2)))
    model, took = g.build(x), []
    for kernels in ("engine", "auto"):
        start = time.perf_counter()
        corten.Session(model, kernels=kernels)
        took.append(time.perf_counter() - start)
    assert took[1] < 3 * took[0] + 1


def test_the_commands_and_compat_take_a_precision(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL)
    np.save(tmp_path / "x.npy", ROW["x"])
    (tmp_path / "app.py").write_text(
        "import numpy, onnxruntime, sys\n"
        "[y] = onnxruntime.InferenceSession('m.onnx').run(None, {'x': numpy.load('x.npy')})\n"
        "assert sys.argv[1:] == ['--precision']\n"
        "numpy.save('y.npy', y)"
    )
    for flags, options in [
        ("--precision high", {"precision": "high"}),
        ("--kernels=engine", {"kernels": "engine"}),
    ]:
        for command in (
            f"corten run m.onnx -i x.npy -o y.npy {flags}",
            f"corten.compat {flags} app.py --precision",
        ):
            subprocess.run([sys.executable, "-m", *command.split()], cwd=tmp_path, check=True)
            peer.assert_same(
                np.load(tmp_path / "y.npy"), corten.Session(MODEL, **options).run(ROW)["y"]
            )
            (tmp_path / "y.npy").unlink()
