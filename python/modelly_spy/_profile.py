"""A recording, and the reports that the command makes of it."""

import csv
import html
import io
import json
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ._command import output_of

TOP = 15
# Only the top of the page shows in a notebook, where the tables are printed anyway.
FLAME_GRAPH_FIRST = "<style>main { display: flex; flex-direction: column } #flame { order: -1 }</style>"


@dataclass(slots=True)
class StepRecord:
    """One step, with the events up to the next. Times are in seconds, and what was not measured is None.

    ``ops`` maps ``(kind, owner, name)`` to ``[calls, agents visited, wall time, CPU time]``.
    """

    step: int
    time: float | None
    agents: int | None
    wall: float | None
    cpu: float | None
    births: int | None
    deaths: int | None
    ops: dict[tuple[str, str, str], list[Any]] = field(default_factory=dict)


def remove_folder(folder: str, pid: int) -> None:
    # A forked worker that exits must leave its parent's recording alone.
    if pid == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)


class Profile:
    """A recording. Without a path it gets a temporary file, which lasts as long as this object."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            folder = tempfile.mkdtemp(prefix="modelly-spy-")
            weakref.finalize(self, remove_folder, folder, os.getpid())
            path = Path(folder, "run.mspy")
        self.path = Path(path).absolute()

    def _render(self, *options: str) -> str:
        return output_of("report", self.path, *options)

    def report(self, top: int = TOP) -> str:
        """The tables of the ``top`` costliest operations and functions, with hints."""
        return self._render(f"--limit={top}").rstrip("\n")

    def to_dict(self) -> dict[str, Any]:
        """What ``--format json`` gives."""
        document: dict[str, Any] = json.loads(self._render("--format=json"))
        return document

    def to_dataframe(self) -> Any:
        """What ``--format csv`` gives, as a pandas DataFrame: a row for each step and each operation in it."""
        import pandas

        names = dict.fromkeys(("kind", "owner", "name", "operation"), str)
        return pandas.read_csv(io.StringIO(self._render("--format=csv")), converters=names)

    def hints(self) -> list[str]:
        """What is worth looking into."""
        document = self.to_dict()
        return list(document.get("hints", (hint for model in document["models"] for hint in model["hints"])))

    @cached_property
    def records(self) -> list[StepRecord]:
        """The steps, in order."""
        records: list[StepRecord] = []
        document = self.to_dict()
        if "sizes" in document or not any(model["steps"] for model in document["models"]):
            return records
        for row in csv.DictReader(io.StringIO(self._render("--format=csv"))):

            def numbers(*columns: str, row: dict[str, str] = row) -> list[Any]:
                return [json.loads(row[column] or "null") for column in columns]

            if row["kind"] == "step":
                records.append(StepRecord(*numbers("step", "time", "agents", "wall_s", "cpu_s", "births", "deaths")))
            else:
                records[-1].ops[row["kind"], row["owner"], row["name"]] = numbers("calls", "agents", "wall_s", "cpu_s")
        return records

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes the format that the name implies, such as ``run.mspy``, ``run.html`` or ``run.svg``.

        A recording that exists is replaced only with ``force``.
        """
        self._render(f"--output={os.fspath(path)}", *["--force"] * force)

    def _repr_html_(self) -> str:
        """The HTML report, in a frame that keeps its scripts and the notebook's apart."""
        page = html.escape(self._render("--format=html", "--output=-", "--lines") + FLAME_GRAPH_FIRST)
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:640px;border:0" srcdoc="{page}"></iframe>'


class SizeComparison(Profile):
    """A recording of one model at several sizes. Its reports have the microseconds an agent at each.

    Its DataFrame has a row for each operation and size.
    """


def load(path: str | os.PathLike[str]) -> Profile:
    """Opens a recording, or a folder of them."""
    os.stat(path)
    return Profile(path)
