import os
import re
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import child
import corten
import models
import peer
import real_models

ROW = {"x": models.rows(1, 512)}


def model(seed=0, width=1024):
    return models.mlp(512, width, 8, seed=seed)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model())
    return path


def entries(cache):
    return sorted(cache.glob("optimized/" + "?" * 32))


def mapped(cache):
    """Only Linux can tell, so elsewhere it is enough that the file is there."""
    if sys.platform != "linux":
        return any(cache.rglob("weights.bin"))
    with open("/proc/self/maps") as maps:
        return any(str(cache) in line and re.search("(weights|packed).bin", line) for line in maps)


def assert_right(session, source):
    peer.assert_close(session.run(ROW), peer.outputs(source, ROW))


@pytest.mark.parametrize("name", real_models.NAMES)
def test_real_models_are_the_same_from_the_cache(name, cache, caplog):
    source, inputs = real_models.path(name), real_models.inputs(name)
    plain = corten.Session(source)
    corten.Session(source, cache=True)
    [entry] = entries(cache)
    inode = entry.stat().st_ino
    cached = corten.Session(source, cache=True)
    assert entry.stat().st_ino == inode
    assert (cached.inputs, cached.outputs, cached.metadata) == (
        plain.inputs,
        plain.outputs,
        plain.metadata,
    )
    peer.assert_same(cached.run(inputs), plain.run(inputs))
    peer.assert_same(plain.run(inputs), peer.outputs(source, inputs), real_models.rounding(name))
    assert "without the cache" not in caplog.text


def test_zipmap_external_weights_and_buffers_are_cached(tmp_path, cache):
    external = models.save_with_external_weights(model(), tmp_path / "m.onnx")
    for count, (source, row) in enumerate(
        [(models.classifier("forest", True), {"x": models.rows(2, 32)}), (external, ROW)], 1
    ):
        for _ in range(2):
            cached = corten.Session(source, cache=True).run(row)
            peer.assert_same(cached, corten.Session(source).run(row))
            peer.assert_close(cached, peer.outputs(source, row))
            assert len(entries(cache)) == count


@pytest.mark.linux
def test_entries_are_mapped_private_and_in_the_folder_given(path, tmp_path, cache):
    session = corten.Session(path, cache=tmp_path / "mine")
    [entry] = entries(tmp_path / "mine")
    assert mapped(tmp_path / "mine")
    assert stat.S_IMODE(entry.stat().st_mode) == 0o700
    assert not entries(cache)
    assert_right(session, path)


def test_the_key_covers_the_options_that_change_the_model(path, cache):
    changes = [
        {},
        {"optimization_level": "basic"},
        {"dimension_overrides": {"batch": 1}},
        {"config_entries": {"session.disable_quant_qdq": True}},
    ]
    for count, options in enumerate(changes, 1):
        assert_right(corten.Session(path, cache=True, **options), path)
        corten.Session(path, cache=True, intra_threads=1, **options)
        assert len(entries(cache)) == count
    assert corten.Session(path, cache=True).inputs[0].shape == ("batch", 512)


@pytest.mark.parametrize("kind", ["small", "large", "external"])
def test_a_model_replaced_in_place_is_never_stale(tmp_path, kind):
    path, width = tmp_path / "m.onnx", 4096 if kind == "large" else 1024
    changed = tmp_path / "weights.bin" if kind == "external" else path
    for seed in range(3):
        if kind == "external":
            (other := tmp_path / str(seed)).mkdir()
            path.write_bytes(
                models.save_with_external_weights(model(seed), other / "m.onnx").read_bytes()
            )
        changed.write_bytes(
            (other / "weights.bin").read_bytes() if kind == "external" else model(seed, width)
        )
        os.utime(changed, (0, 0))
        time.sleep(0.05 * (seed != 1))
        assert_right(corten.Session(path, cache=True), model(seed, width))


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "packed.bin", ".corten-entry.json"])
@pytest.mark.parametrize("damage", ["zeroed", "cut", "gone"])
@pytest.mark.usefixtures("some_level")
def test_a_damaged_entry_is_rebuilt(path, cache, name, damage):
    for _ in range(2):
        corten.Session(path, cache=True)
        time.sleep(0.03)
    file = entries(cache)[0] / name
    whole = file.read_bytes()
    file.chmod(0o600)
    file.write_bytes(whole[:20] + (bytes(len(whole) - 20) if damage == "zeroed" else b""))
    if damage == "gone":
        file.unlink()
    session = corten.Session(path, cache=True)
    assert_right(session, path)
    assert mapped(cache)
    assert file.stat().st_size == len(whole)


def test_an_unusable_folder_or_a_full_disk_loads_normally(path, cache, caplog):
    assert_right(corten.Session(path, cache=path / "below a file"), path)
    assert "without the cache" in caplog.text
    child.run(
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        row = models.rows(1, 512)
        assert np.array_equal(corten.Session("{path}", cache=True).run(row)["y"], corten.Session("{path}").run(row)["y"])
        """,
        quiet=False,
    )
    assert not [it for it in cache.rglob("*") if it.is_file()]


def test_first_loads_at_once_and_killed_ones_end_well(path, cache):
    path.write_bytes(model(width=16384))
    load = f'import corten, numpy; print(corten.Session("{path}", cache=True).run(numpy.ones((1, 512), "f4"))["y"].sum())'
    killer = f"""
import glob, os, threading
def kill():
    while not glob.glob("{cache}/optimized/corten-scratch-*/weights.bin"): pass
    os.kill(os.getpid(), 9)
threading.Thread(target=kill).start()
"""
    child.run(load, prelude=killer, status=-9)
    [litter] = cache.glob("optimized/corten-scratch-*")
    os.utime(litter, (0, 0))
    with ThreadPoolExecutor(4) as pool:
        [answer] = set(pool.map(lambda _: child.run(load, prelude=""), range(4)))
    assert np.float32(answer) == corten.Session(path).run(np.ones((1, 512), "f4"))["y"].sum()
    assert len(entries(cache)) == 1
    assert not litter.exists()


def test_the_oldest_entries_go_and_their_sessions_live_on(cache, monkeypatch):
    first = corten.Session(model(0), cache=True)
    [oldest] = entries(cache)
    monkeypatch.setenv(
        "CORTEN_CACHE_MAX_BYTES", str(int(2.5 * sum(it.stat().st_size for it in oldest.iterdir())))
    )
    for seed in (1, 2):
        time.sleep(0.02)
        corten.Session(model(seed), cache=True)
    assert len(entries(cache)) == 2
    assert not oldest.exists()
    assert_right(first, model(0))


def test_a_provider_that_cannot_use_it_loads_normally(path, cache):
    assert_right(corten.Session(path, cache=True, providers=["azure"]), path)
    assert not entries(cache)
