"""What sampling a Modelly model costs, and how true the stacks are, beside other profilers in the same run.

Run as `python -m benches.peers [cost] [throughput] [fastest] [start]`. `ONLY=REGEX` picks profilers, and `ROUNDS=N`
says how often each is measured; profilers take turns, so that all meet the same noise.
"""

import json
import os
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

from benches.common import (
    ROOT,
    ROUNDS,
    SPY,
    TOOLS,
    Row,
    cpu_seconds,
    growth,
    main,
    peak_megabytes,
    print_table,
    running,
    sampling,
)

WARM_UP_S = 0.8


@dataclass(frozen=True)
class Profiler:
    name: str
    python: str
    # With {pid}, {rate}, {interval} and {seconds}; it writes to `out`.
    template: str

    def command(self, pid: int, rate: int, seconds: float = 3600) -> list[str]:
        return self.template.format(pid=pid, rate=rate, interval=10**6 // rate, seconds=seconds).split()

    def stacks(self, folder: Path) -> Counter[str]:
        """Ticks by stack, root first."""
        if self.name.startswith("perf"):
            return Counter()
        if self.template.startswith(SPY):
            command = [SPY, "report", "out", "-f", "folded", "--no-native"]
        elif self.name == "Austin":
            command = [f"{TOOLS}/3.13/bin/mojo2austin", "out", "/dev/stdout"]
        else:
            command = ["cat", "out"]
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
    Profiler("profiling.sampling --blocking", "3.15", TACHYON + " --blocking {pid}"),
    Profiler("profiling.sampling", "3.15", TACHYON + " {pid}"),
    Profiler("py-spy", "3.13", PY_SPY),
    Profiler("py-spy --native", "3.13", PY_SPY + " --native"),
    Profiler("py-spy --nonblocking", "3.13", PY_SPY + " --nonblocking"),
    Profiler("Austin", "3.13", f"{TOOLS}/3.13/bin/austin" + " -p {pid} -i {interval} -x {seconds} -o out"),
    Profiler(
        "perf (no Python frames)",
        "3.13",
        "perf record -e cpu-clock -g --call-graph dwarf -F {rate} -p {pid} -o out -- sleep {seconds}",
    ),
]


def profilers() -> list[Profiler]:
    wanted = [profiler for profiler in PROFILERS if re.search(os.environ.get("ONLY", ""), profiler.name)]
    installed = [profiler for profiler in wanted if shutil.which(profiler.template.split()[0])]
    return [profiler for profiler in installed if "bpf" not in profiler.name or os.geteuid() == 0]


def meter(profiler: Profiler, folder: Path, mode: str) -> list[str | Path]:
    return [TOOLS / profiler.python / "bin/python", ROOT / "fixtures/sampling/meter.py", folder / "count", mode]


def never_existed(stack: str) -> bool:
    """Whether a stack mixes the two chains of calls, or skips a link of one."""
    links = re.findall(r"\b(ant|bee)_(\d)\b", stack)
    return bool(links) and (
        links != [(links[0][0], str(depth)) for depth in range(len(links))] or "shuffle_do" not in stack
    )


