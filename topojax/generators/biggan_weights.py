"""BigGAN-deep from the PyTorch files of pytorch-pretrained-biggan, and their checked download."""

import re
import tempfile
from pathlib import Path

import numpy as np
from flax import nnx

from topojax.core.checks import floats
from topojax.data.weights import WeightFile, build
from topojax.generators.biggan import CHANNELS, BigGAN
from topojax_hardware import InputError
from topojax_hardware.files import PathLike, sha256_of

WEIGHTS_NAME = "pytorch_model.bin"
EMBEDDINGS = "embeddings.weight"
SIZES = {f"biggan-deep-{size}": size for size in CHANNELS}
HOST = "https://s3.amazonaws.com/models.huggingface.co/biggan"
# The publisher lists no digests. This one is from Uncanny Lab's catalogue of models.
KNOWN_SHA256 = {
    "biggan-deep-256": "5900ef4065047e3aa0d1b66197b7f2664dceb59b27080e414ad57e203c485bc5"
}

_STORED_NAMES = {
    "base": "gen_z",
    "norm": "bn",
    "norms": "bn_",
    "convs": "conv_",
    "query": "snconv1x1_theta",
    "key": "snconv1x1_phi",
    "value": "snconv1x1_g",
    "out": "snconv1x1_o_conv",
    "rgb": "conv_to_rgb",
}


def read_biggan(file: WeightFile) -> BigGAN:
    """The image size and the widths are found from the tensors, which are all checked."""
    embeddings = file.tensor(EMBEDDINGS, "noise, class")
    noise_size, class_count = embeddings.shape
    width = len(file.tensor("generator.bn.weight", "channel"))
    found = {match[1] for key in file.keys if (match := re.match(r"generator.layers.(\d+)", key))}
    # Two layers a doubling, and attention.
    sizes = [size for size, channels in CHANNELS.items() if 2 * len(channels) - 1 == len(found)]
    if not sizes:
        raise InputError(
            f"{file.path} has {len(found)} layers, and is none of {', '.join(SIZES)}. Give the "
            f"{WEIGHTS_NAME} of one of them."
        )

    def read(path: tuple[str | int, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[0] == "embeddings":
            return embeddings.T
        *parents, leaf = (_STORED_NAMES.get(str(part), str(part)) for part in path)
        layer = ".".join(["generator", *parents]).replace("_.", "_")
        if path[0] == "rgb":  # stored with as many outputs as inputs, of which three are used
            shape = (*shape[:-1], width)
        is_kernel = leaf == "kernel"
        values = _kernel(file, layer, shape) if is_kernel else file.tensor(f"{layer}.{leaf}", shape)
        return values[..., :3] if path[0] == "rgb" else values

    return build(lambda: BigGAN(sizes[0], nnx.Rngs(0), width, noise_size, class_count), read)


def _kernel(file: WeightFile, layer: str, shape: tuple[int, ...]) -> np.ndarray:
    """A weight over its spectral norm, which is taken from the stored u and v as PyTorch does."""
    *window, inputs, outputs = shape
    stored = (outputs, inputs, *((window or [1, 1]) if "conv" in layer else []))
    weight = file.tensor(f"{layer}.weight_orig", stored)
    u = file.tensor(f"{layer}.weight_u", (outputs,))
    v = file.tensor(f"{layer}.weight_v", (weight[0].size,))
    with np.errstate(all="ignore"):
        # A float32 sum would differ between machines, and with it the generator's fingerprint.
        norm = np.float32(u @ (weight.reshape(outputs, -1) @ v.astype(np.float64)))
        scaled = floats(f"{layer} in {file.path}, over its spectral norm,", weight / norm)
    return np.moveaxis(scaled, (0, 1), (-1, -2)).reshape(shape)


def check_sha256(path: PathLike, expected: str | None, noun: str, remedy: str) -> str:
    """A file's SHA-256, which must be `expected` if that is given."""
    found = sha256_of(path)
    if expected is not None and found != expected.strip().lower():
        raise InputError(f"{noun} has the SHA-256 {found}, not {expected.strip()}. {remedy}")
    return found


def fetch_biggan(name: str, sha256: str | None = None) -> BigGAN:
    """From the user's cache, which a download enters only once it has loaded without fault."""
    import pooch

    cached = pooch.os_cache("topojax") / f"{name}-{WEIGHTS_NAME}"
    record, url = cached.with_suffix(".sha256"), f"{HOST}/{cached.name}"
    recorded = record.read_text(encoding="utf-8") if record.is_file() else None
    expected = sha256 or recorded or KNOWN_SHA256.get(name)

    def load(path: Path, noun: str, remedy: str) -> BigGAN:
        digest = check_sha256(path, expected, noun, remedy)
        try:
            generator = read_biggan(WeightFile(path, WEIGHTS_NAME))
        except InputError as error:
            raise InputError(f"{noun} is not {name}. {remedy} The fault: {error}") from None
        if generator.image_size != SIZES[name]:
            raise InputError(f"{noun} draws {generator.image_size} px, unlike {name}. {remedy}")
        if digest != recorded:
            record.write_text(digest, encoding="utf-8")
        return generator

    if cached.is_file():
        return load(cached, str(cached), "Delete it, and it will be downloaded again.")
    by_hand = "Try again, or download it yourself and give the file's path."
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent, prefix=".unfinished-") as scratch:
        download = Path(scratch, cached.name)
        pooch.get_logger().info("Downloading %s to %s", url, cached.parent)
        try:
            pooch.HTTPDownloader(chunk_size=2**20)(url, download, None)
        except OSError as error:
            raise InputError(f"{url} could not be downloaded ({error}). {by_hand}") from None
        generator = load(download, url, by_hand)
        download.replace(cached)
    return generator
