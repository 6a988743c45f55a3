import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from onnx.helper import make_node as node

import corten
import models
import peer
import real_models
import web
from corten.cli import commands


def cli(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False).stdout


def facts(*arguments):
    return json.loads(cli(*arguments, "--json"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.onnx").write_bytes(models.sum_and_difference())
    return tmp_path


@pytest.mark.parametrize("name", [*real_models.NAMES, *models.small_models()])
def test_every_command_works_on_every_model(name, folder):
    path = real_models.path(name) if name in real_models.NAMES else folder / "m.onnx"
    if name not in real_models.NAMES:
        path.write_bytes(models.small_models()[name][0])
    outputs = corten.inspect(path).model_info().outputs
    assert outputs[0].name in cli("info", path)
    assert (
        list(facts("run", path, "-o", "out.npz")["outputs"])
        == list(np.load("out.npz"))
        == [it.name for it in outputs]
    )
    assert "share" in cli("profile", path, "-n", 1)
    assert "intra_threads=1" in cli("bench", path, "-t", 1, "-b", 1, "--seconds", 0)
    assert cli("dot", path).startswith("digraph")


def test_run_reads_and_writes_arrays():
    a, b = np.float32([1, 2]), np.array([10.0, np.inf])
    (
        np.save("a.npy", a),
        np.save("b.npy", b),
        np.savez("both.npz", b=b, a=a),
        np.savez("bare.npz", a, b),
    )
    for files in (["both.npz"], ["bare.npz"], ["b=b.npy", "a.npy"]):
        shown = facts(
            "run", "two.onnx", *(f"-i{it}" for it in files), "--only", "difference", "-o", "d.npy"
        )
        peer.assert_same(np.load("d.npy"), np.float32(a - b))
        assert shown["outputs"]["difference"]["values"] == [-9, "-inf"]
    assert facts("run", "two.onnx", "-i", "a.npy", "--make-up")["inputs"] == {"a": [2], "b": [2]}
    with pytest.raises(corten.InputError, match="lack the inputs"):
        cli("run", "two.onnx", "-i", "a.npy")


def test_shapes_can_be_chosen():
    assert facts("run", "two.onnx", "--dim", "n=5")["outputs"]["sum"]["shape"] == [5]
    assert facts("run", real_models.path("silero"), "--dim", "batch=3")["inputs"]["state"] == [
        2,
        3,
        128,
    ]
    direction = real_models.path("PP-OCR direction")
    assert facts("run", direction, "--shape", "x=2,3,48,192")["inputs"] == {"x": [2, 3, 48, 192]}
    assert facts("info", direction, "--shape", "x=2,3,48,192")["estimated_memory_bytes"] > 500_000


def test_bench_ends_in_the_options_to_use(folder):
    (folder / "m.onnx").write_bytes(models.small_mlp())
    result = facts("bench", "m.onnx", "-t", "1,2", "--seconds", 0.02)
    assert [(it["threads"], it["batch"]) for it in result["results"]] == [
        (t, b) for t in (1, 2) for b in (1, 8, 64)
    ]
    assert result["throughput"]["batch"] > result["latency"]["batch"] == 1


def test_names_stay_text_on_the_terminal_and_the_page(folder):
    name = "<script>\x1b[2J"
    ends = [models.tensor(name, shape=[name])], [models.tensor("y")]
    (folder / "m.onnx").write_bytes(models.build([node("Relu", [name], ["y"], name=name)], *ends))
    for command in (
        ["info"],
        ["run"],
        ["profile", "--html", "p.html", "--trace", "t.json"],
        ["dot", "--profile"],
    ):
        shown = subprocess.check_output(
            [sys.executable, "-m", "corten", command[0], "m.onnx", *command[1:]], text=True
        )
        assert "<script>" in shown
        assert "\x1b" not in shown
    page = (folder / "p.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(word in page for word in ("<script", "http", "src="))
    assert json.loads((folder / "t.json").read_text())[0]["name"] == name


def test_doctor_says_why_a_provider_is_missing():
    report = facts("doctor")
    assert report["providers"]["cpu"]["works"]
    assert "install onnxruntime-gpu" in report["providers"]["cuda"]["why"]
    assert report["engine"]["version"] in cli("doctor")


@pytest.mark.linux
def test_cache_lists_and_clears_both_kinds(cache):
    with web.serve() as server:
        server.routes["/m.onnx"] = models.small_mlp()
        assert facts("info", f"{server.url}/m.onnx?token=secret")["node_count"] == 5
    session = corten.Session(models.large_mlp(), cache=True)
    (mine := cache / "optimized" / "notes.txt").write_text("mine")
    assert [(it["kind"], it["origin"]) for it in facts("cache", "list")["entries"]] == [
        ("downloads", f"{server.url}/m.onnx"),
        ("optimized", "a buffer"),
    ]
    assert "removed 2 entries" in cli("cache", "clear")
    assert [it for it in cache.rglob("*") if it.is_file()] == [mine]
    assert session.run(models.rows(1, 512))["y"].shape == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info nope.onnx", "no file"),
        ("run two.onnx --dim m=1", "--dim names 'm'"),
        ("run two.onnx --shape a=big", "whole numbers"),
        ("run two.onnx -i two.onnx", "not an .npy"),
        ("run two.onnx -i nope.npy", "nope.npy"),
        ("run two.onnx -o all.npy", "must end in .npz"),
        ("run two.onnx --shape a=2 --shape b=3", "has 3 along"),
        ("bench two.onnx -p cuda", "onnxruntime-gpu"),
        ("infos", "No such command"),
    ],
)
def test_a_failure_is_one_line_and_a_status(arguments, message):
    done = subprocess.run(
        [sys.executable, "-m", "corten", *arguments.split()], capture_output=True, text=True
    )
    [line] = done.stderr.splitlines()
    assert message in line
    assert done.returncode in (1, 2)
