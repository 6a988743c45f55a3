"""Threads, idle CPU and memory."""

import os
import subprocess
from pathlib import Path

import pytest

import child

COUNT = """
    before = set(os.listdir("/proc/self/task"))
    session = corten.Session(models.large_mlp())
    session.run(models.rows(64, 512))
    new = set(os.listdir("/proc/self/task")) - before
    assert all(os.sched_getaffinity(int(task)) == os.sched_getaffinity(0) for task in new)
    assert sum(open(f"/proc/self/task/{task}/comm").read() != "corten-worker\\n" for task in new) == session.config["intra_threads"] - 1
    print(session.config["intra_threads"])
"""


def test_threads_follow_the_affinity_mask_and_are_not_pinned():
    assert 1 <= int(child.run(COUNT)) <= len(os.sched_getaffinity(0))
    one_core = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert child.run(COUNT, prelude=child.PRELUDE + one_core) == "1"


@pytest.mark.linux
def test_threads_follow_the_cgroup_quota(tmp_path):
    """The child sees a folder of ours as its cgroup, in a mount namespace of its own."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    version_1 = [line for line in lines if "cpu" in line.split(":")[1].split(",")]
    group = (version_1 or lines)[-1].split(":")[2].lstrip("/")
    folder = tmp_path / ("cpu" if version_1 else "") / group
    folder.mkdir(parents=True, exist_ok=True)
    quota = {"cpu.cfs_quota_us": "100000", "cpu.cfs_period_us": "100000"}
    for name, text in {**quota, "cpu.max": "100000 100000", "cgroup.controllers": "cpu"}.items():
        (folder / name).write_text(text)
    enter = f"""import ctypes
libc, NEW_MOUNTS, BIND, PRIVATE_TREE = ctypes.CDLL(None), 0x20000, 0x1000, 0x44000
assert libc.unshare(NEW_MOUNTS) == 0 and libc.mount(None, b"/", None, PRIVATE_TREE, None) == 0
assert libc.mount({bytes(tmp_path)!r}, b"/sys/fs/cgroup", None, BIND, None) == 0
"""
    assert child.run(COUNT, prelude=enter + child.PRELUDE) == "1"


def test_threads_sleep_between_the_chunks_of_a_live_stream():
    child.run("""
        session, row = corten.Session(models.large_mlp(), intra_threads=2), models.rows(8, 512)
        time.sleep(0.5)
        for call in (session.run, lambda row: asyncio.run(session.run_async(row))):
            idle = 0
            for _ in range(10):
                call(row)
                time.sleep(0.005)
                idle -= time.process_time()
                time.sleep(0.027)
                idle += time.process_time()
            assert idle < 0.027, idle
    """)


@pytest.mark.parametrize(
    ("model", "huge", "small"),
    [
        ("mlp(32, 2048, 1)", "models.rows(60_000, 32)", "models.rows(1, 32)"),
        ("sum_of_ones()", "{'n': [120_000_000]}", "{'n': [1]}"),
    ],
    ids=["by size", "by a value"],
)
@pytest.mark.parametrize("call", ["session.run(x)", "asyncio.run(session.run_async(x))"])
def test_memory_is_given_back_after_an_outsized_run(model, huge, small, call):
    child.run(f"""
        session, huge, small = corten.Session(models.{model}), {huge}, {small}
        def after(*inputs):
            for x in inputs:
                {call}
            return megabytes()
        usual = after(*[small] * 300)
        assert after(huge) > usual + 300
        assert after(*[small] * 5) < usual + 40
    """)


def test_memory_that_an_output_held_is_given_back_later():
    child.run("""
        session, small = corten.Session(models.unary("Neg")), np.ones(1, "f4")
        usual, kept = megabytes(), session.run(np.ones(80_000_000, "f4"))
        for _ in range(500):
            session.run(small)
        assert kept.pop("y")[-1] == -1
        for _ in range(100):
            session.run(small)
        assert megabytes() < usual + 40
    """)


def test_asking_for_more_memory_than_there_is_gives_an_error():
    child.run("""
        import resource
        session, identity = corten.Session(models.sum_of_ones()), corten.Session(models.identity())
        huge = np.broadcast_to(np.float32(1), [2**33])
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("VmSize") + 1000) << 20,) * 2)
        for size in (2**30, 2**45):
            raises(corten.RunError, session.run, {"n": [size]})
            raises(corten.RunError, asyncio.run, session.run_async({"n": [size]}))
        raises((corten.InputError, MemoryError), identity.run, huge)
        raises((corten.InputError, MemoryError), identity.run, {"x": [[[0.0] * 4096] * 4096] * 4096})
        assert session.run({"n": [5]})["y"] == 1
    """)
