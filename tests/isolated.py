"""Runs Ray where it can reach nothing: in a network namespace that has only loopback."""

import os
import subprocess
import sys
from pathlib import Path

UNSHARE = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-rn"]


def is_possible():
    return subprocess.run([*UNSHARE, "ip", "link"], capture_output=True).returncode == 0


def python(*arguments, **env):
    """Give what the program printed."""
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "HF_HUB_OFFLINE": "1",
    }
    done = subprocess.run(
        [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parent), **quiet, **env},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
