"""How long views of a large recording take, how much memory, and how large a day's recording is."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SPY = ROOT / "target/release/modelly-spy"
GENERATOR = ROOT / "target/release/examples/synthetic_recording"
WITHOUT_TIME_AXIS = ["summary", "json", "folded", "flamegraph", "tree", "dot", "callgrind"]
WITH_TIME_AXIS = ["pprof", "speedscope", "firefox"]
DAY_S = 86_400
START_S = 1_770_000_000


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command: str | Path) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def generate(path: Path, **options: int) -> Path:
    subprocess.run(
        [GENERATOR, path, *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())], check=True
    )
    return path


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def formats(folder: Path) -> None:
    small, large = (generate(folder / f"{count}.mspy", samples=count, stacks=100_000) for count in (10**6, 10**7))
    print(f"100,000 distinct stacks; 10 million samples take {large.stat().st_size / 1e6:.0f} MB")
    print(f"{'':12}{'1 million':>17}{'10 million':>17}  time, memory, growth")
    for name in WITHOUT_TIME_AXIS + WITH_TIME_AXIS:
        less, more = (measure(SPY, "report", path, "-f", name, "-o", "-") for path in (small, large))
        limit = 1 if name == "summary" else 3
        # Resident memory varies by a few percent from run to run.
        level = name in WITH_TIME_AXIS or more.megabytes <= less.megabytes * 1.1
        verdicts = [more.seconds <= limit, more.megabytes <= 300, level and more.seconds <= 10 * less.seconds]
        figures = "".join(f"{cost.seconds:8.2f} s{cost.megabytes:4.0f} MB" for cost in (less, more))
        print(f"{name:12}{figures}  {', '.join(map(verdict, verdicts))}")


def week(folder: Path) -> None:
    store = folder / "store"
    store.mkdir()
    for day in range(7):
        generate(store / f"{day}.mspy", samples=19 * DAY_S, rate=19, stacks=20_000, start=START_S + day * DAY_S)
    for seconds in (1, 5):
        path = generate(folder / "day.mspy", samples=19 * DAY_S, rate=19, stacks=20_000, batch_seconds=seconds)
        size = path.stat().st_size / 1e6
        print(f"a model's day at 19 Hz, flushed every {seconds} s: {size:.1f} MB, at most 20: {verdict(size <= 20)}")
    hour = measure(SPY, "report", store, "--since", "+100h", "--until", "+101h")
    print(f"one hour out of a week: {hour.seconds:.2f} s, at most 1: {verdict(hour.seconds <= 1)}")


def main() -> None:
    if not GENERATOR.exists():
        subprocess.run(["cargo", "build", "--release", "--example", GENERATOR.name], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        formats(Path(folder))
        week(Path(folder))


if __name__ == "__main__":
    main()
