"""`topojax perceptography`: ask for trials, tell the answers, and see where a search stands."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from topojax.cli import options as opt
from topojax.perceptography.records import DAY_TRIALS, MAX_SEARCH_TRIALS, Settings
from topojax_hardware import InputError
from topojax_hardware.files import to_json

commands = typer.Typer(
    no_args_is_help=True, help="Evolve images that a subject mistakes for stimulation."
)
app = typer.Typer()
app.add_typer(commands, name="perceptography")

USUAL = Settings()
RECENT_TRIALS = 200
"""Of random images. An average over weeks would hide the day on which an LED fails."""


def _search(text: str, **details: Any) -> Any:
    return opt.option("The search", text, **details)


Folder = Annotated[Path, typer.Argument(help="The search's folder.", show_default=False)]
Method = Annotated[Literal["guided", "ahab"], _search("guided, or the published ahab.")]
Classes = Annotated[
    str | None, _search("The seed images' classes.", metavar="NAMES", show_default="random")
]
SeedImages = Annotated[int | None, _search("How many.", show_default="1, or one a class")]
Dilution = Annotated[float, _search("The share of random images, from 0.5 to 0.8.")]
RoundTrials = Annotated[int, _search("guided: trials between two updates.")]
Pool = Annotated[int, _search("ahab: the first random images, for each seed image.")]
Presentations = Annotated[int, _search("ahab: of each image in a round.")]
Features = Annotated[
    Literal["model", "vgg16"], _search("ahab: the prototype's features; vgg16 is downloaded.")
]
SeedImagesOf = Annotated[
    Path | None, _search("An earlier search, to repeat with another --seed.", metavar="FOLDER")
]


def _settings(
    classes: str | None, seed_images: int | None, earlier: Path | None, **others: Any
) -> Settings:
    if earlier and (classes, seed_images) != (None, None):
        raise InputError("--seed-images-of decides --classes and --seed-images. Leave those out.")
    names = tuple(opt.names("--classes", classes) or ())
    count = max(1, len(names)) if seed_images is None else seed_images
    return Settings(classes=names, seed_images=count, **others)


@commands.command(
    epilog="Example: topojax perceptography init led7 --rig rig.toml --channel 7 --power-mw 3"
)
def init(
    folder: Annotated[Path, typer.Argument(help="A new folder.", show_default=False)],
    rig: Annotated[Path, typer.Option(help="The lab's rig file, with its detection table.")],
    channel: Annotated[int, typer.Option(help="The LED or electrode, as the array's map has it.")],
    power_mw: Annotated[float | None, typer.Option(help="For an LED.")] = None,
    current_ua: Annotated[float | None, typer.Option(help="For an electrode.")] = None,
    frequency_hz: Annotated[float | None, typer.Option(help="For an electrode.")] = None,
    method: Method = "guided",
    classes: Classes = None,
    seed_images: SeedImages = None,
    seed_images_of: SeedImagesOf = None,
    dilution: Dilution = USUAL.dilution,
    round_trials: RoundTrials = USUAL.round_trials,
    pool: Pool = USUAL.pool,
    presentations: Presentations = USUAL.presentations,
    features: Features = "model",
    generator: opt.Generator = "embedded",
    model: opt.Model = "embedded",
    seed: opt.PlainSeed = 0,
) -> None:
    """Start a search for one contact at one dose, and draw its seed images."""
    settings = _settings(
        classes, seed_images, seed_images_of, method=method, dilution=dilution,
        round_trials=round_trials, pool=pool, presentations=presentations, features=features,
        generator=generator, model=model, seed=seed, rig=str(rig), channel=channel,
        power_mw=power_mw, current_ua=current_ua, frequency_hz=frequency_hz,
    )  # fmt: skip
    from topojax.core.progress import progress_bars
    from topojax.perceptography.asking import start

    with progress_bars():
        studio = start(folder, settings, seed_images_of=seed_images_of)
    paths = map(studio.store.image_path, range(studio.settings.seed_images))
    print("Seed images:", *paths, sep="\n  ")
    print(f"Next: topojax perceptography next {_typed(folder)}")


@commands.command("next", epilog="Example: topojax perceptography next led7 --trials 2000")
def next_(
    folder: Folder,
    trials: Annotated[int, typer.Option(help="At most; a round may need fewer.")] = DAY_TRIALS,
    rig: Annotated[Path | None, typer.Option(help="If the rig file has moved.")] = None,
    rig_changed: Annotated[
        bool, typer.Option("--rig-changed", help="Accept a new map, wiring, calibration or task.")
    ] = False,
    control: Annotated[
        bool, typer.Option("--control", help="Show the perceptogram between another seed image.")
    ] = False,
    skip: Annotated[
        bool, typer.Option("--skip", help="Give up a bundle that has no log, and make another.")
    ] = False,
) -> None:
    """Write the next bundle for the rig. Aborted and unrun trials are in it again."""
    from topojax.core.progress import progress_bars
    from topojax.perceptography.asking import next_day
    from topojax.perceptography.store import Store
    from topojax.perceptography.studio import Studio

    store = Store(folder)
    if store.history.settings.rig is None:
        raise InputError(f"{folder} is a simulation, with no rig. Start a search with init.")
    days = len(store.history.days)
    with progress_bars():
        day = next_day(
            Studio(store), trials, rig=rig, rig_changed=rig_changed, control=control, skip=skip
        )
    if day is None:
        return _print_status(store)
    if day < days:
        print(f"Day {day} has no log yet. Record it, or give it up with --skip.")
    print(f"Day {day}: {len(store.history.days[day].schedule):,} trials.")
    return print(f"Follow {store.bundle(day) / 'RUN.txt'}")


@commands.command(epilog="Example: topojax perceptography record led7 c01_5be1a7c0.csv")
def record(
    folder: Folder,
    logs: Annotated[
        list[Path] | None,
        typer.Argument(help="Logs or filled-in templates.", show_default="those in its bundles"),
    ] = None,
) -> None:
    """Add the answers in a log. What is already recorded changes nothing."""
    from topojax.perceptography.store import Store

    store = Store(folder)
    # Not the files that macOS and spreadsheets put beside a log.
    if not (paths := logs or sorted(folder.glob("days/*/bundle/logs/[!.~]*.csv"))):
        raise InputError(f"No bundle in {folder} has a log. Give the log from the rig.")
    with store.writing():
        for log in paths:
            lost = [each.reported is None for each in store.record(log)]
            if lost or logs or log == paths[-1]:
                answered = len(lost) - sum(lost)
                print(f"{log}: {answered:,} new answers, {sum(lost):,} aborted or undelivered.")
    _print_status(store)


@commands.command(epilog="Example: topojax perceptography status led7 --json")
def status(folder: Folder, json: opt.Json = False) -> None:
    """Say what a search has cost, how the subject is doing, and what comes next."""
    from topojax.perceptography.store import Store

    if json:
        typer.echo(to_json(Store(folder).history.summary()), nl=False)
    else:
        _print_status(Store(folder))


def _print_status(store: Any) -> None:
    found = store.history.summary()
    print("{method}: {trials:,} trials in {days} bundles; {waiting:,} are waiting.".format(**found))
    alarms, hits = found["random_false_alarm_rate"], found["random_hit_rate"]
    if alarms is not None and hits is not None:
        print(f"Random images: {alarms:.1%} false alarms, {hits:.1%} hits.")
    alarms, hits = store.history.random_rates(RECENT_TRIALS)
    if alarms is not None and hits is not None and (correct := (hits + 1 - alarms) / 2) < 0.8:
        print(
            f"The latest of them were {correct:.0%} correct, where the paper's subjects had over "
            "80%. Check the rig, the dose and the subject's training before you go on."
        )
    for each in store.history.confirmations:
        why = ", since the stimulation itself was not detected" * (each.verdict == "void")
        print(
            f"Picture {each.picture}: {each.false_alarms} false alarms in {each.trials} fresh "
            f"trials, beside {each.random_false_alarms} for random images: {each.verdict}{why}."
        )
    if found["confirmed"]:
        print(f"Perceptogram: {store.image_path(found['perceptogram'])}")
    if store.is_simulated:
        print("The stimulation is simulated, so none of this is a subject's result.")
    if store.history.settings.rig is None:
        return
    if day := store.history.unrecorded_day:
        print(f"Next: run {store.bundle(day)}, and record its log.")
    elif found["waiting"] or not found["control_trials"]:
        control = " --control" * found["confirmed"]
        print(f"Next: topojax perceptography next {_typed(store.folder)}{control}")


def _typed(path: Path) -> str:
    return f'"{path}"' if " " in str(path) else str(path)


@commands.command(epilog="Example: topojax perceptography report led7 led12 --out runs/report")
def report(
    folders: Annotated[list[Path], typer.Argument(help="Searches' folders.", show_default=False)],
    out: Annotated[Path, typer.Option(help="A folder for the report. Nothing is overwritten.")],
    model: Annotated[
        str, typer.Option(help="A TDANN's folder, for feature distances.", metavar="PATH")
    ] = "embedded",
    classifier: Annotated[
        str, typer.Option(help="A supervised ResNet-18, in YOLO's place.", metavar="PATH")
    ] = "embedded",
    seed: opt.PlainSeed = 0,
    json: opt.Json = False,
) -> None:
    """Draw the paper's analyses for one search or several, beside the paper's findings."""
    from topojax.core.progress import progress_bars
    from topojax.perceptography.analysis.reporting import analyze_searches
    from topojax.viz.perceptography import REPORT_FILES, write_report
    from topojax.viz.perceptography_words import as_text
    from topojax_hardware.files import new_entries

    with new_entries(out, REPORT_FILES) as scratch, progress_bars():
        found = analyze_searches(folders, model, classifier, seed)
        write_report(scratch, found)
    if json:
        typer.echo(to_json(found.summary), nl=False)
    else:
        print(f"{as_text(found.summary)}\nReport: {out / 'report.html'}")


@commands.command(epilog="Example: topojax perceptography simulate --method ahab --out runs/ahab")
def simulate(
    out: Annotated[Path, typer.Option(help="A new folder for the search and summary.json.")],
    method: Method = "guided",
    seed: opt.PlainSeed = 0,
    observer: Annotated[
        str | None,
        opt.option("The observer", "Its model's folder.", metavar="PATH", show_default="--model"),
    ] = None,
    site: Annotated[
        str | None, opt.option("The observer", "Its LED.", metavar="X,Y", show_default="hidden")
    ] = None,
    power_mw: Annotated[float, opt.option("The observer", "The LED's power.")] = 3.0,
    mode: opt.Mode = None,
    ignores_images: Annotated[
        bool, opt.option("The observer", "It attends to the light alone.", "--ignores-images")
    ] = False,
    max_trials: Annotated[int, _search("Give up after so many.")] = MAX_SEARCH_TRIALS,
    classes: Classes = None,
    seed_images: SeedImages = None,
    seed_images_of: SeedImagesOf = None,
    dilution: Dilution = USUAL.dilution,
    round_trials: RoundTrials = USUAL.round_trials,
    pool: Pool = USUAL.pool,
    presentations: Presentations = USUAL.presentations,
    features: Features = "model",
    generator: opt.Generator = "embedded",
    model: opt.Model = "embedded",
) -> None:
    """Run a whole search on a simulated observer."""
    settings = _settings(
        classes, seed_images, seed_images_of, method=method, dilution=dilution,
        round_trials=round_trials, pool=pool, presentations=presentations, features=features,
        generator=generator, model=model, seed=seed, power_mw=power_mw,
    )  # fmt: skip
    site_mm = None if site is None else opt.site("--site", site)
    from topojax.core.progress import progress_bars
    from topojax.models.files import load_model
    from topojax.perceptography import simulating

    with progress_bars():
        store = simulating.simulate(
            out, settings, load_model(observer or model), max_trials=max_trials, site_mm=site_mm,
            mode=mode or "additive", sees_images=not ignores_images, seed_images_of=seed_images_of,
        )  # fmt: skip
    _print_status(store)
    print(f"Figures: topojax perceptography report {_typed(out)} --out DIR")


@commands.command(epilog="Example: topojax perceptography direct --site 5,8 --out runs/direct")
def direct(
    out: Annotated[Path, typer.Option(help="A folder for the images. Nothing is overwritten.")],
    site: Annotated[str, typer.Option(help="On the model's sheet, in mm.", metavar="X,Y")],
    power_mw: Annotated[float, typer.Option(help="The LED's power.")] = 3.0,
    seed_class: Annotated[
        str | None, typer.Option("--class", help="The seed image's.", show_default="random")
    ] = None,
    mode: opt.Mode = None,
    steps: Annotated[int, typer.Option(help="Gradient steps.")] = 30,
    generator: opt.Generator = "embedded",
    model: opt.Model = "embedded",
    seed: opt.PlainSeed = 0,
) -> None:
    """Draw what the model itself would mistake for light at a site, by gradient and no trials."""
    site_mm = opt.site("--site", site)
    import jax
    from PIL import Image

    import topojax as tj
    from topojax.core.checks import seeded_key
    from topojax.generators.protocol import to_8_bit
    from topojax.perceptography.climbing import direct_perceptogram
    from topojax.perceptography.davinci import DaVinci
    from topojax_hardware.files import new_entries

    seed_key, search_key = jax.random.split(seeded_key(seed))
    light = tj.OptoExcitation.each(site_mm, power_mw, mode=mode or "additive")
    with new_entries(out, ["seed.png", "perceptogram.png"]) as scratch, tj.progress_bars():
        davinci = DaVinci.random(seed_key, tj.load_generator(generator), seed_class)
        found = direct_perceptogram(search_key, tj.load_model(model), davinci, light, steps=steps)
        for name, image in (("seed", davinci.seed_image), ("perceptogram", found.image)):
            Image.fromarray(to_8_bit(image)).save(scratch / f"{name}.png")
    print(f"{out / 'perceptogram.png'} has an error of {found.error:.2f}; the seed image has 1.")
