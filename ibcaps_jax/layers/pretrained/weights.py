"""Reading a backbone's published weights."""

from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util
from flax.typing import VariableDict

from ibcaps_jax.errors import UserError
from ibcaps_jax.files import parse_path
from ibcaps_jax.layers.pretrained.backbone import Backbone

FILENAME = "model.safetensors"
TORCH_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def find_weights(repository: str, location: str = "") -> Path:
    """Returns the file in `location`, a directory or a file, or else downloads `repository`'s."""
    if location:
        path = parse_path(location)
        return path / FILENAME if path.is_dir() else path
    import huggingface_hub  # Imported here: local weights do not need it.

    try:
        return Path(huggingface_hub.hf_hub_download(repository, FILENAME))
    except Exception as error:  # Its own errors, its HTTP client's and OSError.
        raise UserError(
            f"Could not download {FILENAME} of {repository} from the Hugging Face Hub: {error}\n"
            "To use a local copy, set model.stem_weights=DIRECTORY."
        ) from error


def read_weights(backbone: Backbone, path: Path) -> VariableDict:
    """Returns the variables of `backbone`, from the PyTorch tensors in a safetensors file."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"Could not read {path} as a safetensors file: {error}") from error
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))

    def convert_tensor(keys: tuple[str, ...], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        _, *modules, leaf = keys
        name = backbone.get_torch_name(".".join([*modules, TORCH_LEAF_NAMES.get(leaf, leaf)]))
        if name not in tensors or tensors[name].size != expected.size:
            actual = f"has shape {tensors[name].shape}" if name in tensors else "is missing"
            raise UserError(
                f"{path} does not fit model.stem: {name} {actual}, and {expected.size:,} values "
                "are expected. Check model.stem and model.stem_weights."
            )
        tensor = tensors[name]
        if leaf == "kernel":  # [out, in, *window] → [*window, in, out]
            tensor = np.moveaxis(tensor, (0, 1), (-1, -2))
        return np.ascontiguousarray(tensor, np.float32).reshape(expected.shape)

    return traverse_util.path_aware_map(convert_tensor, shapes)  # type: ignore[arg-type]
