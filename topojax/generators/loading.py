"""A generator from its name, folder or file."""

from topojax.generators.embedded import ClassGAN, load_class_gan
from topojax_hardware.files import PathLike


def load_generator(source: PathLike = "embedded") -> ClassGAN:
    """The embedded generator, or one from a folder that holds `generator.safetensors`."""
    return load_class_gan(source)
