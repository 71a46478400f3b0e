"""Write api.md, beside this file, from the public names' signatures and docstrings."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from flax import nnx

PAGE = Path(__file__).with_name("api.md")
HEAD = """\
# API reference

Every public name, after `import topojax as tj`, `import topojax.perceptography as pg` and
`import topojax_hardware as hw`. `help(name)` gives the types and the rest of its text, and the
[guide](guide.md) shows the names in use. `python docs/make_api.py` writes this page.
"""
PACKAGES = {
    "topojax_hardware": "hw",
    "topojax_hardware.export": "hw.export",
    "topojax_hardware.export.detection": "hw.export.detection",
    "topojax_hardware.simulated": "hw.simulated",
    "topojax": "tj",
    "topojax.perceptography": "pg",
}
JOBS = {
    "Models and sheets": ("topojax.models", "topojax.sheet"),
    "Generators": ("topojax.generators",),
    "Perturbations": ("topojax.perturb",),
    "Tasks and sequences": ("topojax.tasks", "topojax.stats"),
    "Searches": ("topojax.search",),
    "A lab's files": ("topojax.data", "topojax_hardware.arrays"),
    "From recordings to a plan": ("topojax.mapping", "topojax.planning"),
    "The simulated subject": ("topojax.subject",),
    "Analysis and validation": ("topojax.analysis", "topojax.validation"),
    "Percepts": ("topojax.percepts",),
    "Perceptography": ("topojax.perceptography",),
    "Layout, training and maps": ("topojax.training", "topojax.maps"),
    "Plans, limits and the rig, without JAX": ("topojax_hardware",),
    "Exports, without JAX": ("topojax_hardware.export",),
    "Errors and plumbing": ("topojax_hardware.errors", "topojax"),
}
"""A name goes under the job with the longest of these that its module starts with."""


def page() -> str:
    spellings: dict[Any, list[str]] = {}
    for package, short in PACKAGES.items():
        for name, value in _public(import_module(package)):
            spellings.setdefault(value, []).append(f"{short}.{name}")
    sections: dict[str, list[str]] = {job: [] for job in JOBS}
    for value in sorted(spellings, key=lambda value: (value.__module__, value.__name__)):
        *others, name = spellings[value]
        if not (summary := _summary(value)):
            raise SystemExit(f"{name} has no docstring. Give it one.")
        also = "".join(f" Also `{other}`." for other in others)
        lines = sections[_job(value.__module__)]
        lines.append(f"- **`{name}`**{_arguments(value)}: {summary}{also}")
        lines += _members(value) if inspect.isclass(value) else ()
    return HEAD + "".join(f"\n## {job}\n\n" + "\n".join(sections[job]) + "\n" for job in JOBS)


def _public(module: Any) -> Iterator[tuple[str, Any]]:
    for name in sorted({*module.__all__, *vars(module)}):
        value = getattr(module, name)
        is_listed = name in module.__all__ or module.__name__ == "topojax"  # it loads most lazily
        if is_listed and callable(value) and not name.startswith("_"):
            yield name, value


def _job(module: str) -> str:
    jobs = {start: job for job, starts in JOBS.items() for start in starts}
    return jobs[max((start for start in jobs if f"{module}.".startswith(f"{start}.")), key=len)]


def _members(kind: type) -> Iterator[str]:
    """Its own constructors, and those of its methods and properties that have a docstring."""
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        is_method = inspect.isroutine(member) and name not in inspect.get_annotations(kind)
        if (name.startswith("_") and name != "__call__") or not (is_property or is_method):
            continue
        if (summary := _summary(member)) or isinstance(member, classmethod):
            arguments = "" if is_property else _arguments(getattr(kind, name))
            yield f"  - `.{name}`{arguments}: {summary}".removesuffix(": ")


def _arguments(value: Any) -> str:
    """Names and defaults, without the types. An error or a protocol has none to show."""
    if inspect.isclass(value) and (issubclass(value, Exception) or vars(value).get("_is_protocol")):
        return ""
    if inspect.isclass(value) and issubclass(value, nnx.Module):  # its metaclass hides them
        value = value.__init__
    plain = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in inspect.signature(value).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return f" `{inspect.Signature(plain)}`"


class _Elided:
    def __repr__(self) -> str:
        return "…"


def _default(value: Any) -> Any:
    is_literal = value is None or isinstance(value, str | int | float | tuple)
    is_short = is_literal and len(repr(value)) <= 40
    return value if is_short or value is inspect.Parameter.empty else _Elided()


def _summary(value: Any) -> str:
    """The first paragraph. What a dataclass makes up for itself does not count."""
    text = inspect.cleandoc(getattr(value, "__func__", value).__doc__ or "")
    is_made_up = inspect.isclass(value) and text.startswith(f"{value.__name__}(")
    return "" if is_made_up else " ".join(text.split("\n\n")[0].split())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
