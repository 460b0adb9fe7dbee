"""``%modelly_spy profile`` and ``%%modelly_spy``."""

import argparse
import ast
import shlex
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from ._channel import ProfilerError
from ._command import Sampler
from ._counting import as_root
from ._job import TargetError, work
from ._profile import TOP, Profile
from ._profiler import Profiler


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise UsageError(message)


def show_page(profile: Profile) -> None:
    display({"text/html": profile._repr_html_(), "text/plain": "(a notebook shows the flame graph here)"}, raw=True)


def profile_model(shell: Any, words: list[str]) -> None:
    """The command reads the options and prints the report. The model runs here, where its class is."""
    profile = Profile()
    sampler = Sampler(
        "profile", [f"--output={profile.path}", "--lines", *(word for word in words if word != "--lines")]
    )
    try:
        with sampler.running() as channel:
            if (job := channel.receive()) is not None:
                work(channel, job, shell.user_ns)
    except (TargetError, ProfilerError) as error:
        raise UsageError(str(error)) from None
    finally:
        print(sampler.output, end="")
    if job is None and sampler.errors:
        raise UsageError(sampler.errors.removeprefix("error: ").strip())
    for message in sampler.errors.splitlines():
        if message not in sampler.output and str(profile.path) not in message:
            print(message, file=sys.stderr)
    if profile.path.exists():
        show_page(profile)


def compile_cell(shell: Any, cell: str) -> list[Any]:
    """The code of a cell's statements and, if it ends in an expression, of that. Lines count as in the notebook."""
    # IPython drops the magic's line, and the blank ones after it.
    dropped = 1 + cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * dropped + shell.transform_cell(cell)
    path = shell.compile.cache(source, len(shell.history_manager.input_hist_raw) - 1)
    tree = shell.transform_ast(shell.compile.ast_parse(source, path))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    value = [] if last is None else [shell.compile(ast.Expression(last.value), path, "eval")]
    return [shell.compile(tree, path, "exec"), *value]


def profile_cell(shell: Any, words: list[str], cell: str) -> Any:
    parser = Parser("%%modelly_spy", add_help=False)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--top", type=int, default=TOP)
    parser.add_argument("--sample-every", type=int, default=1)
    parser.add_argument("-r", "--rate", type=float)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("-o", "--output", action="append", default=[])
    parser.add_argument("--force", action="store_true")
    options = parser.parse_args(words)
    if options.model and options.model not in shell.user_ns:
        raise UsageError(f"there is no variable {options.model}: build the model in an earlier cell")
    codes, value = compile_cell(shell, cell), None
    profiler = Profiler(
        shell.user_ns.get(options.model), options.sample_every, rate=options.rate, engine=options.engine
    )
    try:
        with profiler:
            for code in codes:
                value = as_root(eval, code, shell.user_global_ns, shell.user_ns)
    finally:
        # A cell that was interrupted for taking too long is one whose profile is wanted.
        if profiler.path.exists():
            try:
                print(profiler._render(f"--limit={options.top}", "--lines"), end="")
                show_page(profiler)
                for path in options.output:
                    profiler.save(path, force=options.force)
            except ProfilerError as error:
                print(f"modelly_spy: {error}", file=sys.stderr)
    return value


def register(shell: Any) -> None:
    def modelly_spy(line: str, cell: str | None = None) -> Any:
        """Profile a model or a cell, and show its tables and its flame graph.

        %modelly_spy profile MyModel --steps 50 --param n=1000
            Builds and runs a class of this notebook, or FILE.py:CLASS. `%modelly_spy profile --help` has the options.

        %%modelly_spy [MODEL] [--top N] [--sample-every N] [--rate HZ] [--engine NAME] [-o FILE] [--force]
            Runs the cell. With the name of a model that exists already, its calls are counted as well.
        """
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if cell is not None:
            return profile_cell(shell, words, cell)
        if words[:1] != ["profile"]:
            raise UsageError("expected `%modelly_spy profile MyModel`, or `%%modelly_spy` at the top of a cell")
        return profile_model(shell, words[1:])

    shell.register_magic_function(modelly_spy, "line_cell")
