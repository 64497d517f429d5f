"""The pure building blocks that every capsule model shares."""

from ibcaps_jax.layers.decoder import Decoder
from ibcaps_jax.layers.deep import DeepCapsules
from ibcaps_jax.layers.inpainting import inpaint
from ibcaps_jax.layers.primary import PrimaryCapsules, pad_to_stem
from ibcaps_jax.layers.vectors import length, pool, squash

__all__ = [
    "Decoder",
    "DeepCapsules",
    "PrimaryCapsules",
    "inpaint",
    "length",
    "pad_to_stem",
    "pool",
    "squash",
]
