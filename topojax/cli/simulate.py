"""`topojax simulate` and `topojax rehearse`: a subject to rehearse on."""

from pathlib import Path
from typing import Annotated, Any

import typer

from topojax.cli import options as opt
from topojax.data.responses import FORMATS
from topojax_hardware.arrays import load_array
from topojax_hardware.files import new_entries

app = typer.Typer()


def _trait(text: str, *names: str, **details: Any) -> Any:
    return opt.option("The subject", text, *names, **details)


@app.command(epilog="Example: topojax simulate --images stimuli --out lab --format mat")
def simulate(
    images: Annotated[Path, typer.Option(help="A folder or zip to show, such as a reference set.")],
    out: Annotated[Path, typer.Option(help="A folder for the files. Nothing is overwritten.")],
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            help=f"Of {', '.join(FORMATS)}. Repeat for more.",
            metavar="NAME",
            show_default="mat",
        ),
    ] = None,
    array: Annotated[
        str | None,
        typer.Option(help="A map to wear.", metavar="FILE", show_default="96 irregular channels"),
    ] = None,
    array_name: opt.ArrayName = None,
    repeats: Annotated[int, typer.Option(help="Presentations of each image.")] = 2,
    reliability: Annotated[float, _trait("Of the median channel; 0 is pure noise.")] = 0.5,
    dead: Annotated[str, _trait("Channels that give a flat line.", metavar="LIST")] = "",
    missing_share: Annotated[float, _trait("Of values that are lost.")] = 0.01,
    spread_gain: Annotated[float, _trait("On how far current spreads.")] = 1,
    rate_gain: Annotated[float, _trait("On how strongly it excites.")] = 1,
    mode: opt.Mode = None,
    noise_gain: Annotated[float, _trait("On the noise of its choices.")] = 1,
    lapse_rate: Annotated[float, _trait("The share of trials answered at random.")] = 0.03,
    side_bias_sd: Annotated[float, _trait("A pull to the right, in SDs of that noise.")] = 0.1,
    model: opt.Model = "embedded",
    layer: opt.ArrayLayer = "layer4.1",
    seed: opt.PlainSeed = 0,
) -> None:
    """Record from a simulated subject, and write the files that a lab would have."""
    import jax

    from topojax.core.checks import one_of, seeded_key, whole
    from topojax.core.progress import progress_bars
    from topojax.data.image_sets import open_images
    from topojax.models.files import load_model
    from topojax.planning.simulated_lab import lab_files, write_lab_files
    from topojax.subject.animal import MAX_REPEATS, Subject
    from topojax.subject.files import irregular_array

    formats = list(dict.fromkeys(name.lower() for name in formats or ["mat"]))
    for name in formats:
        one_of("format", name, FORMATS)
    whole("repeats", repeats, high=MAX_REPEATS)
    array_key, pose_key, noise_key = jax.random.split(seeded_key(seed), 3)
    subject = Subject.sample(
        pose_key,
        load_model(model),
        irregular_array(array_key) if array is None else load_array(array, array_name),
        layer=layer,
        reliability=reliability,
        dead_channels=opt.channels("--dead", dead),
        missing_share=missing_share,
        spread_gain=spread_gain,
        rate_gain=rate_gain,
        mode=mode or "additive",
        noise_gain=noise_gain,
        lapse_rate=lapse_rate,
        side_bias_sd=side_bias_sd,
    )
    shown, map_name = open_images(images), "array.cmp" if array is None else "array.csv"
    shown.check()
    names = lab_files(formats, map_name)
    with new_entries(out, names) as scratch, progress_bars():
        write_lab_files(scratch, noise_key, subject, shown, repeats, formats, map_name)
    print(f"Showed {len(shown):,} images {repeats} times, and wrote {', '.join(names)} to {out}.")
    print("subject.json holds the array's true pose, which no planning command reads.")


@app.command(epilog="Example: topojax rehearse day1 --subject lab/subject.json --out day1.csv")
def rehearse(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder from `export`.")],
    subject: Annotated[Path, typer.Option(help="The subject.json that `simulate` wrote.")],
    out: Annotated[Path, typer.Option(help="A new CSV file for the log of trials.")],
    abort_rate: Annotated[float, typer.Option(help="The share of attempts that abort.")] = 0.05,
    model: opt.Model = "embedded",
    seed: opt.PlainSeed = 0,
) -> None:
    """Run a bundle on a simulated stimulator and subject. No real device is reached."""
    from topojax.core.checks import seeded_key
    from topojax.core.progress import progress_bars
    from topojax.models.files import load_model
    from topojax.subject import rehearsal
    from topojax.subject.files import load_subject

    animal = load_subject(subject, load_model(model))
    with progress_bars():
        fired = rehearsal.rehearse(seeded_key(seed), animal, bundle, out, abort_rate)
    for name, channels in fired.items():
        print(f"{name}: the simulated stimulator fired {', '.join(sorted(channels))}")
    print(f"Log: {out}")
