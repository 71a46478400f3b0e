"""The commands, each in a process of its own, in the order of an experiment.

They share a cache that is empty at first, as a user's would. A command that adds to it is run a
second time, and that is its time. `simulate` stands for the animal and `demo` for a first try, so
each has a cache of its own. `validate` needs published images, and is not timed.
"""

import functools
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from multiprocessing.util import Finalize
from pathlib import Path

from timing import SCALE, Row, Size, alone, peak_gb, seconds
from topojax_hardware.demo_rig import write_simulated_opto_rig
from topojax_hardware.export.detection import Answer, read_detection_schedule, write_detection_log

PX64 = "--model px64"
"""Made by `layout`. At 224 px, the least work of most commands would take minutes."""


def lines(size: Size) -> Iterator[str]:
    """Command lines, with their inputs made in between. A second run has another name at #."""
    n, rig, responses = SCALE[size], "--rig lab/rig.toml", "lab/responses.mat"
    images = f"--reference {14 * n} --candidates 2 --sequences 1 --tuned-to 5,8 {PX64}"
    yield f"topojax layout embedded --image-size 64 --layers layer4.1 --rounds {10 * n} --out px64#"
    yield f"topojax stimuli --count {84 * n} --seed {n} --out stimuli#"
    yield f"topojax simulate --images stimuli --reliability 0.9 {PX64} --out lab#"
    yield f"topojax predictivity {responses} --images stimuli {PX64}"
    yield f"topojax place {responses} --images stimuli --array lab/array.cmp {PX64} --out place#"
    yield (
        f"topojax plan {responses} --stimuli stimuli {rig} --sites 1 --sequences 1 --steps 0 "
        f"--screen 0.001 {PX64} --out plan#"
    )
    yield f"topojax export plan {rig} --trials {700 * n} --out day"
    yield "topojax verify day"
    yield "topojax-rig check day"
    yield "topojax-rig arm day --condition 1"
    yield f"topojax rehearse day --subject lab/subject.json {PX64} --out day#.csv"
    yield "topojax analyze day.csv --plan day --out results"
    yield f"topojax sweep {images} --grid {round(64 * n**0.5)} --out scan#.nc"
    yield f"topojax optimize {images} --over site --starts {8 * n} --out best#"
    write_localiser(5 * n)
    yield f"topojax percepts --count {n} --site 5,8 --current 0,50 --localiser floc --out seen#"
    yield f"topojax maps --localiser floc --images floc {PX64} --out maps#"
    yield f"topojax train stimuli/images --layout px64 --batch-size 8 --steps {2 * n} --out run#"

    write_simulated_opto_rig(".")
    search, light = "topojax perceptography", "--rig rig.toml --channel 7 --power-mw 3"
    yield f"{search} init led# {light} --round-trials {48 * n} --seed {n} {PX64}"
    yield f"{search} next led#"
    trials = read_detection_schedule("led/days/0001/bundle")
    write_detection_log("led.csv", [Answer(trial_id=t.trial_id, reported=0) for t in trials])
    yield f"{search} record led led.csv"
    yield f"{search} simulate --max-trials {32 * n} {PX64} --out search#"
    yield f"{search} report search --out report#"
    yield f"{search} direct --site 5,8 --steps {n} {PX64} --out direct#"
    if size == "large":  # these have one size
        yield "topojax --help"
        yield "topojax array lab/array.cmp --out wiring.png"
        alone(write_positions)
        yield "topojax convert embedded --positions positions --out converted#"
        yield "topojax demo --out demo#"


def write_localiser(each: int) -> None:
    """Speed does not depend on what the images show."""
    for index, image in enumerate(sorted(Path("stimuli/images").iterdir())[: 2 * each]):
        category = Path("floc", ("adult", "car")[index % 2])
        category.mkdir(parents=True, exist_ok=True)
        (category / image.name).hardlink_to(image)


def write_positions() -> None:
    import numpy as np

    import topojax as tj

    Path("positions").mkdir()
    for layer, mm in tj.load_model().positions_by_layer.items():
        fields = {"name": layer, "dims": mm.shape[:3], "neighborhood_indices": np.ones((2, 9))}
        np.savez(f"positions/{layer}.npz", coordinates=mm.reshape(-1, 2), **fields)


def run(line: str, cache: Path) -> tuple[float, float]:
    """Seconds and peak GB."""
    program, *arguments = line.split()
    command = [Path(sys.executable).with_name(program), *arguments]
    env = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}

    def wait() -> None:
        done = subprocess.run(command, env=env | {"TOPOJAX_CACHE": cache}, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{line} failed:\n{done.stderr.decode()}")

    return seconds(wait), peak_gb(resource.RUSAGE_CHILDREN)


@functools.cache
def caches() -> tempfile.TemporaryDirectory[str]:
    """For both sizes. A worker process runs these finalisers, and not those of `atexit`."""
    folder = tempfile.TemporaryDirectory(prefix="topojax-benchmark-")
    Finalize(None, folder.cleanup, exitpriority=0)
    return folder


def timed(line: str) -> Row:
    name = line.split()[1]
    cache = Path(caches().name, name if name in ("simulate", "demo") else "shared")

    def kept() -> list[int]:
        """Each program that is compiled, and each batch that a network sees, adds a file."""
        return [len(list(cache.glob(f"*/{kind}/*"))) for kind in ("compiled-*", "activations")]

    before, (first_s, peak), after = kept(), alone(run, line.replace("#", ""), cache), kept()
    second_s = None if after == before else alone(run, line.replace("#", "-2"), cache)[0]
    assert kept() == after, f"The second run compiled or computed again: {line}"
    return Row(
        f"`{line.partition(' --out')[0].replace('#', '')}`",
        second_s or first_s,
        first_call_s=second_s and first_s,
        peak_gb=peak,
        details={"programs": after[0] - before[0], "batches": after[1] - before[1]},
    )


def rows(size: Size) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield from map(timed, lines(size))
