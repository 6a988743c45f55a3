"""Runs what may crash or hang in a process of its own, with a time limit."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

# What a program may use that only Linux has.
LINUX_ONLY = r"fork|/proc|megabytes|resource|sched_|os\.kill"

PRELUDE = """
import asyncio, faulthandler, os, pickle, signal, sys, threading, time, warnings
import numpy as np
import corten, models
faulthandler.enable()
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
ENDLESS = {"n": 2**60}

def megabytes(field="RssAnon", file="status"):
    lines = open(f"/proc/self/{file}").read().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":")) / 1024

def raises(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")

def on_thread_error(failure):
    threading.__excepthook__(failure)
    if failure.exc_type is AssertionError:
        os._exit(1)
threading.excepthook = on_thread_error

def in_fork(function):
    if (pid := os.fork()) == 0:
        function()
        sys.exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
"""


def run(code, *, status=0, limit=60, env=(), cwd=None, prelude=PRELUDE, quiet=True):
    """Give what `code` printed. It must exit with `status`, and write no errors if `quiet`."""
    if sys.platform != "linux" and re.search(LINUX_ONLY, prelude.removeprefix(PRELUDE) + code):
        pytest.skip("needs Linux")
    process = subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parent), **dict(env)},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        out, errors = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGABRT) if os.name == "posix" else process.kill()
        raise AssertionError(f"hung:\n{process.communicate()[1]}") from None
    assert process.returncode == status, errors
    assert not (quiet and errors), errors
    return out.strip()