def cost(folder: Path) -> Iterator[Row]:
    """At 1 kHz: the gaps that the target sees in its own clock, less those that it sees unprofiled."""
    seen: dict[Profiler, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for profiler in profilers():
            with running(meter(profiler, folder, "gaps")) as pid:
                quiet = growth(folder / "count", 3)
                with sampling(profiler.command(pid, 1000), folder) as process:
                    time.sleep(WARM_UP_S)
                    start, used = time.monotonic(), cpu_seconds(process.pid)
                    seen[profiler]["loss"].append((growth(folder / "count", 5) - quiet) / 1e6)
                    seen[profiler]["cpu"].append(100 * (cpu_seconds(process.pid) - used) / (time.monotonic() - start))
                    seen[profiler]["memory"].append(peak_megabytes(process.pid))
                    stopped = time.monotonic()
                seen[profiler]["stop"].append(1000 * (time.monotonic() - stopped))
    table = [["at 1 kHz", "loses µs/tick", "CPU %", "MB", "stop ms", "never existed %", "missing %", "bytes/sample"]]
    for profiler, figures in seen.items():
        with running(meter(profiler, folder, "steps")) as pid:
            subprocess.run(profiler.command(pid, 1000, 3), cwd=folder, capture_output=True)
        stacks = profiler.stacks(folder)
        false = sum(ticks for stack, ticks in stacks.items() if never_existed(stack))
        truth = [100 * false / max(stacks.total(), 1), max(0, 100 - stacks.total() / 30)]
        cells = [f"{median(values):.1f}" for values in figures.values()] + [
            f"{it:.1f}" if stacks else "-" for it in truth
        ]
        table.append([profiler.name, *cells, f"{(folder / 'out').stat().st_size / (stacks.total() or 3000):.1f}"])
    print_table(table)

    figure = {profiler.name: {name: median(values) for name, values in it.items()} for profiler, it in seen.items()}
    for ours, peer, most in [
        ("modelly-spy bpf, 3.15", "profiling.sampling --blocking", 0.5),
        ("modelly-spy ptrace, 3.13", "py-spy", 1 / 3),
    ]:
        if ours in figure and peer in figure:
            yield f"{ours}: loss over that of {peer}", figure[ours]["loss"] / figure[peer]["loss"], "times", most
    for name in filter(lambda name: name.startswith("modelly-spy"), figure):
        yield f"{name}: own CPU", figure[name]["cpu"], "%", 1.5 if "bpf" in name else 6
        yield f"{name}: resident, with numpy, scipy and pandas loaded", figure[name]["memory"], "MB", 60


def throughput(folder: Path) -> Iterator[Row]:
    """Steps a second at the default rate, each window against the unprofiled ones before and after it."""
    table = [["at 199 Hz", "throughput lost %", "quartiles"]]
    lost: dict[str, float] = {}
    for profiler in profilers():
        with running(meter(profiler, folder, "steps")) as pid:
            before, shares = growth(folder / "count", 2), []
            for _ in range(2 * ROUNDS):
                with sampling(profiler.command(pid, 199), folder):
                    time.sleep(WARM_UP_S / 2)
                    profiled = growth(folder / "count", 3)
                after = growth(folder / "count", 2)
                shares.append(100 - 200 * profiled / (before + after))
                before = after
        low, lost[profiler.name], high = quantiles(shares)
        table.append([profiler.name, f"{lost[profiler.name]:.1f}", f"{low:.1f} to {high:.1f}"])
    print_table(table)
    yield from ((f"{name}: throughput lost", it, "%", 1) for name, it in lost.items() if name.startswith("modelly-spy"))


def fastest(folder: Path) -> Iterator[Row]:
    """The samples a second that come of asking for 20,000."""
    for profiler in profilers():
        with running(meter(profiler, folder, "steps")) as pid, sampling(profiler.command(pid, 20_000, 2), folder):
            time.sleep(2.6)
        if stacks := profiler.stacks(folder):
            yield f"{profiler.name}: highest rate", stacks.total() / 2000, "kHz", None


def start(folder: Path) -> Iterator[Row]:
    """The life of a recorder that takes a few samples and exits: more than the time to its first."""
    for profiler in filter(lambda profiler: profiler.template.startswith(SPY), profilers()):
        with running(meter(profiler, folder, "steps")) as pid:
            times = []
            for _ in range(3 * ROUNDS):
                began = time.monotonic()
                subprocess.run(profiler.command(pid, 1000, 0.004), cwd=folder, capture_output=True)
                times.append(1000 * (time.monotonic() - began))
            report = subprocess.run([SPY, "report", "out", "-f", "json"], cwd=folder, capture_output=True, check=True)
            assert json.loads(report.stdout)["samples"] > 0
        yield f"{profiler.name}: start, first samples and exit", median(times), "ms", 100


if __name__ == "__main__":
    main(cost, throughput, fastest, start)
