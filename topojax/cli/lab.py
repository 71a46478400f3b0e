"""The commands from a lab's recordings to a plan: `stimuli`, `predictivity`, `place`, `plan`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from topojax.cli import options as opt
from topojax.cli.cluster import shares_work
from topojax.cli.reading import reads_responses
from topojax.data.responses import ReadOptions
from topojax_hardware import InputError

app = typer.Typer()


def _electrodes(text: str, *names: str, **details: Any) -> Any:
    return opt.option("Electrodes", text, *names, **details)


def _sequences(text: str, *names: str, **details: Any) -> Any:
    return opt.option("Sequences", text, *names, **details)


Responses = Annotated[
    Path, typer.Argument(metavar="RESPONSES", help="NWB, NetCDF, MATLAB, npy, npz or CSV.")
]
Images = Annotated[Path, typer.Option(help="A folder or zip of the images that were shown.")]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        help="A TDANN's folder. Repeat for more.",
        metavar="PATH",
        show_default="embedded",
    ),
]
Exclude = Annotated[
    str, _electrodes("Channels not to stimulate or use, such as 3,17-20.", metavar="LIST")
]
MinReliability = Annotated[float, _electrodes("Less reliable channels are left out.")]
Spacing = Annotated[
    float, _electrodes("The least Manhattan distance between stimulated electrodes: 1.6 or 1.2.")
]


@app.command(epilog="Example: topojax stimuli --out stimuli")
def stimuli(
    out: Annotated[Path, typer.Option(help="A folder for the images, latents and manifest.")],
    count: Annotated[int, typer.Option(help="How many images.")] = 4000,
    generator: opt.Generator = "embedded",
    seed: opt.PlainSeed = 0,
) -> None:
    """Draw the reference set, for the subject to view while you record."""
    from topojax.cli import lab_runs

    lab_runs.stimuli(out, generator, count, seed)


@app.command(
    epilog="Example: topojax predictivity day1.nwb --images stimuli --model a --model b "
    "--array implant.cmp"
)
@reads_responses
def predictivity(
    responses: Annotated[
        list[Path], typer.Argument(metavar="RESPONSES...", help="One or more files of responses.")
    ],
    images: Images,
    reading: ReadOptions,
    models: Models = None,
    layers: Annotated[
        list[str] | None,
        typer.Option(
            "--layer", help="A block. Repeat for more.", metavar="NAME", show_default="layer4.1"
        ),
    ] = None,
    array: Annotated[
        str | None, typer.Option(help="A map, to score each of its arrays apart.", metavar="FILE")
    ] = None,
    max_images: Annotated[int, typer.Option(help="Larger sets are cut to this many.")] = 4000,
    folds: Annotated[int, typer.Option(help="Of the cross-validation.")] = 10,
    seed: opt.PlainSeed = 0,
    as_json: opt.Json = False,
) -> None:
    """Score how well models predict recordings, to choose a model, a layer and an array."""
    from topojax.cli import lab_runs

    recordings, shown = lab_runs.read_arrays(responses, reading, images, array)
    settings = {"max_images": max_images, "folds": folds, "seed": seed}
    lab_runs.predictivity(
        recordings, shown, models or ["embedded"], layers or ["layer4.1"], settings, as_json
    )


@app.command(epilog="Example: topojax place day1.nwb --images stimuli --array implant.cmp")
@reads_responses
def place(
    responses: Responses,
    images: Images,
    array: Annotated[str, opt.ARRAY],
    reading: ReadOptions,
    out: Annotated[Path | None, typer.Option(help="A folder for a report.")] = None,
    array_name: opt.ArrayName = None,
    exclude: Exclude = "",
    min_reliability: MinReliability = 0.2,
    spacing_mm: Spacing = 1.6,
    model: opt.Model = "embedded",
    layer: opt.ArrayLayer = "layer4.1",
    seed: opt.PlainSeed = 0,
    as_json: opt.Json = False,
) -> None:
    """Check an array's signals, and find where it lies on a model's sheet. Any images will do."""
    from topojax.cli import lab_runs

    options = lab_runs.SurveyOptions(
        layer=layer,
        exclude=opt.channels("--exclude", exclude),
        min_reliability=min_reliability,
        spacing_mm=spacing_mm,
        seed=seed,
    )
    wiring = lab_runs.load_array(array, array_name)
    lab_runs.place(out, responses, reading, images, wiring, model, options, as_json)


@app.command(epilog="Example: topojax plan day1.nwb --stimuli stimuli --rig rig.toml --out plan")
@shares_work
@reads_responses
def plan(
    responses: Responses,
    stimuli: Annotated[Path, typer.Option(help="The folder that `topojax stimuli` wrote.")],
    out: Annotated[Path, typer.Option(help="A folder for the plan. Run again to resume.")],
    reading: ReadOptions,
    rig: opt.RigFile = None,
    array: Annotated[str | None, opt.ARRAY] = None,
    array_name: opt.ArrayName = None,
    sites: Annotated[int, _electrodes("The most channels to plan for.")] = 4,
    exclude: Exclude = "",
    min_reliability: MinReliability = 0.2,
    spacing_mm: Spacing = 1.6,
    all_electrodes: Annotated[
        bool,
        _electrodes(
            "Rank sequences for all, and choose by effect, not reliability.", "--all-electrodes"
        ),
    ] = False,
    own_sites: Annotated[
        bool, _electrodes("Map each channel on its own, not as a rigid array.", "--own-sites")
    ] = False,
    fitted: Annotated[
        bool, _electrodes("On IT, predict a channel from all units, not its site alone.")
    ] = True,
    sequences: Annotated[int, _sequences("To keep for each channel.")] = 30,
    span_sd: Annotated[float, _sequences("How far each end moves the channel's response.")] = 5,
    direction: Annotated[
        Literal["array", "channel"],
        _sequences("array holds the other channels fixed; channel does not.", metavar="NAME"),
    ] = "array",
    screen: Annotated[float, _sequences("The share of an exhaustive search to draw.")] = 0.02,
    exhaustive: Annotated[bool, _sequences("Rank all, as the paper does.", "--exhaustive")] = False,
    steps: Annotated[int, _sequences("Of gradient refinement; 0 for none.")] = 20,
    robust: Annotated[bool, _sequences("Refine for an uncertain placement.", "--robust")] = False,
    jitter_mm: Annotated[
        float | None, _sequences("With --robust, more uncertainty.", show_default="0.1")
    ] = None,
    current_ua: Annotated[
        float, opt.option("Perturbation", "In µA.", "--current", "--current-ua")
    ] = 50,
    frequency_hz: Annotated[
        float, opt.option("Perturbation", "In Hz.", "--frequency", "--frequency-hz")
    ] = 300,
    mode: opt.Mode = None,
    power: Annotated[
        float, typer.Option("--statistical-power", help="To count the trials needed.")
    ] = 0.8,
    models: Models = None,
    generator: opt.Generator = "embedded",
    layer: opt.ArrayLayer = "layer4.1",
    precision: opt.Precision = "float32",
    keep_steps: Annotated[
        Path | None, typer.Option(help="A folder that keeps finished steps, to plan again quickly.")
    ] = None,
    seed: opt.PlainSeed = 0,
) -> None:
    """Go from responses to the reference set to electrodes, images, controls and predictions."""
    if (rig is None) == (array is None) or (rig and array_name):
        raise InputError("Give --rig, whose file names the array's map, or --array, but not both.")
    if jitter_mm is not None and not robust:
        raise InputError(f"--jitter-mm {jitter_mm:g} is for a robust refinement. Add --robust.")
    from topojax.cli import lab_runs

    options = lab_runs.PlanOptions(
        layer=layer,
        exclude=opt.channels("--exclude", exclude),
        min_reliability=min_reliability,
        spacing_mm=spacing_mm,
        seed=seed,
        sites=sites,
        all_electrodes=all_electrodes,
        own_sites=own_sites,
        fitted=fitted,
        sequences=sequences,
        span_sd=span_sd,
        hold_others=direction == "array",
        screen=None if exhaustive else screen,
        steps=steps,
        robust=robust,
        jitter_mm=lab_runs.PlanOptions.jitter_mm if jitter_mm is None else jitter_mm,
        current_ua=current_ua,
        frequency_hz=frequency_hz,
        mode=mode or "additive",
        power=power,
    )
    target = lab_runs.Rig.load(rig) if rig else lab_runs.load_array(str(array), array_name)
    networks = (models or ["embedded"], generator, precision)
    lab_runs.plan(out, responses, reading, stimuli, target, networks, options, keep_steps)
