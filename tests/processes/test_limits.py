"""The stated limits hold under a cap on memory, and running out of it is an error like any other."""

import pytest

import child
import corten
import models
import web

PRELUDE = (
    child.PRELUDE
    + """
import contextlib, functools, itertools, resource
from onnx import TensorProto, helper
from models import build, node, tensor, weight

load = functools.partial(corten.Session, intra_threads=1)
edit = corten.Session.builder().edit_from_memory
load(models.relu())
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(FLOATS)

@contextlib.contextmanager
def room(spare):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("VmSize") + spare) << 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

@contextlib.contextmanager
def must_raise(*kinds):
    try:
        yield
    except kinds:
        return
    raise AssertionError("no error came")

def key(number, size):
    digits = [size >> shift & 127 for shift in range(0, size.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(digit | 128 for digit in digits[:-1]), digits[-1]])

def field(number, body=b""):
    return key(number, len(body)) + body

def with_graph(more):
    return models.relu() + field(7, more)

def repeater(times, dtype="f4"):
    tile, times = node("Tile", ["x", "n"], ["y"]), weight("n", [1, times])
    shapes = {"shape": ["batch", 1], "out_shape": ["batch", None]}
    return models.rowwise(tile, weights=[times], dtype=dtype, **shapes)

def wide(count):
    ends = [[tensor(f"{side}{n}", shape=["batch"]) for n in range(count)] for side in "xy"]
    return build([node("Neg", [f"x{n}"], [f"y{n}"]) for n in range(count)], *ends)

def merge(batcher):
    async def main():
        return await asyncio.gather(*map(batcher.run_async, rows))
    rows = models.rows(2, 1)[:, None]
    assert [answer["y"][0, -1] for answer in asyncio.run(main())] == list(rows.flat)
"""
)


def run(code, **options):
    return child.run(code, prelude=PRELUDE, **options)


TEXT = "s = load(models.identity(object))"
NUMBERS = "s = load(models.identity())"
TWO_ROWS = "b = corten.Batcher(load(repeater(10_000_000)), max_batch_size=2, max_delay=5)"
# What to make first, what to do with it, and the spare megabytes to do that in.
SHORTAGES = {
    "an object array": (f"{TEXT}; x = np.full(4_000_000, 'a', object)", "s.run(x)", [10]),
    "a list of text": (f"{TEXT}; x = ['a'] * 5_000_000", "s.run({'x': x})", [210]),
    "text with NULs": (f"{TEXT}; x = ['\\0'] * 2_200_000", "s.run({'x': x})", [170]),
    "fixed-width text": (f"{TEXT}; x = np.array([b'a' * 50_000_000])", "s.run(x)", [10]),
    "a text output": (
        "s = load(repeater(50_000, object))",
        "s.run({'x': [['a' * 1000]]})",
        [80],
    ),
    "a sequence": (
        "s = load(models.of_type(SEQUENCE)); x = [np.ones(1, 'f4')] * 5_000_000",
        "s.run({'x': x})",
        [10, 20],
    ),
    "ZipMap rows": (
        "s = load(models.zipmap(list(range(1000)))); x = np.ones((2000, 1000), 'f4')",
        "s.run(x, ['maps'])",
        range(20, 56, 3),
    ),
    "positional inputs": (f"{NUMBERS}; x = [0.0] * 10_000_000", "s.run(x)", [10]),
    "a long name": (f"{NUMBERS}; x = {{'a' * 50_000_000: 1}}", "s.run(x)", [10, 125]),
    "many nodes": ("m = with_graph(field(1) * 2_000_000)", "corten.inspect(m)", [50]),
    "a long name in a model": (
        "m = models.relu() + field(2, bytes(50_000_000))",
        "corten.inspect(m)",
        [10],
    ),
    "a list of weights": (
        "m = corten.inspect(with_graph(field(5, b'\\x08\\x01\\x10\\x01') * 300_000))",
        "m.weights()",
        [10],
    ),
    "packing a weight": (
        "import ml_dtypes; w = np.zeros(100_000_000, ml_dtypes.int4)",
        "load(models.relu(), initializers={'w': w})",
        [10],
    ),
    "an edit": (
        "m = edit(models.relu()); m.add_initializer('w', np.ones(12_000_000, 'f4'))",
        "m.into_session()",
        [20, 70],
    ),
    "a pickle": ("s = load(models.relu() + field(6, bytes(80_000_000)))", "pickle.dumps(s)", [120]),
    "the config": (
        "m = models.save_with_external_weights(models.gather(), 'm.onnx', 'w'); "
        "s = load(m, external_data={'w': bytes(80_000_000)})",
        "s.config",
        [10],
    ),
    "a Batcher's run": (TWO_ROWS, "merge(b)", [30]),
    "a profile's results": (
        "s = load(models.counter(), profiling=True); [s.run({'n': 2000}) for _ in range(15)]",
        "s.profiling_results()",
        [1, 5],
    ),
}


