"""What `top` adds to recording, and how long the HTML page of a large recording takes to write, open and use."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from benches.common import SPY, TOOLS, Row, cpu_seconds, generate, in_terminal, main, measure, running

MODEL = """
from modelly.examples.advanced.wolf_sheep.model import WolfSheep, WolfSheepScenario
model = WolfSheep(WolfSheepScenario(width=100, height=100, initial_sheep=1500, initial_wolves=300, rng=3))
print("up", flush=True)
while True:
    model.step()
"""
CHROMIUM = (
    "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe --window-size=1280,900"
)
WARM_UP_S = 3
MEASURED_S = 7


class Browser:
    """Headless Chromium, driven through its debugging protocol."""

    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self.requests, self.answers, self.unread = requests, answers, b""
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        self.seconds_to_draw("")
        self.call("Performance.enable", timeDomain="threadTicks")

    def call(self, method: str, **params: object) -> Any:
        self.requests.write(json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0")
        self.requests.flush()
        while True:
            while b"\0" not in self.unread:
                if not (more := os.read(self.answers.fileno(), 1 << 20)):
                    raise EOFError("the browser has gone")
                self.unread += more
            answer, self.unread = self.unread.split(b"\0", 1)
            if "id" in (message := json.loads(answer)):
                return message.get("result", {})

    def value(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        return answer.get("result", {}).get("value")

    def cpu_s(self) -> float:
        """What the page's main thread has used."""
        metrics = self.call("Performance.getMetrics")["metrics"]
        return float(next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration"))

    def seconds_to_open(self, page: Path) -> float:
        start = time.perf_counter()
        self.call("Page.navigate", url=page.as_uri())
        while not self.value(f"location.href === '{page.as_uri()}' && document.body?.dataset.state === 'ready'"):
            if time.perf_counter() - start > 60:
                raise TimeoutError(f"{page} does not open")
            time.sleep(0.01)
        return time.perf_counter() - start + self.seconds_to_draw("")

    def seconds_to_draw(self, statement: str) -> float:
        start = time.perf_counter()
        self.value(f"{statement}; new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - start


@contextlib.contextmanager
def browser() -> Iterator[Browser]:
    # Chromium's helpers may still be writing when it has been killed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*CHROMIUM.split(), f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *flags, "about:blank"]
        pipe, environment = subprocess.PIPE, os.environ | {"TMPDIR": profile}
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, process_group=0) as child:
            assert child.stdin and child.stdout
            try:
                yield Browser(child.stdin, child.stdout)
            finally:
                os.killpg(child.pid, signal.SIGKILL)


def percent_of_a_core(*arguments: str | Path, keys: bytes = b"") -> tuple[float, float]:
    """Of the command and of its main thread, in the steady state."""
    with in_terminal([SPY, *arguments]) as terminal:

        def used_s() -> tuple[float, float]:
            schedstat = Path(f"/proc/{terminal.pid}/task/{terminal.pid}/schedstat").read_text()
            return cpu_seconds(terminal.pid), int(schedstat.split()[0]) / 1e9

        terminal.read(WARM_UP_S)
        os.write(terminal.descriptor, keys)
        before = used_s()
        terminal.read(MEASURED_S)
        whole, first = (100 * (now - then) / MEASURED_S for then, now in zip(before, used_s(), strict=True))
        return whole, first


def top(folder: Path) -> Iterator[Row]:
    def cost(*arguments: str | Path, keys: bytes = b"") -> tuple[float, float]:
        # A model's stacks change as it runs, so each command gets the same stretch of a new one.
        with running([TOOLS / "3.13/bin/python", "-c", MODEL]) as pid:
            return percent_of_a_core(*arguments, "--pid", str(pid), keys=keys)

    recording, _ = cost("record", "-o", folder / "wolves.mspy")
    yield "record, on Wolf-Sheep at 199 Hz", recording, "% core", None
    for tab, keys in [("operations", b""), ("functions by line", b"2l"), ("the call tree", b"3")]:
        whole, view = cost("top", keys=keys)
        yield f"top, showing {tab}", whole, "% core", None
        # The main thread does all that `record` does not, and varies far less than the difference of two runs.
        yield "  of which the view", view, "% core", 1


def page(folder: Path) -> Iterator[Row]:
    for samples, stacks in [(10_000, 1000), (10_000_000, 100_000)]:
        html = folder / f"{samples}.html"
        recording = generate(folder / "in.mspy", samples=samples, stacks=stacks)
        seconds, megabytes = measure(SPY, "report", recording, "-o", html)
        yield f"the page of {samples:,} samples on {stacks:,} stacks", html.stat().st_size / 1e6, "MB", None
        yield "  writing it", seconds, "s", 3
        yield "  memory for that", megabytes, "MB", 300
        with browser() as chromium:
            yield "  opening it in Chromium", chromium.seconds_to_open(html), "s", 2
            yield "  of which the page's thread runs", chromium.cpu_s(), "s", None
            choose = "change({ range: [0, data.axis.cells.length >> 1] })"
            yield "  choosing a range", chromium.seconds_to_draw(choose), "s", None


if __name__ == "__main__":
    main(top, page)
