"""What the daemon costs its host, its targets and its disk. It takes root, for a pid namespace of its own."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from benches.common import (
    ROOT,
    SPY,
    TOOLS,
    Row,
    built,
    cpu_percent,
    generate,
    growth,
    isolate,
    main,
    peak_megabytes,
    running,
    sampling,
)

PYTHON = TOOLS / "3.13/bin/python"
ENGINES = {"bpf": 0.5, "ptrace": 3}
SIMULATIONS = 32
FLUSH_S = 5
HOUR_S = 3600
START_S = 1_770_000_000


@contextmanager
def daemon(folder: Path, *options: str) -> Iterator[int]:
    with sampling([SPY, "daemon", "--dir", "store", *options], folder) as process:
        yield process.pid


def stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.mspy"))


@contextmanager
def flocks(nap_s: float) -> Iterator[None]:
    command = [str(PYTHON), str(ROOT / "fixtures/daemon/flocks.py"), str(SIMULATIONS), "modelly", "200", str(nap_s)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, process_group=0) as parent:
        try:
            assert parent.stdout and all(parent.stdout.readline() for _ in range(SIMULATIONS)) and parent.wait() == 0
            yield
        finally:
            os.killpg(parent.pid, signal.SIGKILL)


def cost(folder: Path) -> Iterator[Row]:
    """With fewer cores than models, busy ones give few samples. Ones that nap give one each at every tick."""
    for kind, nap_s in (("busy", 0), ("napping", 0.02)):
        with flocks(nap_s):
            for engine, most in ENGINES.items():
                with daemon(folder, "--engine", engine) as pid:
                    time.sleep(2)
                    percent = cpu_percent(pid, lambda: time.sleep(2 * FLUSH_S))
                    yield f"{engine}, {SIMULATIONS} {kind} models: own CPU", percent, "% core", most
                    yield f"{engine}, {SIMULATIONS} {kind} models: own memory", peak_megabytes(pid), "MB", 100


def loss(folder: Path) -> Iterator[Row]:
    with running([PYTHON, ROOT / "fixtures/sampling/meter.py", folder / "count", "gaps"]):
        noise = abs(growth(folder / "count", 5) - growth(folder / "count", 5)) / 1e7
        yield "between two readings without the daemon: the noise in the next two", noise, "%", None
        for engine in ENGINES:
            alone = growth(folder / "count", 5)
            with daemon(folder, "--engine", engine):
                time.sleep(0.5)
                yield f"{engine}: taken from a target", (growth(folder / "count", 7) - alone) / 1e7, "%", 0.1


def day(folder: Path) -> Iterator[Row]:
    """A real model for the seconds in which new stacks come fastest, so that a day comes out too large if anything."""
    model: list[str | Path] = [PYTHON, ROOT / "fixtures/daemon/flock.py", "modelly", "5000"]
    with running(model), daemon(folder):
        time.sleep(FLUSH_S + 1)
        first = stored_bytes(folder)
        time.sleep(FLUSH_S)
        a_second = (stored_bytes(folder) - first) / FLUSH_S
    # Each hour's file starts afresh, and holds its definitions twice.
    yield "a model's day, from its first seconds", 24 * (2 * first + HOUR_S * a_second) / 1e6, "MB", 20


def churn(folder: Path) -> Iterator[Row]:
    """Each process lasts long enough to be found."""
    passing, seen = [built("daemon/passing"), "2500", "625", "1.5"], []
    with daemon(folder, "--match", "^brief ") as pid:
        for _ in range(4):
            subprocess.run(passing, check=True)
            time.sleep(FLUSH_S)
            seen.append((peak_megabytes(pid), len(os.listdir(f"/proc/{pid}/fd"))))
    yield "of 10,000 short processes: recorded", len(list(folder.rglob("*.mspy"))) / 100, "%", None
    yield "peak memory after 5,000", seen[1][0], "MB", 100
    yield "peak memory after 10,000", seen[3][0], "MB", round(1.1 * seen[1][0], 1)
    yield "descriptors after 10,000, over those after 5,000", seen[3][1] - seen[1][1], "", 0


def week(folder: Path) -> Iterator[Row]:
    for start in range(START_S, START_S + 168 * HOUR_S, HOUR_S):
        name = (
            f"20260202T024000Z-1000-synthetic.py@{datetime.fromtimestamp(start, UTC):%Y%m%dT%H%M%S}.000Z+{HOUR_S}.mspy"
        )
        generate(folder / name, samples=19 * HOUR_S, rate=19, stacks=2000, batch_seconds=FLUSH_S, start=start)
    since, until = (datetime.fromtimestamp(START_S + hours * HOUR_S, UTC).isoformat() for hours in (100.5, 101.5))
    began = time.monotonic()
    subprocess.run([SPY, "report", folder, "--since", since, "--until", until], check=True, capture_output=True)
    yield "one hour out of a generated week", time.monotonic() - began, "s", 1


if __name__ == "__main__":
    isolate("benches.daemon")
    main(cost, loss, day, churn, week)