@pytest.mark.parametrize(("before", "action", "spares"), SHORTAGES.values(), ids=SHORTAGES)
def test_the_process_outlives_a_shortage_of_memory(before, action, spares, tmp_path):
    code = f"""
        {before}
        for spare in {spares}:
            with must_raise(corten.Error, MemoryError), room(spare):
                {action}
        assert load(models.gather()).run({{"x": [1]}})["y"] == 20
    """
    run(code, cwd=tmp_path, quiet=False)


# The same, for what must succeed in that room.
THRIFTY = {
    "many output names": (
        f"{NUMBERS}; names = ['y'] * 5_000_000",
        "assert s.run(np.ones(1, 'f4'), names) == {'y': 1}",
        [10],
    ),
    "many axes in a weight": (
        "m = with_graph(field(5, field(1, bytes(20_000_000))))",
        "assert corten.inspect(m).model_info().node_count == 1",
        [10],
    ),
    "a long list in an attribute": (
        "m = with_graph(field(1, field(5, field(8, bytes(20_000_000)))))",
        "assert corten.inspect(m).model_info().node_count == 2",
        [10],
    ),
    "a Batcher whose trial has no room": (TWO_ROWS, "merge(b)", [450, 550, 650]),
}


@pytest.mark.parametrize(("before", "action", "spares"), THRIFTY.values(), ids=THRIFTY)
def test_some_large_jobs_need_little_memory(before, action, spares):
    code = f"""
        {before}
        for spare in {spares}:
            with room(spare):
                {action}
    """
    run(code, quiet=False)


def test_a_shortage_of_memory_does_not_end_merging():
    run("""
        session = load(repeater(30_000_000), memory_pool=False)
        batcher = corten.Batcher(session, max_batch_size=2, max_delay=5, verify=False)
        with room(430):
            merge(batcher)
        before = batcher.stats()
        assert before.alone, "there was room to merge"
        merge(batcher)
        after = batcher.stats()
        assert (after.batches, after.alone, after.merging_off) == (before.batches + 1, before.alone, None)
    """)


def test_a_shortage_of_memory_is_not_blamed_on_the_text():
    run(f"""
        {TEXT}; x = ["\\xe9" * 30_000_000]
        with room(10):
            error = raises((corten.Error, MemoryError), s.run, {{"x": x}})
        assert "surrogate" not in str(error), error
    """)


@pytest.mark.parametrize(
    "start",
    [
        "corten.Session(model, intra_threads=64)",
        "corten.Session(model, intra_threads=1, parallel_execution=True, inter_threads=64)",
        "corten.init(intra_threads=64); corten.Session(model)",
    ],
    ids=["intra", "inter", "shared"],
)
def test_threads_that_cannot_start_give_an_error(start):
    child.run(f"""
        import resource
        model = models.relu()
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("VmSize") + 150) << 20,) * 2)
        signal.alarm(2)
        def start():
            {start}
        assert "thread" in str(error := raises(corten.Error, start)), error
    """)


def test_lists_nest_as_deep_as_numpy_allows_and_graphs_100():
    run(f"""
        {NUMBERS}
        lists = lambda depth: [lists(depth - 1)] if depth else 1.0
        graphs = lambda depth: field(1, field(5, field(6, graphs(depth - 1)))) if depth else b""
        with room(20):
            most = 32 if np.__version__.startswith("1.") else 64
            assert s.run({{"x": lists(most)}})["y"].ndim == most
            raises(corten.InputError, s.run, {{"x": lists(most + 1)}})
            corten.inspect(with_graph(graphs(33)))
            raises(corten.ModelError, corten.inspect, with_graph(graphs(34)))
    """)


