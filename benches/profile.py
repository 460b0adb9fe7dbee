"""How much `profile` and `Profiler`, which count and sample alike, slow a model's steps, beside `modelly.profile`."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benches.common import ROOT, SPY, TOOLS, Row, main

EXAMPLES = "modelly.examples"
# Each model, with its parameters, and whether it recurs through its loops.
MODELS = [
    ([f"{EXAMPLES}.advanced.wolf_sheep.model:WolfSheep"], False),
    ([f"{EXAMPLES}.basic.schelling.model:Schelling"], False),
    ([f"{EXAMPLES}.basic.conways_game_of_life.model:ConwaysGameOfLife"], False),
    ([f"{EXAMPLES}.basic.boltzmann_wealth_model.model:BoltzmannWealth"], False),
    ([f"{EXAMPLES}.basic.boltzmann_wealth_model.model:BoltzmannWealth", "n=3000", "width=50", "height=50"], False),
    ([f"{ROOT}/fixtures/python/models.py:Org"], True),
]


def slowdown(_: Path) -> Iterator[Row]:
    environment = os.environ | {"MODELLY_SPY": SPY, "PYTHONPATH": str(ROOT / "python"), "OPENBLAS_NUM_THREADS": "1"}
    for engine, most in [("bpf", 5), ("ptrace", 8)][os.geteuid() != 0 :]:
        setups = []
        for words, recurs in MODELS:
            meter = [str(TOOLS / "3.13/bin/python"), str(ROOT / "fixtures/python/meter.py"), engine, *words]
            ours, theirs, setup_s = map(float, subprocess.check_output(meter, env=environment).split())
            setups.append(setup_s)
            name = " ".join([words[0].rpartition(":")[2], *words[1:2]])
            what = f"{engine}: {name} (modelly.profile: {100 * (theirs - 1):.0f}%)"
            yield what, 100 * (ours - 1), "% slower", 25 if recurs else most
        yield f"{engine}: entering and leaving Profiler, at worst", 1000 * max(setups), "ms", 300


if __name__ == "__main__":
    main(slowdown)
