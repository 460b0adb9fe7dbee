"""What sampling native programs costs, beside `perf record --call-graph dwarf` in the same run.

Run as `python -m benches.native [loss] [lammps] [dwarf] [fast] [processes]`.
"""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benches.common import ROOT, ROUNDS, SPY, TOOLS, Row, built, growth, main, peak_megabytes, running, sampling

OURS = [SPY, "record", "--force", "-o", "run.mspy"]
PERF = ["perf", "record", "-e", "cpu-clock", "--call-graph", "dwarf", "-F", "1000", "-o", "perf.data"]
INFERNO = TOOLS / "inferno/bin"
RENDER = f"perf script -i perf.data | {INFERNO}/inferno-collapse-perf | {INFERNO}/inferno-flamegraph > perf.svg"


def lammps_command(steps: int, width: int = 10) -> list[str]:
    variables = ["-var", "fill", "10", "-var", "width", str(width), "-var", "steps", str(steps)]
    return ["lmp", "-log", "none", "-screen", "none", *variables, "-in", str(ROOT / "fixtures/mpi/melt.lmp")]


def loss(folder: Path) -> Iterator[Row]:
    """The gaps that a target sees in its own clock at 1 kHz, less those that it sees unprofiled."""
    ours = [*OURS, "-r", "1000", "--engine"]
    cases = {"perf record": (PERF, 0)} | {
        f"{engine}, {idle} idle threads": ([*ours, engine], idle) for engine in ("perf", "ptrace") for idle in (0, 200)
    }
    seen: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, (command, idle) in cases.items():
            with running([built("sampling/gaps"), folder / "count", str(idle)]) as pid:
                quiet = growth(folder / "count", 3)
                with sampling([*command, "-p", str(pid)], folder):
                    time.sleep(0.5)
                    seen[name].append((growth(folder / "count", 5) - quiet) / 1e6)
    lost = {name: median(values) for name, values in seen.items()}
    yield from ((f"{name}: the target loses", value, "µs/tick", None) for name, value in lost.items())
    yield (
        "perf engine: loss over that of perf record",
        lost["perf, 0 idle threads"] / lost["perf record"],
        "times",
        1.15,
    )
    for engine in "perf", "ptrace":
        ratio = lost[f"{engine}, 200 idle threads"] / lost[f"{engine}, 0 idle threads"]
        yield f"{engine} engine: loss with 200 idle threads over that with none", ratio, "times", 1.1


def from_exit_to_picture(profiler: list[str], target: list[str], then: str, folder: Path) -> float:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(target, cwd=folder, stdout=quiet) as process:
        with subprocess.Popen([*profiler, "-p", str(process.pid)], cwd=folder, stdout=quiet, stderr=quiet):
            assert process.wait() == 0
            exited = time.monotonic()
    subprocess.run(then, shell=True, cwd=folder, check=True, stderr=quiet)
    return time.monotonic() - exited


def to_picture(name: str, target: list[str], folder: Path) -> Iterator[Row]:
    ours = from_exit_to_picture([*OURS, "-r", "1000", "-o", "run.svg"], target, "true", folder)
    yield f"{name}: from exit to flame graph", 1000 * ours, "ms", None
    if shutil.which("perf") and INFERNO.is_dir():
        theirs = from_exit_to_picture(PERF, target, RENDER, folder)
        yield f"{name}: the same with perf and inferno", theirs, "s", None
        yield f"{name}: our time over theirs", ours / theirs, "times", 0.1
        sizes = [(folder / file).stat().st_size for file in ("run.mspy", "perf.data")]
        yield f"{name}: our recording's size over theirs ({sizes[1] / 1e6:.0f} MB)", sizes[0] / sizes[1], "times", 0.01


def lammps(folder: Path) -> Iterator[Row]:
    yield from to_picture("LAMMPS", lammps_command(2500), folder)


def dwarf(folder: Path) -> Iterator[Row]:
    yield from to_picture("100 MB of DWARF", [built("symbols/huge"), "3"], folder)


def fast(folder: Path) -> Iterator[Row]:
    subprocess.run([*OURS, "-r", "10000", "--", *lammps_command(1500)], cwd=folder, capture_output=True, check=True)
    report = json.loads(subprocess.check_output([SPY, "report", "run.mspy", "-f", "json"], cwd=folder))
    yield f"LAMMPS at 10 kHz: lost beside {report['samples']} samples", sum(report["lost"].values()), "ticks", 0


def processes(folder: Path) -> Iterator[Row]:
    peaks = []
    for count in 1, 64:
        script = f"for n in $(seq {count}); do {built('sampling/split-c-gcc')} & done; wait"
        with running(["sh", "-c", script]) as pid, sampling([*OURS, "-p", str(pid)], folder) as recorder:
            time.sleep(3)
            peaks.append(peak_megabytes(recorder.pid))
        yield f"{count} processes of one program: resident", peaks[-1], "MB", None
    yield "64 processes: memory over that for one", peaks[1] / peaks[0], "times", 2


if __name__ == "__main__":
    main(loss, lammps, dwarf, fast, processes)
