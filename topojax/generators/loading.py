"""A generator from its name, folder or file."""

from pathlib import Path
from typing import overload

from topojax.core.checks import instance
from topojax.data.weights import WeightFile
from topojax.generators import biggan_weights
from topojax.generators.biggan import BigGAN
from topojax.generators.embedded import FILE_NAME, ClassGAN, load_class_gan
from topojax_hardware import InputError
from topojax_hardware.files import PathLike

FILE_NAMES = (FILE_NAME, biggan_weights.WEIGHTS_NAME)


@overload
def load_generator() -> ClassGAN: ...
@overload
def load_generator(source: PathLike = ..., sha256: str | None = None) -> ClassGAN | BigGAN: ...
def load_generator(source: PathLike = "embedded", sha256: str | None = None) -> ClassGAN | BigGAN:
    """The embedded generator, "biggan-deep-128", -256 or -512, or one from a file or folder.

    BigGAN's names are downloaded once. With `sha256`, the weights file must have that digest.
    """
    instance("sha256", sha256, str | None, "64 hexadecimal digits as text")
    if source != "embedded":
        place = Path(source).expanduser()
        files = [path for path in (place, *map(place.joinpath, FILE_NAMES)) if path.is_file()]
        if not files and (name := str(source).lower()) in biggan_weights.SIZES:
            return biggan_weights.fetch_biggan(name, sha256)
        if not files:
            raise InputError(
                f"There is no generator at {place}. Give embedded, "
                f"{', '.join(biggan_weights.SIZES)}, a weights file, or a folder with "
                f"{' or '.join(FILE_NAMES)}."
            )
        source = files[0]
    file = WeightFile(source, FILE_NAME)
    if sha256 is not None:
        biggan_weights.check_sha256(file.path, sha256, str(file.path), "Copy it again.")
    if biggan_weights.EMBEDDINGS in file:
        return biggan_weights.read_biggan(file)
    return load_class_gan(source)
