"""Does what ``modelly-spy profile`` asks: finds a model's class, builds it and runs it."""

import ast
import importlib
import importlib.util
import inspect
import re
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._channel import Channel, ProfilerError
from ._counting import loaded
from ._runs import advance, run

SIZE_PARAMETERS = ("n", "N", "num_agents", "population")
MODELS = [("modelly.core.model", "Model"), ("mesa.model", "Model")]


class TargetError(Exception):
    """The command line names a model that cannot be found, or built with its parameters."""


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def import_source(source: str) -> Any:
    """Imports a module by its name, or a file as a script that is not the main one."""
    path = Path(source).absolute()
    try:
        if path.suffix != ".py":
            if not all(part.isidentifier() for part in source.split(".")):
                raise TargetError(f"{source} is neither a .py file nor a module's name")
            return importlib.import_module(source)
        if not path.is_file():
            raise TargetError(f"no such file: {source}")
        sys.path.insert(0, str(path.resolve().parent))
        # Under its own name, its siblings and its workers get the same classes when they import it.
        found = path.stem.isidentifier() and path.stem not in sys.modules and importlib.util.find_spec(path.stem)
        name = path.stem if found and Path(found.origin or "") == path.resolve() else "_profiled_model"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except ModuleNotFoundError as error:
        is_named = f"{source}.".startswith(f"{error.name}.")
        if not is_named and error.name not in ("modelly", "mesa"):
            raise
        raise TargetError(f"cannot import {source}: {error} in {sys.executable} (see --python)") from None


def is_model(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, tuple(filter(None, [loaded(*place) for place in MODELS])))


def find_class(target: str, namespace: Mapping[str, Any] | None) -> Any:
    source, _, name = target.rpartition(":")
    if source and name:
        namespace = vars(module := import_source(source))
        found = getattr(module, name, None)
    elif namespace is not None:
        found, source = namespace.get(target), "this notebook"
    else:
        raise TargetError(f"expected path/to/model.py:Class or package.module:Class, not {target}")
    if not is_model(found):
        models = [key for key, value in namespace.items() if is_model(value) and key != "Model"]
        known = f" (it has {', '.join(models)})" if models else ""
        raise TargetError(f"{source} has no subclass of Modelly's or Mesa's Model called {name}{known}")
    return found


class Builder:
    """Builds a model. What its constructor does not take by name goes to its scenario."""

    def __init__(self, cls: Any) -> None:
        self.cls, self.signature = cls, inspect.signature(cls)
        parameters = self.signature.parameters.values()
        self.named = {it.name for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)}
        self.takes_any = any(it.kind == it.VAR_KEYWORD for it in parameters)
        self.scenario = self.scenario_class() if "scenario" in self.named else None

    def scenario_class(self) -> Any:
        """The default of ``scenario``. Mesa's models default to None, and name the class in their constructor."""
        parameter, constructor = self.signature.parameters["scenario"], inspect.unwrap(self.cls.__init__)
        names = [*re.findall(r"\w+", str(parameter.annotation)), *constructor.__code__.co_names]
        candidates = [parameter.default, *map(constructor.__globals__.get, names)]
        return next((it for it in candidates if inspect.isclass(it) and hasattr(it, "_scenario_defaults")), None)

    def parameters(self) -> str:
        return ", ".join(sorted(self.names())) or "none"

    def names(self) -> set[str]:
        return (self.named | set(getattr(self.scenario, "_scenario_defaults", ()))) - {"scenario", "rng", "seed"}

    def size_parameter(self) -> str:
        for name in SIZE_PARAMETERS:
            if name in self.names():
                return name
        raise TargetError(
            f"{self.cls.__name__} takes none of {', '.join(SIZE_PARAMETERS)}: name the parameter that sets the "
            f"population with --size-param (it takes {self.parameters()})"
        )

    def build(self, values: dict[str, Any], seed: int | None) -> Any:
        own = {key: value for key, value in values.items() if key in self.named and key != "scenario"}
        rest = {key: value for key, value in values.items() if key not in own}
        if self.scenario is not None and (rest or seed is not None):
            if unknown := sorted(set(rest) - self.names() - {"rng"}):
                print(f"note: {self.scenario.__name__} does not declare {', '.join(unknown)}", file=sys.stderr)
            own["scenario"] = self.scenario(**({} if seed is None else {"rng": seed}) | rest)
        elif rest and not self.takes_any:
            raise TargetError(f"{self.cls.__name__} takes no {', '.join(sorted(rest))} (it takes {self.parameters()})")
        else:
            own |= rest
            if seed is not None:
                own["seed" if "seed" in self.named and "rng" not in self.named else "rng"] = seed
        try:
            self.signature.bind(**own)
        except TypeError as error:
            raise TargetError(f"cannot build {self.cls.__name__}: {error} (see --param and --seed)") from None
        return self.cls(**own)


def work(channel: Channel, job: dict[str, Any], namespace: Mapping[str, Any] | None = None) -> None:
    """Runs the job, once for each size. A notebook gives its variables, among which the class may be."""
    builder = Builder(find_class(job["target"], namespace))
    values = {key: literal(text) for key, text in job["params"]}
    size_name = job["sizes"] and (job["size_param"] or builder.size_parameter())
    for size in job["sizes"] or [None]:
        model = builder.build(values if size is None else values | {size_name: size}, job["seed"])
        with run(channel, model, job["sample_every"], size):
            advance(model, job["steps"])
        del model


def print_traceback(error: BaseException) -> None:
    """Prints the model's frames, without ours."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if Path(frame.filename).parent != Path(__file__).parent]
    print("".join(shown.format()), end="", file=sys.stderr)


def main(descriptor: int) -> int:
    """The program of the Python that the command starts. Gives the command's exit status."""
    channel = Channel(socket.socket(fileno=descriptor))
    ended_by = signal.SIGINT

    def interrupt(*_: Any) -> None:
        nonlocal ended_by
        ended_by = signal.SIGTERM
        # The whole job may have had the signal, and the command passes it on as well.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        work(channel, channel.receive())
    except TargetError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + ended_by
    except ProfilerError:
        # The command says why.
        return 1
    except Exception as error:
        print_traceback(error)
        return 1
    finally:
        channel.close()
    return 0
