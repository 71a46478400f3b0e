"""From IT activity back to an image: what a subject may see under a perturbation."""

from topojax.percepts.decoder import Decoder, load_decoder, perceive

__all__ = ["Decoder", "load_decoder", "perceive"]
