"""A long run under constant sampling, with profilers that come and go and signals at random moments.

Run as `python -m benches.soak [MINUTES [SEED]]`. It fails unless the model's results are those of an unprofiled run,
every signal arrives, and the memory and descriptors of the recorders that stay are level.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benches.common import ROOT, SPY, TOOLS, Row, report, sampling, started, status_field

SEEDS = 12
MODEL: list[str | Path] = [TOOLS / "3.13/bin/python", ROOT / "fixtures/sampling/soak.py", str(SEEDS)]
ENGINES = ["bpf", "ptrace", "perf"][os.geteuid() != 0 :]
ENDINGS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL, signal.SIGTSTP, None]


def visit(pid: int, folder: Path, dice: random.Random, tally: Counter[str]) -> None:
    """One profiler that attaches and ends in some way, while the model gets signals."""
    ending, seconds = dice.choice(ENDINGS), dice.uniform(0.05, 2)
    verb = dice.choice(["record --force -o visit.mspy", "top --interval 0.2", "dump"])
    words = f"{verb} --pid {pid} --engine {dice.choice(ENGINES)}".split()
    words += [] if verb == "dump" else ["--rate", "1000", "--duration", str(60 if ending else seconds)]
    with subprocess.Popen([SPY, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as visitor:
        for _ in range(20):
            time.sleep(seconds / 20)
            os.kill(pid, signal.SIGRTMIN)
            tally["signals"] += 1
        if dice.random() < 0.2:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(dice.uniform(0, 0.05))
            os.kill(pid, signal.SIGCONT)
            tally["stops"] += 1
        if ending:
            visitor.send_signal(ending)
        if ending == signal.SIGTSTP:
            time.sleep(dice.uniform(0, 0.3))
            visitor.send_signal(signal.SIGCONT)
            visitor.send_signal(signal.SIGINT)
        try:
            said = visitor.communicate(timeout=30)[1].decode()
        except subprocess.TimeoutExpired:
            visitor.kill()
            said, ending = f"no end after {ending}", None
    tally["visits"] += 1
    if visitor.returncode not in (0, -(ending or 0), 128 + (ending or 0), -signal.SIGINT):
        tally["failed"] += 1
        print(*words, "ended with", visitor.returncode, said, file=sys.stderr)


def soak(folder: Path, minutes: float, seed: int) -> list[Row]:
    with started(MODEL) as model:
        assert model.stdout
        expected = {model.stdout.readline() for _ in range(SEEDS)}

    dice, tally = random.Random(seed), Counter[str]()
    held: dict[str, list[tuple[float, int]]] = defaultdict(list)
    with ThreadPoolExecutor() as threads, started(MODEL) as model, ExitStack() as stack:
        assert model.stdin and model.stdout
        lines = threads.submit(model.stdout.readlines)
        command = f"{SPY} record --pid {model.pid} --rate 1000 --engine {{0}} -o {{0}}.mspy"
        recorders = {it: stack.enter_context(sampling(command.format(it).split(), folder)) for it in ENGINES[:-1]}
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            visit(model.pid, folder, dice, tally)
            for engine, recorder in recorders.items():
                descriptors = len(os.listdir(f"/proc/{recorder.pid}/fd"))
                held[engine].append((status_field(recorder.pid, "RssAnon") * 1024 / 1e6, descriptors))
        model.stdin.close()
        *rounds, last = lines.result(timeout=60)
        assert model.wait() == 0 and all(recorder.wait(60) == 0 for recorder in recorders.values())

    signals, interruptions = map(int, last.split())
    rows: list[Row] = [
        (f"of {len(rounds)} rounds: other than unprofiled", sum(it not in expected for it in rounds), "", 0),
        (f"of {tally['signals']} signals: not delivered once", abs(tally["signals"] - signals), "", 0),
        # A wait also fails in this way when its process is stopped and continued, profiled or not.
        (f"waits interrupted, with {tally['stops']} stops of the model", interruptions, "", tally["stops"]),
        (f"of {tally['visits']} visiting profilers: failed", tally["failed"], "", 0),
    ]
    for engine, readings in held.items():
        tenth = max(len(readings) // 10, 1)
        middle, late = ([median(it) for it in zip(*readings[at:][:tenth], strict=True)] for at in (4 * tenth, -tenth))
        summary = json.loads(subprocess.check_output([SPY, "report", f"{engine}.mspy", "-f", "json"], cwd=folder))
        rows += [
            (f"{engine}: samples", summary["samples"], "", None),
            (f"{engine}: memory at the end ({middle[0]:.1f} halfway)", late[0], "MB", round(1.15 * middle[0] + 2)),
            (f"{engine}: descriptors at the end ({middle[1]:.0f} halfway)", late[1], "", middle[1] + 30),
        ]
    return rows


if __name__ == "__main__":
    minutes, seed = [*sys.argv[1:], *["30", "1"][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not report(soak(Path(name), float(minutes), int(seed))))
