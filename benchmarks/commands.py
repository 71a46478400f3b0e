"""Every command, run twice as a user would, in a process of its own.

The commands of one size share a cache, which is empty at first, and run in the order of an
experiment. `simulate` stands for the animal, and `demo` for a first try, so each has its own.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from timing import SCALE, Row, Size, alone, peak_gb, seconds

SMALL_MODEL = "--model px64"
"""Made by `layout`, for the commands whose least work would take minutes at 224 px."""


def lines(size: Size) -> Iterator[str]:
    """OUT is a new name in each run. A first run's result is named after its command."""
    n, rig, day = SCALE[size], "--rig simulate/rig.toml", "export"
    responses, few = "simulate/responses.mat", "--reference 14 --candidates 2 --sequences 1"
    yield "--help"
    yield f"layout embedded --image-size 64 --layers layer4.1 --rounds {10 * n} --out OUT"
    yield f"stimuli --count {50 * n} --out OUT"
    yield f"simulate --images stimuli --reliability 0.9 {SMALL_MODEL} --out OUT"
    yield "array simulate/array.cmp --out OUT.png"
    yield f"predictivity {responses} --images stimuli {SMALL_MODEL}"
    yield f"place {responses} --images stimuli --array simulate/array.cmp {SMALL_MODEL} --out OUT"
    yield (
        f"plan {responses} --stimuli stimuli {rig} --sites 1 --sequences 1 --steps 0 "
        f"--screen 0.01 {SMALL_MODEL} --out OUT"
    )
    yield f"export plan {rig} --trials {1400 * n} --out OUT"
    yield f"verify {day}"
    yield f"rehearse {day} --subject simulate/subject.json {SMALL_MODEL} --out OUT.csv"
    yield f"analyze rehearse.csv --plan {day} --out OUT"
    yield f"sweep {few} --tuned-to 5,8 --grid {round(64 * n**0.5)} {SMALL_MODEL} --out OUT.nc"
    yield f"optimize {few} --tuned-to 5,8 --over site --starts {8 * n} {SMALL_MODEL} --out OUT"
    yield f"percepts --count {n} --site 5,8 --current 0,50 --localiser localiser --out OUT"
    yield f"maps --localiser localiser --images stimuli/images {SMALL_MODEL} --out OUT"
    yield f"train stimuli/images --layout px64 --batch-size 8 --steps {2 * n} --out OUT"
    yield f"perceptography simulate --max-trials {32 * n} {SMALL_MODEL} --out OUT"
    yield "perceptography report perceptography-simulate --out OUT"
    yield f"perceptography direct --site 5,8 --steps {n} {SMALL_MODEL} --out OUT"
    if size == "large":
        yield "demo --out OUT"


def run(line: str, cache: str) -> tuple[float, float]:
    """Seconds and peak GB."""
    command = [sys.executable, "-m", "topojax", *line.split()]
    env = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}

    def wait() -> None:
        done = subprocess.run(command, env=env | {"TOPOJAX_CACHE": cache}, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"topojax {line} failed:\n{done.stderr.decode()}")

    return seconds(wait), peak_gb(resource.RUSAGE_CHILDREN)


def kept(cache: str) -> tuple[int, int]:
    """Each program that is compiled, and each batch that a network sees, adds a file."""
    programs, batches = (Path(cache).glob(f"*/{kind}/*") for kind in ("compiled-*", "activations"))
    return len(list(programs)), len(list(batches))


def twice(line: str) -> Row:
    name = "-".join(line.split()[: 1 + line.startswith("perceptography")])
    cache = f"{name}-cache" if name in ("simulate", "demo") else "cache"
    runs, counts = [], [kept(cache)]
    for out in ("px64" if name == "layout" else name, f"{name}-again"):
        runs.append(alone(run, line.replace("OUT", out), cache))
        counts.append(kept(cache))
    (first_s, first_gb), (second_s, second_gb) = runs
    programs, batches = zip(*counts, strict=True)
    if counts[2] != counts[1]:
        print(f"The second {name} compiled or computed again: {counts}", file=sys.stderr)
    return Row(
        f"`topojax {line.partition(' --out')[0]}`",
        second_s,
        first_call_s=first_s,
        peak_gb=max(first_gb, second_gb),
        details={"programs": programs[1] - programs[0], "batches": batches[1] - batches[0]},
    )


def rows(size: Size) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for line in lines(size):
            yield twice(line)
            if line.startswith("stimuli"):  # speed does not depend on what the images show
                for index, image in enumerate(sorted(Path("stimuli/images").iterdir())[::2]):
                    category = Path("localiser", ("adult", "car")[index % 2])
                    category.mkdir(parents=True, exist_ok=True)
                    (category / image.name).hardlink_to(image)
