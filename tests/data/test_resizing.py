"""`data.resize`, against Pillow's `ImageOps`."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from ibcaps_jax.data.images import convert_images, read_images
from ibcaps_jax.data.preprocessing import Preprocessing

REFERENCES = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}
PATTERN = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8))


@pytest.mark.parametrize("mode", REFERENCES)
@pytest.mark.parametrize("source_size", [(60, 30), (20, 48), (8, 12), (1200, 600)])
def test_files_and_arrays_are_fitted_as_in_pillow(tmp_path, mode, source_size):
    image, preprocessing = PATTERN.resize(source_size), Preprocessing(resize=mode)
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "a.png", exif=exif, compress_level=0)
    from_file, _ = read_images([tmp_path / "a.png"], (24, 16), preprocessing)
    from_array = convert_images(np.array(image)[None], (24, 16, 3), preprocessing)
    expected = np.array(REFERENCES[mode](image, (16, 24)), int)
    for actual in (from_file, from_array):
        np.testing.assert_allclose(actual[0].astype(int), expected, atol=2)
