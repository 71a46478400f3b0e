"""Run the experiments, each in both modes and beside its control."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import jax

from topojax.core.checks import floats, instance, one_of, whole
from topojax.core.progress import quiet, track
from topojax.data.weights import fingerprint
from topojax.generators.loading import load_generator
from topojax.models.reference import default_activation_per_hz
from topojax.models.resnet import IT
from topojax.models.tdann import TDANN
from topojax.perturb.base import MODES
from topojax.stats import mean_interval
from topojax.tasks.readout import Readout
from topojax.validation import afraz2006, afraz2015, moeller2017, rajalingham2019
from topojax.validation.bench import Bench, Sources
from topojax.validation.findings import Outcome, Protocol, Published
from topojax.validation.table import as_text
from topojax_hardware import InputError, __version__
from topojax_hardware.files import PathLike

SUMMARY_VERSION = 1
MAX_REPEATS = 100
READOUTS: dict[str, Any] = {"ridge": Readout.fit, "correlation": Readout.by_correlation}
PROTOCOLS = {
    "afraz2006": afraz2006.PROTOCOL,
    "afraz2015": afraz2015.PROTOCOL,
    "rajalingham2019": rajalingham2019.PROTOCOL,
    "moeller2017": moeller2017.PROTOCOL,
}


@dataclass(frozen=True)
class Validation:
    """`summary` is what summary.json holds. Printing gives the table."""

    summary: dict[str, Any]

    def __str__(self) -> str:
        return as_text(self.summary)

    def points(self, experiment: str, mode: str = "additive", positions: str = "model") -> Any:
        """For each repeat, the sites and effects behind one column of the table."""
        one_of("experiment", experiment, self.summary["experiments"])
        by_mode = self.summary["experiments"][experiment]["points"]
        one_of("mode", mode, by_mode)
        one_of("positions", positions, by_mode[mode])
        return by_mode[mode][positions]


def validate(
    model: TDANN,
    experiments: str | Sequence[str] | None = None,
    *,
    caltech: PathLike | None = None,
    floc: PathLike | None = None,
    moeller: PathLike | None = None,
    readout: str = "ridge",
    repeats: int = 5,
    seed: int = 0,
    activation_per_hz: float | None = None,
) -> Validation:
    """Repeat published monkey experiments on a model's IT: all four, or those named.

    Args:
        caltech, floc, moeller: Folders or zips of images. docs/validation.md says where from.
        readout: "ridge" is `Readout.fit`, and "correlation" is `Readout.by_correlation`.
        repeats: Each draws its own images, readout and sites. Intervals are over them.
        activation_per_hz: By default as in `TwoAFC`, from the embedded generator's images.
    """
    instance("model", model, TDANN, "one from load_model()")
    seed = whole("seed", seed, 0, 2**32 - 1)
    repeats = whole("repeats", repeats, 2, MAX_REPEATS)
    one_of("readout", readout, READOUTS)
    sources = Sources(caltech, floc, moeller)
    chosen = _chosen(PROTOCOLS if experiments is None else experiments, sources)
    stimuli = {name: protocol.open(sources) for name, protocol in chosen.items()}
    scale: Any = activation_per_hz
    if scale is None:
        scale = default_activation_per_hz(model, load_generator(), IT)
    scale = float(floats("activation_per_hz", scale, "", low=0))
    bench = Bench(model, scale, seed, READOUTS[readout])
    used = {need for protocol in chosen.values() for need in protocol.needs}
    return Validation(
        {
            "format": "topojax-validation",
            "version": SUMMARY_VERSION,
            "simulated": True,
            "readout": readout,
            "repeats": repeats,
            "experiments": {
                name: _run(bench, repeats, chosen[name], stimuli[name]) for name in chosen
            },
            "provenance": {
                "seed": seed,
                **{name: str(path) for name, path in sources._asdict().items() if name in used},
                "activation_per_hz": bench.activation_per_hz,
                "model_sha256": fingerprint(model),
                "topojax_version": __version__,
                "jax_version": jax.__version__,
            },
        }
    )


def _chosen(experiments: str | Iterable[str], sources: Sources) -> dict[str, Protocol]:
    names = [experiments] if isinstance(experiments, str) else list(experiments)
    whole("The number of experiments", len(names))
    for name in names:
        one_of("experiment", name, PROTOCOLS)
    for name in names:
        for need in PROTOCOLS[name].needs:
            if getattr(sources, need) is None:
                raise InputError(
                    f"{name} needs images that were not given. Give --{need} ({need}= in Python), "
                    "or name other experiments. docs/validation.md says where each set comes from."
                )
    return {name: protocol for name, protocol in PROTOCOLS.items() if name in names}


def _run(bench: Bench, repeats: int, protocol: Protocol, stimuli: Any) -> dict[str, Any]:
    unperturbed, outcomes = [], defaultdict(list)
    for repeat in track(range(repeats), protocol.title, repeats):
        own = replace(bench, repeat=repeat)
        with quiet():
            try:
                trained = protocol.train(own, stimuli)
            except InputError as error:
                raise InputError(f"{protocol.title}: {error}") from None
            unperturbed.append(trained.unperturbed)
            for arm in own.arms():
                outcomes[arm.mode, arm.positions].append(trained.run(arm))

    def by_arm(describe: Callable[[list[Outcome]], Any]) -> dict[str, Any]:
        return {
            mode: {name: describe(each) for (of, name), each in outcomes.items() if of == mode}
            for mode in MODES
        }

    measures = {
        name: {"label": published.label, "published": published.values}
        | by_arm(partial(_measure, name, published))
        for name, published in protocol.published.items()
    }
    return {
        **{name: getattr(protocol, name) for name in ("title", "doi", "method", "stimuli")},
        "unperturbed": {key: fmean(each[key] for each in unperturbed) for key in unperturbed[0]},
        "measures": measures,
        "points": by_arm(lambda repeated: [each.points for each in repeated]),
    }


def _measure(name: str, published: Published, repeated: list[Outcome]) -> dict[str, Any]:
    values = [float(each.measures[name]) for each in repeated]
    found = mean_interval(values)
    return found._asdict() | {"direction": published.direction(found), "repeats": values}
