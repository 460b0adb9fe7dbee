"""What the benchmarks share: running targets and profilers, and printing figures beside their goals."""

import os
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SPY = os.environ.get("MODELLY_SPY", str(ROOT / "target/release/modelly-spy"))
TOOLS = Path(os.environ.get("MODELLY_SPY_TOOLS", "/var/tmp/modelly-spy-tools"))
WINDOW_S = 0.25

# What was measured, its value, its unit, and the most that it may be.
Row = tuple[str, float, str, float | None]


def built(name: str) -> str:
    """Has the Makefile build a fixture."""
    subprocess.run(["make", "-s", f"target/fixtures/{name}"], cwd=ROOT, check=True)
    return str(ROOT / "target/fixtures" / name)


@contextmanager
def running(command: Sequence[str | Path]) -> Iterator[int]:
    """The pid of a target that has said that it is ready."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, process_group=0) as target:
        try:
            assert target.stdout and target.stdout.readline() == b"up\n"
            yield target.pid
        finally:
            os.killpg(target.pid, signal.SIGKILL)


@contextmanager
def sampling(command: Sequence[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A profiler that is ended as Ctrl-C would, and waited for."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as profiler:
        try:
            yield profiler
        finally:
            profiler.send_signal(signal.SIGINT)


def growth(counter: Path, windows: int) -> float:
    """By how much a second the number in a target's file grows: the median of some short windows."""
    readings = []
    for index in range(windows + 1):
        time.sleep(WINDOW_S if index else 0)
        readings.append((time.monotonic(), struct.unpack("q", counter.read_bytes())[0]))
    rates: list[float] = [(b - a) / (t - s) for (s, a), (t, b) in zip(readings, readings[1:], strict=False)]
    return statistics.median(rates)


def cpu_seconds(pid: int) -> float:
    """The time that a process's threads have spent on a core."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ", flush=True)


def main(*parts: Callable[[Path], Iterable[Row]]) -> None:
    """Runs the parts that the command line names, or all, each in an empty folder."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                for what, value, unit, most in part(Path(folder)):
                    verdict = "" if most is None else f"at most {most:g}: {'met' if value <= most else 'MISSED'}"
                    print(f"{what:<68}{value:>9.3g} {unit:<8}{verdict}", flush=True)
