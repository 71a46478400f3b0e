"""The options that commands share, and how their text is read."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from topojax.data.responses.options import parse_ranges
from topojax_hardware import InputError

Method = Literal["electrical", "opto-excitation", "opto-suppression", "muscimol"]
METHODS: dict[str, tuple[str, dict[str, float]]] = {
    "electrical": ("Electrical", {"current_ua": 50.0, "frequency_hz": 300.0}),
    "opto-excitation": ("OptoExcitation", {"power_mw": 3.0}),
    "opto-suppression": ("OptoSuppression", {"power_mw": 3.0}),
    "muscimol": ("Muscimol", {"volume_ul": 1.0}),
}
"""Each method's class, and its default dose."""


def option(panel: str, text: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **details)


def with_options(
    run: Callable[..., None], added: Mapping[str, Any], in_place_of: str = ""
) -> Callable[..., None]:
    """Show typer more options on `run`, which wraps a command. They are None by default."""
    own = inspect.signature(run).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != in_place_of] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in added.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _dose(text: str, *names: str) -> Any:
    return option("Perturbation", text, *names, metavar="NUMBER")


Images = Annotated[
    Path | None, option("Images", "A folder of image sequences, in place of generated ones.")
]
Levels = Annotated[
    str | None,
    option("Images", "The folder's levels if uneven, such as 0,25,40,100.", metavar="NUMBERS"),
]
TunedTo = Annotated[
    str | None,
    option(
        "Images",
        "The site whose tuning the sequences follow, in mm.",
        metavar="X,Y",
        show_default="the face patch",
    ),
]
SequenceCount = Annotated[int, option("Images", "Sequences to keep.")]
Candidates = Annotated[int, option("Images", "Sequences to rank, at 7 images each.")]
ReferenceCount = Annotated[int, option("Images", "Images on which tuning is measured.")]
Seed = Annotated[int, option("Images", "Seeds every random draw.")]

MethodName = Annotated[Method, option("Perturbation", "What is applied.", metavar="NAME")]
Mode = Annotated[
    Literal["additive", "multiplicative"] | None,
    option("Perturbation", "How excitation acts.", metavar="NAME", show_default="additive"),
]
Current = Annotated[str | None, _dose("Current in µA; 50 by default.", "--current", "--current-ua")]
Frequency = Annotated[
    str | None, _dose("Pulse rate in Hz; 300 by default.", "--frequency", "--frequency-hz")
]
Power = Annotated[str | None, _dose("Light power in mW; 3 by default.", "--power", "--power-mw")]
Volume = Annotated[
    str | None, _dose("Muscimol volume in µL; 1 by default.", "--volume", "--volume-ul")
]

Model = Annotated[
    str, option("Model", "A folder with a TDANN's weights and positions.", metavar="PATH")
]
Layer = Annotated[
    str,
    option("Model", "The block that is perturbed, from layer1.0 to layer4.1 (IT).", metavar="NAME"),
]
Noise = Annotated[
    float | None,
    option(
        "Model", "SD of the readout's noise; 0 is the paper's rule.", show_default="95% correct"
    ),
]
Backend = Annotated[
    Literal["xla", "pallas"],
    option("Model", "xla, or pallas for the fused GPU kernel.", metavar="NAME"),
]
Precision = Annotated[
    Literal["float32", "bfloat16"],
    option("Model", "float32, or bfloat16 inside the networks, for a GPU.", metavar="NAME"),
]
Grid = Annotated[
    int | None,
    typer.Option(help="Sites along each side of the sheet.", show_default="64 for IT, else 8"),
]

PlainSeed = Annotated[int, typer.Option("--seed", help="Seeds every random draw.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Generator = Annotated[
    str,
    option(
        "Model", "A folder or a file of weights, or biggan-deep-128, -256 or -512.", metavar="PATH"
    ),
]
ArrayLayer = Annotated[
    str, option("Model", "The block that the array lies on; layer4.1 is IT.", metavar="NAME")
]
ARRAY = typer.Option(help="The array's map: a .cmp, a CSV, 8x8 or 10x10.", metavar="FILE")
ArrayName = Annotated[
    str | None, typer.Option(help="One array of a map that holds several.", metavar="NAME")
]
RigFile = Annotated[
    Path | None, typer.Option(help="The lab's rig file, for its array, limits and current step.")
]


def numbers(option: str, text: str) -> tuple[float, ...]:
    """The numbers in a list such as "25,50,100"."""
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        raise InputError(
            f"{option} is {text!r}. Give numbers with commas between, as in 5,7.5."
        ) from None
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} is {text}. Give finite numbers.")
    return values


def names(option: str, text: str | None) -> list[str] | None:
    """The words in a list such as "panda,rooster"."""
    if text is None:
        return None
    if not (found := [name.strip() for name in text.split(",") if name.strip()]):
        raise InputError(f"{option} is {text!r}. Give names with commas between.")
    return found


def site(option: str, text: str) -> tuple[float, ...]:
    if len(values := numbers(option, text)) != 2:
        raise InputError(f"{option} is {text}. Give x and y in mm, as in 5,7.5.")
    return values


def doses(method: str, **given: str | None) -> dict[str, tuple[float, ...]]:
    """The values of each of a method's settings. A dose of another method is refused."""
    defaults = METHODS[method][1]
    for name, text in given.items():
        if text is not None and name not in defaults:
            raise InputError(
                f"{flag(name)} is {text}, which --method {method} does not take. Use "
                f"{' and '.join(map(flag, defaults))}, or another method."
            )
    return {
        name: (default,) if (text := given[name]) is None else numbers(flag(name), text)
        for name, default in defaults.items()
    }


def flag(setting: str) -> str:
    return "--" + setting.split("_")[0]


def free_values(text: str) -> tuple[str, ...]:
    """The names of what to optimise, with their units: "site" is "site_mm"."""
    full = ["site_mm", *(name for _, dose in METHODS.values() for name in dose)]
    short = {name.split("_")[0]: name for name in full}
    words = (word.strip().lower() for word in text.split(","))
    return tuple(dict.fromkeys(short.get(word, word) for word in words))


def channels(option: str, text: str) -> tuple[int, ...]:
    """The channels in a list such as "3,17-20"."""
    return tuple(parse_ranges(option, text))


def pose(option: str, text: str) -> tuple[tuple[float, ...], float, bool]:
    """The centre, the turn and the mirror in "5,7.5,30" or "5,7.5,30,mirrored"."""
    plain = re.sub(r",\s*mirrored\s*$", "", text, flags=re.IGNORECASE)
    if len(values := numbers(option, plain)) != 3:
        raise InputError(f"{option} is {text}. Give x and y in mm and degrees, as in 5,7.5,30.")
    return values[:2], values[2], plain != text
