"""Timing a whole process."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

# A child's peak memory starts from its parent's size, so a small parent stands between.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
wall = time.perf_counter() - start
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6]))
sys.exit(status)
"""


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    peak_mb: float


def measure(command: Sequence[object]) -> Timing:
    os.sync()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        text=True,
        env={**os.environ, "RUNTIME__DLTHUB_TELEMETRY": "false"},
    )
    if done.returncode:
        raise SystemExit(f"{command[:2]} failed:\n{done.stderr[-3000:]}")
    return Timing(*json.loads(done.stdout))


def summarise(timings: Sequence[Timing]) -> Timing:
    """The median times, and the highest peak."""
    return Timing(
        statistics.median(timing.wall for timing in timings),
        statistics.median(timing.cpu for timing in timings),
        max(timing.peak_mb for timing in timings),
    )
