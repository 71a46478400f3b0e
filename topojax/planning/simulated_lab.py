"""The files that a lab would have after a simulated subject's passive viewing."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from topojax.data.image_sets import ImageSet
from topojax.data.responses import FORMATS, write_responses
from topojax.subject.animal import Subject
from topojax.subject.files import save_subject
from topojax_hardware.arrays import save_array
from topojax_hardware.rig import RIG_NAME, write_simulated_rig


def lab_files(formats: Sequence[str], map_name: str) -> list[str]:
    """The names that `write_lab_files` takes."""
    return [*map(responses_name, formats), map_name, RIG_NAME, "subject.json"]


def responses_name(format: str) -> str:
    return f"responses{'_v73' if format == 'mat73' else ''}{FORMATS[format]}"


def write_lab_files(
    folder: Path,
    key: jax.Array,
    subject: Subject,
    images: ImageSet,
    repeats: int,
    formats: Sequence[str],
    map_name: str,
) -> None:
    """Show `images` to the subject, and write its responses, its array's map and a rig file."""
    save_array(subject.array, folder / map_name)
    write_simulated_rig(folder / RIG_NAME, map_name)
    save_subject(folder / "subject.json", subject)
    ids = [str(Path(name).with_suffix("").as_posix()) for name in images.names]
    layer = subject.traits.layer
    parts = subject.model.stream(images, [layer])
    clean = [subject.clean_responses(seen[layer]) for _, seen in parts]
    recording = subject.record(key, np.concatenate(clean), repeats, ids)
    for format in formats:
        write_responses(folder / responses_name(format), recording, format)
