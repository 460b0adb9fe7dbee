"""Puts programs that nothing was tuned to through every interface, small and ten times larger, as root and not.

Run as `python -m benches.wide`, as root. `ONLY=REGEX` picks rows, and `KEEP=FOLDER` keeps the recordings to be read.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from benches.common import (
    ROOT,
    SPY,
    TOOLS,
    cpu_percent,
    in_terminal,
    isolate,
    measure,
    peak_megabytes,
    sampling,
    started,
)
from benches.native import lammps_command

FORMATS = "flamegraph folded summary json html tree dot callgrind pprof speedscope firefox".split()
USERS = {"root": [], "nobody": "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=/nonexistent".split()}
ENVIRONMENT = [f"MODELLY_SPY={SPY}", f"PYTHONPATH={ROOT}/python:{ROOT}/fixtures/wide", "OPENBLAS_NUM_THREADS=1"]
# HPC Challenge reads its sizes from the folder that it runs in.
HPCC = r"sed -E 's/^1000 +Ns/{} Ns/; s/^2 +([PQ]s)/1 \1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt"
COLUMNS = "engine lost% broken% CPU% MB hints dump top format diff daemon profile Profiler".split()


def programs(scale: int) -> Iterator[tuple[str, list[str | Path]]]:
    def host(environment: str, target: str) -> list[str | Path]:
        return [TOOLS / environment / "bin/python", ROOT / "fixtures/wide/host.py", target, str(scale)]

    for environment, package in ("3.13", "modelly"), ("mesa3", "mesa"):
        [packages] = (TOOLS / environment).glob("lib/python3.1?/site-packages")
        models = [*(packages / package).glob("examples/*/*/model.py"), *(packages / package).glob("zoo/*/model.py")]
        for path in sorted(models):
            module = ".".join(path.with_suffix("").relative_to(packages).parts)
            yield f"{package} {path.parent.name}", host(environment, module)
    for name in "Arrays", "Crowd", "Threads", "Deep", "Pool":
        yield name, host("3.13", f"extremes:{name}")
    yield "LAMMPS", ["sh", "-c", 'echo up; exec "$@"', "sh", *lammps_command(10**6, round(10 * scale**0.5))]
    yield "HPC Challenge", ["sh", "-c", f"{HPCC.format(round(3000 * scale**0.5))}; echo up; exec hpcc"]


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.0f}"


@dataclass
class Trial:
    """One program that is running for one user. Each method is an interface, and gives cells of the table."""

    # What a command starts with, to be run as that user in that folder.
    prefix: list[str]
    folder: Path
    target: subprocess.Popen[bytes]

    def attach(self, command: str) -> list[str]:
        return [*self.prefix, SPY, command, "--pid", str(self.target.pid)]

    def report(self, name: str) -> Any:
        report = json.loads(subprocess.check_output([SPY, "report", self.folder / name, "-f", "json"]))
        assert report["samples"] > 0, f"{name} is empty"
        return report

    def record(self) -> list[str]:
        with sampling([*self.attach("record"), "-o", "record.mspy"], self.folder) as recorder:
            while not (self.folder / "record.mspy").exists() or not (self.folder / "record.mspy").stat().st_size:
                time.sleep(0.02)
            time.sleep(0.5)
            cpu, memory = cpu_percent(recorder.pid, lambda: time.sleep(1)), peak_megabytes(recorder.pid)
        report = self.report("record.mspy")
        broken = sum(it["total"] for it in report["functions"] if re.match(r"\[(truncated|gap|freed)", it["name"]))
        shares = [100 * ticks / report["samples"] for ticks in (sum(report["lost"].values()), broken)]
        hints = sum(len(model["hints"]) for model in report["models"])
        return [report["engine"], *(f"{it:.1f}" for it in (*shares, cpu)), f"{memory:.0f}", str(hints)]

    def dump(self) -> list[str]:
        return [milliseconds(measure(*self.attach("dump"))[0])]

    def top(self) -> list[str]:
        """Until it shows a share."""
        began, shown = time.monotonic(), b""
        with in_terminal(self.attach("top")) as terminal:
            while not re.search(rb"\d\.\d+%|% self", shown):
                assert time.monotonic() < began + 10, "top shows no share"
                shown += terminal.read(0.01)
            return [milliseconds(time.monotonic() - began)]

    def views(self) -> list[str]:
        """The slowest format, and the later half against the earlier."""
        recording = self.folder / "record.mspy"
        slowest_s = max(measure(SPY, "report", recording, "-f", it, "-o", "-")[0] for it in FORMATS)
        half = f"+{self.report('record.mspy')['duration_s'] / 2:.3f}s"
        diff_s, _ = measure(SPY, "diff", recording, "--before-period", f"..{half}", "--after-period", f"{half}..")
        return [milliseconds(slowest_s), milliseconds(diff_s)]

    def daemon(self) -> list[str]:
        """The samples of a time in which it looks twice for the program."""
        subprocess.run([*self.prefix, SPY, "daemon", "--dir", "daemon", "-d", "1.3"], check=True, capture_output=True)
        return [str(self.report("daemon")["samples"])]

    def counted(self) -> list[str]:
        """What `profile` takes beyond its steps, building included, and entering and leaving `Profiler`."""
        if not (self.folder / "job.json").exists():
            return ["-", "-"]
        self.target.send_signal(signal.SIGUSR1)
        assert self.target.stdout
        around_s = float(self.target.stdout.readline())
        os.killpg(self.target.pid, signal.SIGKILL)
        job = json.loads((self.folder / "job.json").read_text())
        python = next(str(word) for word in self.target.args if str(word).endswith("/python"))  # type: ignore[union-attr]
        seconds, _ = measure(*self.prefix, SPY, "profile", *job, "--python", python, "-o", "profile.mspy")
        self.report("python.mspy")
        beyond_s = seconds - self.report("profile.mspy")["models"][0]["profiled_wall_s"]
        return [milliseconds(beyond_s), milliseconds(around_s)]


def row(command: list[str | Path], user: list[str], folder: Path) -> Iterator[str]:
    prefix = [*user, "env", "-C", str(folder), *ENVIRONMENT]
    with started([*prefix, *command]) as target:
        trial = Trial(prefix, folder, target)
        for interface in trial.record, trial.dump, trial.top, trial.views, trial.daemon, trial.counted:
            try:
                yield from interface()
            except (AssertionError, subprocess.CalledProcessError, ValueError) as error:
                yield f"FAILED {interface.__name__}: {error}"


def main() -> None:
    print(f"{'199 Hz; times in ms':<46}", *(f"{column:>8}" for column in COLUMNS))
    for scale, user in product((1, 10), USERS):
        for name, command in programs(scale):
            if re.search(os.environ.get("ONLY", ""), name := f"{name} x{scale} {user}"):
                with tempfile.TemporaryDirectory() as folder:
                    os.chmod(folder, 0o777)
                    print(f"{name:<46}", *(f"{it:>8}" for it in row(command, USERS[user], Path(folder))), flush=True)
                    if kept := os.environ.get("KEEP"):
                        shutil.copytree(folder, Path(kept) / name, dirs_exist_ok=True)


if __name__ == "__main__":
    isolate("benches.wide")
    main()