def test_many_empty_lists_do_not_hang():
    run(f"""
        {NUMBERS}
        signal.alarm(2)
        with must_raise(corten.InputError), room(100):
            s.run({{"x": [[[[]] * 4096] * 4096] * 4096}})
    """)


def test_a_file_of_2_gb_is_read_or_refused_in_little_memory(tmp_path):
    code = """
        with open("m.onnx", "wb") as file:
            file.write(models.relu() + key(6, 2**31 - 7 - len(models.relu())))
        with room(20):
            os.truncate("m.onnx", 2**31 - 1)
            assert corten.inspect("m.onnx").model_info().node_count == 1
            raises(corten.ModelError, load, "m.onnx")
            os.truncate("m.onnx", 2**31)
            for read in (corten.inspect, load):
                assert "over 2 GB" in str(raises(corten.ModelError, read, "m.onnx"))
    """
    run(code, cwd=tmp_path)


@pytest.mark.parametrize(
    "graph",
    [
        "field(1) * 10_000_001",
        "field(1, field(5, field(11) * 10_000_001))",
        "field(11, field(2, field(1, field(2, field(1) * 10_000_001))))",
    ],
    ids=["nodes", "subgraphs", "axes"],
)
def test_too_many_records_are_refused_in_little_memory(graph):
    run(f"""
        model = with_graph({graph})
        with room(200):
            raises(corten.ModelError, corten.inspect, model)
    """)


def test_a_download_stops_at_its_limits(cache):
    model = models.relu()

    def endless(handler):
        handler.reply(model, Content_Length=None)
        while True:
            handler.wfile.write(bytes(1 << 20))

    with web.serve() as server:
        server.routes.update({"/0": model, "/endless": endless})
        for hops in range(1, 11):
            server.routes[f"/{hops}"] = lambda it, to=hops - 1: it.reply(b"", 302, Location=to)
        with pytest.raises(corten.DownloadError, match="max_bytes"):
            corten.download(f"{server.url}/10", max_bytes=len(model) - 1)
        assert corten.download(f"{server.url}/10", max_bytes=len(model)).read_bytes() == model
        run(f"""
            with room(30):
                url = "{server.url}/endless"
                error = raises(corten.DownloadError, corten.download, url, max_bytes=60 << 20)
            assert "max_bytes" in str(error), error
        """)
    assert sum(path.stat().st_size for path in cache.rglob("*")) < 1 << 20


def test_map_reads_ahead_by_about_64_mib_of_outputs():
    run("""
        batcher = corten.Batcher(load(repeater(2_000_000)), verify=False)
        read = itertools.count()
        with room(1500):
            next(batcher.map(models.rows(1, 1, seed) for seed in read))
        assert (ahead := 8 * next(read)) <= 2 * 64, ahead
    """)


# What to make for a size `n`, the job, and the usual size.
JOBS = {
    "pieces of text": (
        "b = corten.Batcher(load(repeater(1, object)), max_batch_size=2, verify=False)",
        "b.run({'x': [['a' * 1000]] * n})",
        300,
    ),
    "bound outputs": (
        "b = load(wide(n)).create_binding()",
        "[b.bind_output(f'y{i}') for i in range(n)]",
        400,
    ),
    "edited outputs": ("m = edit(wide(n))", "[m.remove_output(f'y{i}') for i in range(n)]", 500),
    "a Batcher's axes": (
        "s = load(wide(n)); axes = dict.fromkeys(s.input_names, 0)",
        "corten.Batcher(s, axes=axes)",
        500,
    ),
}


@pytest.mark.parametrize(("before", "job", "usual"), JOBS.values(), ids=JOBS)
def test_ten_times_the_job_takes_about_ten_times_as_long(before, job, usual):
    run(f"""
        def cost(n):
            {before}
            start = time.process_time()
            {job}
            return time.process_time() - start
        small, large = cost({usual}), cost({10 * usual})
        assert large < 30 * small + 0.01, (small, large)
    """)
