import asyncio
import json
import os

import pytest
from onnx.helper import make_node as node

import child
import corten
import models

ROW = models.rows(3, 32)


def test_it_is_off_by_default():
    session = corten.Session(models.relu())
    assert session.profiling_results() is session.profiling_summary() is None
    with pytest.raises(corten.ConfigError, match="profiling is off"):
        session.end_profiling()


def test_results_grow_with_each_run_and_leave_no_file(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    session = corten.Session(models.mlp(*[32] * 16), profiling=True, optimization_level="disable")
    assert session.profiling_summary().bottleneck_node is None
    session.run(ROW)
    first = session.profiling_results()
    assert (len(first), first[0].op_type, first[0].output_shapes, first[0].provider) == (
        29,
        "Gemm",
        [(3, 32)],
        "CPUExecutionProvider",
    )

    async def crowd():
        await asyncio.gather(*(session.run_async(ROW) for _ in range(99)))

    asyncio.run(crowd())
    results, summary = session.profiling_results(), session.profiling_summary()
    assert (results[:29], len(results), summary.runs, len(summary.top_nodes)) == (
        first,
        2900,
        100,
        20,
    )
    assert summary.total_duration == pytest.approx(sum(it.duration for it in results))
    assert summary.total_duration == pytest.approx(sum(summary.op_type_durations.values()))
    assert summary.bottleneck_node.duration == max(it.duration for it in summary.nodes)
    assert "over 100 runs" in str(summary)
    assert not os.listdir()
    assert not list(cache.glob("scratch/*"))


def test_time_in_a_subgraph_counts_once(tmp_path):
    session = corten.Session(models.counter(), profiling=tmp_path / "mine")
    session.run({"n": 2000})
    summary = session.profiling_summary()
    assert {it.op_type: it.calls for it in summary.nodes}["Add"] == 2000
    path = session.end_profiling()
    [loop] = [event for event in json.loads(path.read_text()) if event["args"]["op_name"] == "Loop"]
    assert summary.total_duration == pytest.approx(loop["dur"] / 1e6)
    assert (path.parent, path.name[:4], loop["ph"]) == (tmp_path, "mine", "X")
    session.run({"n": 1})
    assert (session.end_profiling(), session.profiling_summary().runs) == (path, 1)


@pytest.mark.parametrize("name", ['a"b\\', "two\nlines\x1b[2J", '","args" : {'])
def test_odd_names_come_through_as_text(name, tmp_path):
    session = corten.Session(
        models.rowwise(node("Relu", ["x"], ["y"], name=name)), profiling=tmp_path
    )
    session.run(ROW[:, :4])
    assert [it.node_name for it in session.profiling_results()] == [name]
    assert "\x1b" not in str(session.profiling_summary())
    assert json.loads(session.end_profiling().read_text())[0]["name"] == name


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(corten.ConfigError, match="folder that exists"):
        corten.Session(models.relu(), profiling=tmp_path / "no" / "prefix")


def test_memory_stays_bounded():
    child.run("""
        session = corten.Session(models.counter(), profiling=True)
        def runs():
            for _ in range(40):
                session.run({"n": 2000})
            return megabytes()
        assert -runs() + runs() < 5
        assert len(session.profiling_results()) == 100_000
        assert session.profiling_summary().runs == 80
    """)
