import pytest

import child

SEND = """
def send(number, after=0.05):
    threading.Timer(after, os.kill, (os.getpid(), number)).start()
session = corten.Session(models.counter())
"""


def run(code):
    return child.run(code, prelude=child.PRELUDE + SEND)


@pytest.mark.parametrize("before", ["1", "1_500_000"], ids=["after quick runs", "after a long one"])
def test_ctrl_c_interrupts_a_long_run_and_the_session_goes_on(before):
    run(f"""
        for _ in range(2):
            session.run({{"n": {before}}})
            send(signal.SIGINT)
            raises(KeyboardInterrupt, session.run, ENDLESS)
        assert session.run({{"n": 3}})["y"] == 3
        send(signal.SIGINT)
        raises(KeyboardInterrupt, time.sleep, 30)
    """)


def test_ctrl_c_interrupts_a_long_chain_of_nodes():
    run("""
        session = corten.Session(models.powers(5000))
        session.run(np.eye(1, dtype="f4"))
        send(signal.SIGINT)
        raises(KeyboardInterrupt, session.run, np.eye(1500, dtype="f4"))
    """)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGALRM"])
def test_other_handlers_that_raise_stop_the_run(name):
    run(f"""
        signal.signal(signal.{name}, lambda *_: sys.exit(3))
        send(signal.{name})
        assert raises(SystemExit, session.run, ENDLESS).code == 3
    """)


@pytest.mark.parametrize("name", ["SIGINT", "SIGALRM", "SIGUSR1"])
def test_a_handler_that_does_not_raise_leaves_the_result_intact(name):
    run(f"""
        seen = []
        signal.signal(signal.{name}, lambda *_: seen.append(session.run({{"n": 1}})["y"]))
        for step in range(1, 6):
            send(signal.{name}, step / 100)
        assert session.run({{"n": 1_000_000}})["y"] == 1_000_000
        time.sleep(0.1)
        assert seen and set(map(int, seen)) == {{1}}
    """)


def test_a_second_ctrl_c_is_heard_after_a_first_that_did_not_raise():
    run("""
        signal.signal(signal.SIGINT, lambda *_: signal.signal(2, signal.default_int_handler))
        send(signal.SIGINT)
        send(signal.SIGINT, 0.3)
        raises(KeyboardInterrupt, session.run, ENDLESS)
    """)


def test_a_timeout_still_holds_after_a_signal():
    run("""
        signal.signal(signal.SIGINT, lambda *_: None)
        send(signal.SIGINT)
        raises(corten.RunTimeout, session.run, ENDLESS, timeout=0.3)
    """)


def test_ctrl_c_ends_asyncio_run():
    run("""
        send(signal.SIGINT)
        raises(KeyboardInterrupt, asyncio.run, session.run_async(ENDLESS))
        assert asyncio.run(session.run_async({"n": 2}))["y"] == 2
    """)


def test_a_model_that_has_always_been_quick_hears_ctrl_c_and_finishes_long_runs():
    child.run("""
        session = corten.Session(models.counter())
        for _ in range(2):
            for _ in range(200):
                session.run({"n": 1})
            assert session.run({"n": 300_000})["y"] == 300_000
            for _ in range(200):
                session.run({"n": 1})
            threading.Timer(0.005, os.kill, (os.getpid(), signal.SIGINT)).start()
            raises(KeyboardInterrupt, session.run, ENDLESS)
    """)


def test_a_run_never_starts_twice():
    run("""
        import onnx
        from models import node, tensor
        draw = node("RandomUniform", [], ["noise"], shape=[4], seed=5.0)
        # The loop waits for the draw, so a second start would draw again.
        steps = [node("ReduceMax", ["noise"], ["most"], keepdims=0), node("Cast", ["most"], ["none"], to=7)]
        counter = onnx.load_from_string(models.counter()).graph
        counter.node[-1].input[0] = "trips"
        nodes = [draw, *steps, node("Add", ["n", "none"], ["trips"]), *counter.node]
        model = models.build(nodes, counter.input, [*counter.output, tensor("noise")], counter.initializer)
        first, second = corten.Session(model), corten.Session(model)
        expected = [first.run({"n": 1})["noise"] for _ in range(102)]
        signal.signal(signal.SIGALRM, lambda *_: None)
        for step, noise in enumerate(expected):
            is_long = step in (0, 101)
            signal.setitimer(signal.ITIMER_REAL, 0.01 if is_long else 0)
            assert np.array_equal(second.run({"n": 300_000 if is_long else 1})["noise"], noise)
    """)


@pytest.mark.linux
def test_a_run_leaves_the_handlers_alone():
    child.run("""
        import ctypes
        def handler():
            action = (ctypes.c_void_p * 32)()
            assert ctypes.CDLL(None).sigaction(signal.SIGINT, None, action) == 0
            return action[0]
        session, options, seen = corten.Session(models.counter()), corten.RunOptions(), [handler()]
        threading.Timer(0.2, lambda: (seen.append(handler()), options.terminate())).start()
        raises(corten.RunTerminated, session.run, ENDLESS, options=options)
        assert seen[0] == seen[1]
    """)
