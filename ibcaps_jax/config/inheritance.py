"""The config values that a run takes from the run in `train.init_from`."""

from ibcaps_jax import registry
from ibcaps_jax.config.migrations import resolve_saved
from ibcaps_jax.config.resolution import resolve_values
from ibcaps_jax.config.schema import CORE_OPTIONS, get_builtin_keys
from ibcaps_jax.config.values import flatten
from ibcaps_jax.files import parse_path, read_json
from ibcaps_jax.options import Values

INHERITED_PREFIXES = ("recipe", "model.", "loss.", "data.normalization", "data.image_size")


def select_inherited_values(request: Values, earlier: Values) -> Values:
    """Returns the part of the flat config `earlier` that applies to the model of `request`."""
    values = resolve_values(request)  # It expands the aliases.
    if "model.stem" in request and values["model.stem"] != earlier["model.stem"]:
        return {"model.name": earlier["model.name"]}  # The other values were for its own stem.
    model = {key: request.get(key, earlier[key]) for key in ("model.name", "model.conv_routing")}
    model_keys = _list_declared_keys(model | {"model.stem": earlier["model.stem"]})
    declared = model_keys | _list_declared_keys({"data.name": values["data.name"]})
    return {
        key: value
        for key, value in earlier.items()
        if (key in CORE_OPTIONS or key in declared) and value is not None
        if key.startswith(INHERITED_PREFIXES) or key in model_keys - get_builtin_keys()
    }


def _list_declared_keys(values: Values) -> set[str]:
    return {key for component in registry.list_selected(values) for key in component.options}


def read_inherited_values(request: Values) -> Values:
    """As `select_inherited_values`. It is empty if `train.init_from` is not yet a run directory."""
    location = request.get("train.init_from")
    if not location or not (path := parse_path(location) / "config.json").is_file():
        return {}
    return select_inherited_values(request, flatten(resolve_saved(read_json(path))))
