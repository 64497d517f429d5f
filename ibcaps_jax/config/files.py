"""Config files, and the overrides applied to them."""

import inspect
import runpy
import sys
from pathlib import Path

from ml_collections import ConfigDict

from ibcaps_jax.config.values import ConfigLike, flatten, get_request, make_config, parse_values
from ibcaps_jax.errors import UserError, describe_failure, make_unknown_name_error
from ibcaps_jax.files import parse_path
from ibcaps_jax.options import Values


def get_config(
    name: str | Path, recipe: str | None = None, overrides: ConfigLike | None = None
) -> ConfigDict:
    """Reads a config file.

    Args:
        name: one of our configs ("svhn" or "configs/svhn.py"), or the path of any file.
        recipe: such as "tuned". The default is the file's own. If the file's `get_config` has a
            parameter `recipe`, it receives this.
        overrides: values by their dotted keys, such as {"train.epochs": 5}. In a study they apply
            to every run, even one that sets the same key.
    """
    path = _find_config_file(parse_path(name))
    changes = ({"recipe": recipe} if recipe else {}) | flatten(overrides or {})
    try:
        function = run_file(path)["get_config"]
        takes_recipe = "recipe" in changes and "recipe" in inspect.signature(function).parameters
        config = function(recipe=changes["recipe"]) if takes_recipe else function()
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Calling get_config() in {path} failed: {describe_failure(error, path)}"
        ) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config() in {path} must return a config, as make_config() does.")
    runs = list_run_changes(config)
    config = make_config(get_request(config) | changes)
    if runs:
        config.runs = [{key: run[key] for key in run if key not in changes} for run in runs]
    return config.lock()


def list_run_changes(config: ConfigDict) -> list[Values]:
    """Returns the parsed entries of a study's `runs`."""
    return [parse_values(flatten(run)) for run in config.get("runs", ())]


def run_file(path: Path) -> Values:
    """Runs a Python file that the user has named, and returns its globals.

    The file can import the files in its directory.
    """
    sys.path.append(directory := str(path.absolute().parent))
    try:
        return runpy.run_path(str(path))
    finally:
        sys.path.remove(directory)


def _find_config_file(path: Path) -> Path:
    package = Path(__file__).parents[1]
    # A wheel has `configs/` inside the package, and a checkout has it beside the package.
    directory = (package if (package / "configs").is_dir() else package.parent) / "configs"
    bundled = {file.stem: file for file in sorted(directory.glob("*.py"))}
    if path.suffix and path.is_file():
        return path
    if path.parent not in (Path(), Path("configs")) or path.suffix not in ("", ".py"):
        raise UserError(f"There is no config file {path}.")
    if path.stem not in bundled:
        raise make_unknown_name_error("config", path.stem, bundled)
    return bundled[path.stem]
