"""What sampling a Modelly model costs, and how true the stacks are, beside other profilers in the same run.

Run as `python -m benches.peers`. `ONLY=REGEX` picks profilers, and `ROUNDS=N` says how often each is measured. They
take turns, so that all meet the same noise.
"""

import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from benches.common import (
    ROOT,
    ROUNDS,
    SPY,
    TOOLS,
    Row,
    cpu_percent,
    growth,
    main,
    peak_megabytes,
    print_table,
    running,
    sampling,
)
from benches.native import RENDER

WARM_UP_S = 0.8


@dataclass(frozen=True)
class Profiler:
    name: str
    python: str
    # With {pid}, {rate}, {interval} and {seconds}; it writes to `out`.
    template: str

    def command(self, pid: int, rate: int, seconds: float = 3600) -> list[str]:
        return self.template.format(pid=pid, rate=rate, interval=10**6 // rate, seconds=seconds).split()

    def output(self, folder: Path) -> Path:
        return folder / ("perf.data" if self.name.startswith("perf") else "out")

    def stacks(self, folder: Path) -> Counter[str]:
        """Ticks by stack, root first."""
        if "no Python frames" in self.name:
            return Counter()
        is_ours = self.template.startswith(SPY)
        command = [SPY, "report", "out", "-f", "folded", "--no-native"] if is_ours else ["cat", "out"]
        stacks: Counter[str] = Counter()
        for line in subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.splitlines():
            if "<module>" in line:
                stack, ticks = line.rsplit(" ", 1)
                stacks[stack] += 1 if self.name == "Austin" else int(ticks)
        return stacks


OURS = SPY + " record -p {pid} -r {rate} -d {seconds} --force -f recording -o out --engine "
PY_SPY = f"{TOOLS}/3.13/bin/py-spy" + " record -p {pid} -r {rate} -d {seconds} -f raw -o out"
TACHYON = f"{TOOLS}/3.15/bin/python" + " -m profiling.sampling attach -r {rate} -d {seconds} --collapsed -o out"
PROFILERS = [
    Profiler("modelly-spy bpf, 3.13", "3.13", OURS + "bpf"),
    Profiler("modelly-spy ptrace, 3.13", "3.13", OURS + "ptrace"),
    Profiler("modelly-spy bpf, 3.15", "3.15", OURS + "bpf"),
    Profiler("modelly-spy ptrace, 3.15", "3.15", OURS + "ptrace"),
    Profiler("modelly-spy perf (no Python frames)", "3.13", OURS + "perf"),
    Profiler("profiling.sampling --blocking", "3.15", TACHYON + " --blocking {pid}"),
    Profiler("profiling.sampling", "3.15", TACHYON + " {pid}"),
    Profiler("py-spy", "3.13", PY_SPY),
    Profiler("py-spy --native", "3.13", PY_SPY + " --native"),
    Profiler("py-spy --nonblocking", "3.13", PY_SPY + " --nonblocking"),
    Profiler("Austin", "3.13", f"{TOOLS}/austin/bin/austin" + " -p {pid} -i {interval} -x {seconds} -o out"),
    Profiler(
        "perf and inferno (no Python frames)",
        "3.13",
        "perf record -e cpu-clock -g --call-graph dwarf -F {rate} -p {pid} -o perf.data -- sleep {seconds}",
    ),
]


def profilers() -> list[Profiler]:
    wanted = [profiler for profiler in PROFILERS if re.search(os.environ.get("ONLY", ""), profiler.name)]
    installed = [profiler for profiler in wanted if shutil.which(profiler.template.split()[0])]
    return [profiler for profiler in installed if "bpf" not in profiler.name or os.geteuid() == 0]


def meter(profiler: Profiler, folder: Path, *words: str) -> list[str | Path]:
    return [TOOLS / profiler.python / "bin/python", ROOT / "fixtures/sampling/meter.py", folder / "count", *words]


def never_existed(stack: str) -> bool:
    """Whether a stack mixes the two chains of calls, or skips a link of one."""
    links = re.findall(r"\b(ant|bee)_(\d)\b", stack)
    return bool(links) and (
        links != [(links[0][0], str(depth)) for depth in range(len(links))] or "shuffle_do" not in stack
    )


# A profiler's readings, by column.
Figures = defaultdict[str, list[float]]
COLUMNS = ["loses µs/tick", "throughput lost %", "CPU %", "MB", "never existed %", "missing %"]
COLUMNS += ["most kHz", "first ms", "stop ms", "bytes/sample"]


def cost(profiler: Profiler, folder: Path, figures: Figures, rate: int = 1000, depth: int = 0) -> None:
    """The gaps that the target sees in its own clock, less those that it sees unprofiled."""
    with running(meter(profiler, folder, "gaps", str(depth))) as pid:
        quiet, gaps = growth(folder / "count", 3), []
        with sampling(profiler.command(pid, rate), folder) as process:
            time.sleep(WARM_UP_S)
            figures["CPU %"].append(cpu_percent(process.pid, lambda: gaps.append(growth(folder / "count", 5))))
            figures["MB"].append(peak_megabytes(process.pid))
            stopped = time.monotonic()
    if profiler.name.startswith("perf"):
        subprocess.run(RENDER, shell=True, cwd=folder, check=True, capture_output=True)
    figures["stop ms"].append(1000 * (time.monotonic() - stopped))
    figures["loses µs/tick"].append((gaps[0] - quiet) / rate / 1000)


def truth(profiler: Profiler, folder: Path, figures: Figures) -> None:
    """Three seconds at 1 kHz, and two in which 20 kHz are asked for."""
    with running(meter(profiler, folder, "steps")) as pid:
        subprocess.run(profiler.command(pid, 1000, 3), cwd=folder, capture_output=True)
        stacks = profiler.stacks(folder)
        figures["bytes/sample"].append(profiler.output(folder).stat().st_size / (stacks.total() or 3000))
        if stacks:
            false = sum(ticks for stack, ticks in stacks.items() if never_existed(stack))
            figures["never existed %"].append(100 * false / stacks.total())
            figures["missing %"].append(max(0, 100 - stacks.total() / 30))
            began = time.monotonic()
            subprocess.run(profiler.command(pid, 20_000, 2), cwd=folder, capture_output=True)
            # One that falls behind may go on until it has taken all its samples.
            seconds = max(2, time.monotonic() - began - 0.5)
            figures["most kHz"].append(profiler.stacks(folder).total() / seconds / 1000)


def first_sample(profiler: Profiler, folder: Path, figures: Figures) -> None:
    """The end of the earliest slot that is in the profile."""
    with running(meter(profiler, folder, "slots")) as pid:
        os.kill(pid, signal.SIGUSR1)
        subprocess.run(profiler.command(pid, 1000, 1), cwd=folder, capture_output=True)
    if slots := re.findall(r"\bslot_(\d+)", " ".join(profiler.stacks(folder))):
        figures["first ms"].append(5 * (1 + min(map(int, slots))))


def throughput(
    counter: Path, profiling: Callable[[], AbstractContextManager[object]], figures: Figures, stretches: int = 3
) -> None:
    """Steps a second, each stretch against the unprofiled ones before and after it."""
    before = growth(counter, 2)
    for _ in range(stretches):
        with profiling():
            time.sleep(WARM_UP_S / 2)
            profiled = growth(counter, 2)
        after = growth(counter, 2)
        figures["throughput lost %"].append(100 - 200 * profiled / (before + after))
        before = after


def default_rate(profiler: Profiler, folder: Path, figures: Figures) -> None:
    """Ours and the closest peer lose about as much as one stretch differs from the next, so they get more stretches."""
    stretches = 12 if re.search("modelly-spy|--blocking", profiler.name) else 3
    with running(meter(profiler, folder, "steps")) as pid:
        throughput(folder / "count", lambda: sampling(profiler.command(pid, 199), folder), figures, stretches)


@contextmanager
def modelly_profile(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGUSR2)
    yield
    os.kill(pid, signal.SIGUSR2)


def cell(column: str, readings: list[float]) -> str:
    if column.startswith("throughput") and readings:
        return "{1:.1f} ({0:.1f} to {2:.1f})".format(*quantiles(readings))
    return f"{median(readings):.1f}" if readings else "-"


def table(folder: Path) -> Iterator[Row]:
    seen: dict[str, Figures] = defaultdict(lambda: defaultdict(list))
    for turn in range(ROUNDS):
        for profiler in profilers():
            for part in [cost, default_rate, first_sample] + ([] if turn else [truth]):
                part(profiler, folder, seen[profiler.name])
        with running(meter(PROFILERS[0], folder, "steps")) as pid:
            throughput(folder / "count", lambda: modelly_profile(pid), seen["modelly.profile (no stacks)"])
    print_table([["", *COLUMNS]] + [[name, *(cell(it, seen[name][it]) for it in COLUMNS)] for name in seen])

    for ours, peer, most in [
        ("modelly-spy bpf, 3.15", "profiling.sampling --blocking", 0.5),
        ("modelly-spy ptrace, 3.13", "py-spy", 1 / 3),
    ]:
        if ours in seen and peer in seen:
            ratio = median(seen[ours]["loses µs/tick"]) / median(seen[peer]["loses µs/tick"])
            yield f"{ours}: loss over that of {peer}", ratio, "times", most
    for name in filter(lambda name: name.startswith("modelly-spy"), seen):
        goals = {"loses µs/tick": 43, "CPU %": 6} if "ptrace" in name else {"loses µs/tick": 21, "CPU %": 1.5}
        for column, most in (goals | {"throughput lost %": 1, "MB": 60, "first ms": 100}).items():
            if seen[name][column]:
                yield f"{name}: {column}", median(seen[name][column]), "", most


def deep(folder: Path) -> Iterator[Row]:
    """At the default rate, on an agent that has recurred."""
    for depth in 100, 1000:
        seen: dict[str, Figures] = defaultdict(lambda: defaultdict(list))
        for _ in range(ROUNDS):
            for profiler in filter(lambda it: re.search(", 3.15| --blocking|^py-spy$", it.name), profilers()):
                cost(profiler, folder, seen[profiler.name], 199, depth)
        for name, figures in seen.items():
            what = f"{depth} deep, {name} ({median(figures['CPU %']):.1f}% CPU)"
            yield what, median(figures["loses µs/tick"]), "µs/tick", None


if __name__ == "__main__":
    main(table, deep)
