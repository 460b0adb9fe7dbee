"""What the benchmarks share: running targets and profilers, and printing figures beside their goals."""

import os
import select
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SPY = os.environ.get("MODELLY_SPY", str(ROOT / "target/release/modelly-spy"))
TOOLS = Path(os.environ.get("MODELLY_SPY_TOOLS", "/var/tmp/modelly-spy-tools"))
ROUNDS = int(os.environ.get("ROUNDS", 3))
WINDOW_S = 0.25

# What was measured, its value, its unit, and the most that it may be.
Row = tuple[str, float, str, float | None]


def isolate(module: str) -> None:
    """Starts again as the first process of a pid namespace. The daemon samples whatever it finds."""
    if os.getpid() != 1:
        unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp(unshare[0], [*unshare, sys.executable, "-m", module, *sys.argv[1:]])


def built(name: str) -> str:
    """Has the Makefile build a fixture."""
    subprocess.run(["make", "-s", f"target/fixtures/{name}"], cwd=ROOT, check=True)
    return str(ROOT / "target/fixtures" / name)


@cache
def example(name: str) -> str:
    """Has cargo build one of the generators."""
    subprocess.run(["cargo", "build", "-q", "--release", "--locked", "--example", name], cwd=ROOT, check=True)
    return str(ROOT / "target/release/examples" / name)


def generate(path: Path, **options: int) -> Path:
    """Writes a made-up recording."""
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    subprocess.run([example("synthetic_recording"), path, *words], check=True)
    return path


@contextmanager
def started(command: Sequence[str | Path]) -> Iterator[subprocess.Popen[bytes]]:
    """A target that has said that it is ready. It is killed afterwards, with its children."""
    environment, pipe = os.environ | {"OPENBLAS_NUM_THREADS": "1"}, subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, process_group=0) as target:
        try:
            assert target.stdout and target.stdout.readline() == b"up\n", command
            yield target
        finally:
            with suppress(ProcessLookupError):
                os.killpg(target.pid, signal.SIGKILL)


@contextmanager
def running(command: Sequence[str | Path]) -> Iterator[int]:
    """The pid of such a target."""
    with started(command) as target:
        yield target.pid


def measure(*command: str | Path) -> tuple[float, float]:
    """The seconds and the megabytes that a command takes."""
    with tempfile.TemporaryFile() as messages:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=messages)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        assert child.returncode == 0, os.pread(messages.fileno(), 1000, 0)
    return seconds, usage.ru_maxrss * 1024 / 1e6


@contextmanager
def sampling(command: Sequence[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A profiler that is ended as Ctrl-C would, and waited for."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as profiler:
        try:
            yield profiler
        finally:
            profiler.send_signal(signal.SIGINT)


@dataclass
class Terminal:
    """Our end of a command's terminal."""

    pid: int
    descriptor: int

    def read(self, seconds: float) -> bytes:
        """What the command draws in that time."""
        end, drawn = time.monotonic() + seconds, b""
        while select.select([self.descriptor], [], [], max(end - time.monotonic(), 0))[0]:
            drawn += os.read(self.descriptor, 1 << 16)
        return drawn


@contextmanager
def in_terminal(command: Sequence[str | Path]) -> Iterator[Terminal]:
    """A command in a terminal of 120 by 40. It is killed afterwards."""
    pid, descriptor = os.forkpty()
    if pid == 0:
        termios.tcsetwinsize(0, (40, 120))
        os.execvpe(command[0], list(map(str, command)), os.environ | {"TERM": "xterm-256color"})
    try:
        yield Terminal(pid, descriptor)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(descriptor)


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


def cpu_percent(pid: int, meanwhile: Callable[[], object]) -> float:
    """The share of a core that a process uses while something is being done."""
    began, used = time.monotonic(), cpu_seconds(pid)
    meanwhile()
    return 100 * (cpu_seconds(pid) - used) / (time.monotonic() - began)


def status_field(pid: int, name: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{name}:")[1].split()[0])


def peak_megabytes(pid: int) -> float:
    return status_field(pid, "VmHWM") * 1024 / 1e6


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ", flush=True)


def report(rows: Iterable[Row]) -> bool:
    """Prints figures beside their goals, and says whether all were met."""
    all_met = True
    for what, value, unit, most in rows:
        all_met &= most is None or value <= most
        verdict = "" if most is None else f"at most {most:.3g}: {'met' if value <= most else 'MISSED'}"
        print(f"{what:<72}{value:>9{'.0f' if abs(value) >= 100 else '.3g'}} {unit:<9}{verdict}", flush=True)
    return all_met


def main(*parts: Callable[[Path], Iterable[Row]]) -> None:
    """Runs the parts that the command line names, or all, each in an empty folder."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                report(part(Path(folder)))
