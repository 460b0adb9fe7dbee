"""How long the views of a large recording take, and how much memory. Run as `python -m benches.views`."""

from collections.abc import Iterator
from pathlib import Path

from benches.common import SPY, Row, generate, main, measure

WITHOUT_TIME_AXIS = ["summary", "json", "folded", "flamegraph", "tree", "dot", "callgrind"]
WITH_TIME_AXIS = ["pprof", "speedscope", "firefox"]


def formats(folder: Path) -> Iterator[Row]:
    small, large = (generate(folder / f"{count}.mspy", samples=count, stacks=100_000) for count in (10**6, 10**7))
    yield "10 million samples on 100,000 stacks", large.stat().st_size / 1e6, "MB", None
    for name in WITHOUT_TIME_AXIS + WITH_TIME_AXIS:
        (less_s, less_mb), (seconds, megabytes) = (
            measure(SPY, "report", path, "-f", name, "-o", "-") for path in (small, large)
        )
        limit = 1 if name == "summary" else 3
        yield f"{name} (1 million: {less_s:.2f} s)", seconds, "s", min(limit, 10 * less_s)
        # Resident memory varies by a few percent from run to run.
        yield (
            f"  memory (1 million: {less_mb:.0f} MB)",
            megabytes,
            "MB",
            300 if name in WITH_TIME_AXIS else 1.1 * less_mb,
        )


if __name__ == "__main__":
    main(formats)
