"""The settings of the data pipeline that a run saves, so that it always reads images alike."""

import dataclasses

# Version 1 is the pipeline of ibcaps-jax 0.1.0. It divides every 16-bit value by 65535, composites
# on white, ignores ICC profiles and WhiteIsZero, loads hidden files, pools class/split directories
# and does not group duplicates. Runs that began with it keep it.
PIPELINE_VERSION = 2
BLACK, WHITE = 0, 255


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How files and arrays become pixels.

    Attributes:
        pipeline_version: the version of the readers and of the splitting.
        bit_depth: the significant bits of untagged 16-bit images, or None if unknown.
        background: the gray level behind transparent pixels.
        is_fitted: whether the values come from a run. If not, they are inferred from the dataset.
        resize: one of `resizing.RESIZE_MODES`.
    """

    pipeline_version: int = PIPELINE_VERSION
    bit_depth: int | None = None
    background: int = WHITE
    is_fitted: bool = False
    resize: str = "stretch"

    @property
    def is_legacy(self) -> bool:
        return self.pipeline_version == 1

    def override_bit_depth(self, bit_depth: int | None) -> "Preprocessing":
        """Returns a copy with `bit_depth`, unless that is None."""
        return dataclasses.replace(self, bit_depth=bit_depth or self.bit_depth)
