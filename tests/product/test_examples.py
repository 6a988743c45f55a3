import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import corten
import models

ROOT = Path(__file__).parents[2]


def test_the_search_finds_the_right_notes():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/search.py"], text=True)
    assert re.search(r"paint.*\n.*Weathering steel.*\n.*bread.*\n.*dough.*\n.*\n.*loan", shown)


def rust_example(name, model, folder):
    (path := folder / "m.onnx").write_bytes(model)
    command = ["cargo", "run", "-q", "--locked", "--example", name, "--", path]
    env = {**os.environ, "CORTEN_ENGINE": corten.engine_info().path}
    return subprocess.check_output(command, cwd=ROOT, env=env, text=True)


def test_rust_gives_the_engine_an_operator_and_its_threads(tmp_path):
    twice = models.node("Twice", ["x"], ["y"], domain="example")
    model = models.rowwise(twice, shape=["batch", 3], domains=["example"])
    shown = rust_example("extending", model, tmp_path).splitlines()
    assert shown == ["a thread starts", "[2.0, 4.0, 6.0]", "a thread ends"]


@pytest.mark.usefixtures("some_level")
def test_the_rust_service_runs_on_the_kernels_without_python(tmp_path):
    shown = rust_example("scoring", models.large_mlp(), tmp_path)
    requests, runs, gap = re.findall(r"\d[\d.e-]*", shown)
    assert int(runs) < int(requests) == 3200
    # On the engine's kernels, a row's bits depend on its batch.
    assert float(gap) == 0


def test_the_service_under_gunicorn_through_load_and_shutdown():
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        arguments = f"--chdir {ROOT}/examples --preload -w 2 -k uvicorn_worker.UvicornWorker -b fd://{listener.fileno()} service:app"
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *arguments.split()],
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/embed?text="

    def embed(number):
        with urllib.request.urlopen(
            url + f"word{number % 20}+" * (1 + number % 20), timeout=60
        ) as reply:
            return json.load(reply)

    def until_refused(number):
        try:
            while True:
                np.testing.assert_allclose(embed(number), alone[number], atol=1e-5)
        except OSError as error:
            return getattr(error, "code", None)

    try:
        alone = [*map(embed, range(20))]
        with ThreadPoolExecutor(20) as pool:
            np.testing.assert_allclose([*pool.map(embed, range(400))], alone * 20, atol=1e-5)
            workers = psutil.Process(server.pid).children()
            assert len(workers) == 2
            assert all(
                any("weights.bin" in it.path for it in worker.memory_maps()) for worker in workers
            )
            statuses = pool.map(until_refused, range(20))
            time.sleep(0.5)
            server.send_signal(signal.SIGTERM)
            log = server.communicate(timeout=20)[1]
            assert set(statuses) == {None}
    finally:
        server.kill()
    assert server.returncode == 0
    assert log.count("Application shutdown complete") == 2
    assert not re.search("Traceback|SIGKILL|SIGABRT|SIGSEGV", log)
