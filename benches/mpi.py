"""What counting and tracing cost an MPI job, and how fast a large job's recordings merge.

Run as `python -m benches.mpi [calls] [slowdown] [memory] [merge]`. Jobs have two ranks, on shared memory.
"""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benches.common import ROOT, SPY, Row, built, example, main

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]


def run(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def record(*options: str) -> list[str]:
    return [SPY, "record", "--force", "-o", "run.mspy", *options, "--"]


def lammps(steps: int) -> list[str]:
    variables = ["-var", "fill", "16", "-var", "width", "16", "-var", "steps", str(steps)]
    return ["lmp", "-log", "none", *variables, "-in", str(ROOT / "fixtures/mpi/melt.lmp")]


def in_turns(commands: dict[str, list[str]], turns: int, pattern: str, folder: Path) -> dict[str, list[float]]:
    """The figure that each command prints, in each of several turns, so that all meet the same noise."""
    figures: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(turns):
        for name, command in commands.items():
            figures[name].append(float(re.findall(pattern, run(command, folder), re.MULTILINE)[0]))
    return figures


def calls(folder: Path) -> Iterator[Row]:
    """A round of ping-pong is four calls in a row. Sampling is on, as it always is."""
    job = [built("mpi/pingpong.openmpi"), "400000"]
    commands = {"bare": MPIRUN + job, "--mpi": record("--mpi") + MPIRUN + job}
    commands["--mpi-trace"] = record("--mpi-trace") + MPIRUN + job
    if shutil.which("eztrace"):
        commands["EZTrace"] = [*MPIRUN, "eztrace", "-t", "openmpi", *job]
    figures = in_turns(commands, 5, r"^[0-9.]+$", folder)
    bare = figures.pop("bare")
    yield "a call, bare", median(bare), "ns", None
    for name, times in figures.items():
        added = median(ns - bare_ns for ns, bare_ns in zip(times, bare, strict=True))
        yield f"added to a call by {name}", added, "ns", {"--mpi": 100, "--mpi-trace": 200}.get(name)


def slowdown(folder: Path) -> Iterator[Row]:
    """By LAMMPS's own timer of its loop."""
    job = MPIRUN + lammps(600)
    figures = in_turns({"bare": job, "--mpi": record("--mpi") + job}, 5, r"^Loop time of (\S+)", folder)
    ratios = sorted(100 * (ours / bare - 1) for bare, ours in zip(figures["bare"], figures["--mpi"], strict=True))
    yield "LAMMPS, 16,384 atoms, bare", median(figures["bare"]), "s", None
    yield f"slower with --mpi (from {ratios[0]:.1f} to {ratios[-1]:.1f})", median(ratios), "%", 2


def resident_mb(pid: int) -> float:
    """Of a process and its descendants."""
    try:
        children = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGESIZE") / 1e6 + sum(resident_mb(int(child)) for child in children)


def memory(folder: Path) -> Iterator[Row]:
    command = record("--mpi") + MPIRUN + [built("mpi/solver.openmpi"), "1000000", "0.006", "pcontrol"]
    sizes = []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            sizes.append(resident_mb(job.pid))
            time.sleep(0.05)
    summary = json.loads(run([SPY, "report", "run.mspy", "-f", "json"], folder))["mpi"]
    assert summary["iterations"] == 1_000_000 and not summary["notes"], summary
    first, second = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    yield "recorder and job, peak in the first half of a million iterations", first, "MB", None
    yield "growth in the second half", 100 * (second / first - 1), "%", 10


def merge(folder: Path) -> Iterator[Row]:
    """Each recording is that of a real rank of LAMMPS, with its samples and its calls by iteration."""
    recorder = [SPY, "record", "--iteration", "LAMMPS_NS::Neighbor::decide", "-o", "two", "--"]
    run(MPIRUN + recorder + lammps(2000), folder)
    (folder / "many").mkdir()
    run([example("many_ranks"), str(min((folder / "two").iterdir())), "1024", str(folder / "many")], ROOT)
    start = time.perf_counter()
    table = run([SPY, "report", "many", "-f", "mpi"], folder)
    assert "1024 ranks, counted, 2000 iterations" in table, table
    yield "merging 1,024 recordings of 2,000 iterations", time.perf_counter() - start, "s", 5


if __name__ == "__main__":
    main(calls, slowdown, memory, merge)
