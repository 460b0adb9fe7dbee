"""What sampling a model costs, state and all, for a thousand agents and for a million, beside other profilers."""

import json
import os
import signal
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SPY = ROOT / "target/release/modelly-spy"
TOOLS = Path(os.environ.get("MODELLY_SPY_TOOLS", "/var/tmp/modelly-spy-tools"))
RATE_HZ = 1000
SETTLE_S = 0.4
WINDOW_S = 0.8
ROUNDS = 3
SIZES = (1_000, 1_000_000)


class Cost(NamedTuple):
    taken_us: float
    """From the target, for each tick."""
    cpu_percent: float


class Meter(NamedTuple):
    pid: int
    file: Path

    def lost_us(self) -> float:
        return float(struct.unpack("q", self.file.read_bytes())[0]) / 1e3

    def loss_in_window_us(self) -> float:
        before = self.lost_us()
        time.sleep(WINDOW_S)
        return self.lost_us() - before


@contextmanager
def meter(folder: Path, version: str, agents: int) -> Iterator[Meter]:
    file = folder / "gaps"
    command: list[str | Path] = [TOOLS / version / "bin/python", ROOT / "fixtures/model/meter.py", file, str(agents)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}) as child:
        try:
            assert child.stdout and child.stdout.readline() == b"up\n"
            yield Meter(child.pid, file)
        finally:
            child.kill()


def cpu_s(pid: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def cost(target: Meter, *command: str | Path) -> Cost:
    """The median cost of a profiler that runs until it is told to end."""
    alone_us = statistics.median(target.loss_in_window_us() for _ in range(ROUNDS - 1))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as profiler:
        time.sleep(SETTLE_S)
        before_s = cpu_s(profiler.pid)
        profiled_us = statistics.median(target.loss_in_window_us() for _ in range(ROUNDS))
        used_s = cpu_s(profiler.pid) - before_s
        profiler.send_signal(signal.SIGINT)
    return Cost((profiled_us - alone_us) / (WINDOW_S * RATE_HZ), 100 * used_s / (ROUNDS * WINDOW_S))


def ours(target: Meter, engine: str, agents: int) -> Cost:
    output = target.file.with_name("run.json")
    options = f"record --pid {target.pid} --rate {RATE_HZ} --engine {engine} --force -o"
    measured = cost(target, SPY, *options.split(), output)
    [model] = json.loads(output.read_text())["models"]
    assert model["agents_last"] == agents and model["steps_run"] > 50, "the model's state was not read"
    return measured


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def main() -> None:
    engines = ["bpf", "ptrace"] if os.geteuid() == 0 else ["ptrace"]
    costs: dict[tuple[str, int], Cost] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for agents in SIZES:
            with meter(folder, "3.13", agents) as target:
                costs.update({(engine, agents): ours(target, engine, agents) for engine in engines})
        with meter(folder, "3.13", SIZES[0]) as target:
            options = f"record --pid {target.pid} --rate {RATE_HZ} --format raw -o"
            py_spy = cost(target, TOOLS / "3.13/bin/py-spy", *options.split(), folder / "py-spy")
        with meter(folder, "3.15", SIZES[0]) as target:
            options = f"-m profiling.sampling attach --blocking -r {RATE_HZ} {target.pid}"
            tachyon = cost(target, TOOLS / "3.15/bin/python", *options.split())

    print(f"at {RATE_HZ} Hz{'us a tick':>36}{'% of a core':>13}")
    for peer, figures in (("py-spy", py_spy), ("profiling.sampling --blocking", tachyon)):
        print(f"{peer:36}{figures.taken_us:10.1f}{figures.cpu_percent:13.1f}")
    limits = {"bpf": (tachyon.taken_us / 2, 1.5), "ptrace": (py_spy.taken_us / 3, 6.0)}
    for (engine, agents), (taken_us, cpu_percent) in sorted(costs.items()):
        most_us, most_percent = limits[engine]
        print(
            f"{f'{engine}, {agents:,} agents':36}{taken_us:10.1f}{cpu_percent:13.1f}  at most {most_us:.0f} us: "
            f"{verdict(taken_us <= most_us)}; at most {most_percent}%: {verdict(cpu_percent <= most_percent)}"
        )
    for engine in engines:
        ratio = costs[engine, SIZES[1]].taken_us / costs[engine, SIZES[0]].taken_us
        print(f"{engine}: a million agents cost {ratio:.2f} times a thousand, at most 1.25: {verdict(ratio <= 1.25)}")


if __name__ == "__main__":
    main()
