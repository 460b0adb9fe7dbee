"""Records programs that nothing was tuned to, as root and not, and renders each recording in every format.

Run as `python -m benches.wide`. `ONLY=REGEX` picks programs, and `KEEP=FOLDER` keeps the recordings to be read.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benches.common import (
    ROOT,
    SPY,
    TOOLS,
    NotStartedError,
    cpu_percent,
    measure,
    peak_megabytes,
    print_table,
    running,
    sampling,
)
from benches.native import lammps_command

FORMATS = "flamegraph folded summary json html tree dot callgrind pprof speedscope firefox".split()
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=/nonexistent".split()
# HPC Challenge reads its sizes from the folder that it runs in.
HPCC = r"sed -E 's/^1000 +Ns/6000 Ns/; s/^2 +([PQ]s)/1 \1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt"


def programs() -> Iterator[tuple[str, list[str | Path]]]:
    for environment, package in ("3.13", "modelly"), ("mesa3", "mesa"):
        [packages] = (TOOLS / environment).glob("lib/python3.1?/site-packages")
        models = [*(packages / package).glob("examples/*/*/model.py"), *(packages / package).glob("zoo/*/model.py")]
        for path in sorted(models):
            module = ".".join(path.parent.relative_to(packages).parts)
            command = [TOOLS / environment / "bin/python", ROOT / "fixtures/model/example.py"]
            yield f"{package} {path.parent.name}", [*command, module]
    python = TOOLS / "3.13/bin/python"
    yield "numpy", [python, ROOT / "fixtures/sampling/vectorised.py"]
    for way in "million", "threads", "deep", "pool":
        yield way, [python, ROOT / "fixtures/sampling/extremes.py", way]
    yield "LAMMPS", ["sh", "-c", 'echo up; exec "$@"', "sh", *lammps_command(10**6)]
    yield "HPC Challenge", ["sh", "-c", f"{HPCC}; echo up; exec hpcc"]


def row(name: str, command: list[str | Path], prefix: list[str], folder: Path) -> list[str]:
    recording = folder / "run.mspy"
    recording.unlink(missing_ok=True)
    with running([*prefix, "env", "-C", folder, *command]) as pid:
        with sampling([*prefix, SPY, "record", "--pid", str(pid), "-o", "run.mspy"], folder) as recorder:
            time.sleep(0.7)
            cpu, memory = cpu_percent(recorder.pid, lambda: time.sleep(2)), peak_megabytes(recorder.pid)
        dump_s, _ = measure(*prefix, SPY, "dump", "--pid", str(pid))
    report = json.loads(subprocess.check_output([SPY, "report", recording, "-f", "json"]))
    slowest_s = max(measure(SPY, "report", recording, "-f", it, "-o", "-")[0] for it in FORMATS)
    if kept := os.environ.get("KEEP"):
        shutil.copy(recording, Path(kept) / f"{name} {report['engine']}.mspy")
    broken = sum(it["total"] for it in report["functions"] if re.match(r"\[(truncated|gap|freed)", it["name"]))
    shares = [100 * ticks / report["samples"] for ticks in (sum(report["lost"].values()), broken)]
    hints = sum(len(model["hints"]) for model in report["models"])
    figures = [f"{it:.1f}" for it in (*shares, cpu)] + [f"{it:.0f}" for it in (memory, 1e3 * dump_s, 1e3 * slowest_s)]
    return [name, report["engine"], *figures, str(hints)]


def main() -> None:
    table = [["at 199 Hz", "engine", "lost %", "broken %", "CPU %", "MB", "dump ms", "slowest format ms", "hints"]]
    for name, command in programs():
        for prefix in [[], AS_NOBODY] if os.geteuid() == 0 else [[]]:
            if re.search(os.environ.get("ONLY", ""), name):
                with tempfile.TemporaryDirectory() as folder:
                    os.chmod(folder, 0o777)
                    try:
                        table.append(row(name, command, prefix, Path(folder)))
                    except NotStartedError:
                        table.append([f"{name}: lacks a package", *"-" * (len(table[0]) - 1)])
    print_table(table)


if __name__ == "__main__":
    main()
