"""What sampling a model costs, state and all, for a thousand agents and for a million."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benches.common import ROOT, ROUNDS, SPY, TOOLS, Row, growth, main, running, sampling

SIZES = (1_000, 1_000_000)


def loss(pid: int, engine: str, agents: int, folder: Path) -> float:
    """The microseconds that a tick takes from the target, at 1 kHz."""
    quiet = growth(folder / "count", 3)
    with sampling(f"{SPY} record --pid {pid} --rate 1000 --engine {engine} --force -o run.json".split(), folder):
        time.sleep(0.6)
        profiled = growth(folder / "count", 5)
    [model] = json.loads((folder / "run.json").read_text())["models"]
    assert model["agents_last"] == agents and model["steps_run"] > 50, "the model's state was not read"
    return (profiled - quiet) / 1e6


def sizes(folder: Path) -> Iterator[Row]:
    engines, lost = ["bpf", "ptrace"][os.geteuid() != 0 :], {}
    for agents in SIZES:
        meter = ROOT / "fixtures/model/meter.py"
        with running([TOOLS / "3.13/bin/python", meter, folder / "count", str(agents)]) as pid:
            for engine in engines:
                lost[engine, agents] = median(loss(pid, engine, agents, folder) for _ in range(ROUNDS))
                yield f"{engine}, {agents:,} agents: the target loses", lost[engine, agents], "µs/tick", None
    for engine in engines:
        yield f"{engine}: a million over a thousand", lost[engine, SIZES[1]] / lost[engine, SIZES[0]], "times", 1.25


if __name__ == "__main__":
    main(sizes)
