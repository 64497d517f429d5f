"""The configs of saved runs, which keep their meaning when a default or a recipe changes."""

from ml_collections import ConfigDict

from ibcaps_jax import registry
from ibcaps_jax.config.resolution import freeze_values, get_user_component_values, resolve_values
from ibcaps_jax.config.schema import INCIDENTAL_KEYS, get_builtin_keys
from ibcaps_jax.config.values import ConfigLike, flatten, get_request, hash_values
from ibcaps_jax.options import Values


def resolve_saved(saved: ConfigLike) -> ConfigDict:
    """Returns the config that a config.json or a results.json of any format holds.

    It imports nothing. If it names a component that is not registered, that name and the
    undeclared keys are kept unchecked, so that the run can still be reported.
    """
    values = flatten(saved)
    missing = registry.list_missing_keys(values)
    has_user_components = missing or not all(c.is_builtin for c in registry.list_selected(values))
    unchecked = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in values.items()
        if key in missing or (has_user_components and key not in get_builtin_keys())
    }
    request = get_request({k: v for k, v in values.items() if k not in unchecked}) | unchecked
    return freeze_values(
        resolve_values(request if "train.sampling" in values else _migrate_format_1(request))
    )


def _migrate_format_1(request: Values) -> Values:
    """Sets the keys whose default or meaning has changed to what format 1 computed."""
    values = resolve_values(request)
    previous: Values = {"train.sampling": "uniform"}
    if any("model.em_horizon" in each.options for each in registry.list_selected(values)):
        previous["model.em_horizon"] = max(values["model.routing_iterations"], 3)
    return previous | request | ({} if values["train.muon_rate"] else {"train.weight_decay": 0.0})


def hash_request(request: Values) -> str:
    """Identifies what the user asked for: `request`, and the defaults of their own components."""
    values = request | get_user_component_values(request)
    return hash_values({key: value for key, value in values.items() if key not in INCIDENTAL_KEYS})


def resolve_resumed(
    request: Values, saved: ConfigDict, saved_hash: str | None, inherited: Values | None = None
) -> ConfigDict:
    """Returns what `request` means for a saved run: the saved config, if it began that run.

    Args:
        request: the values that the user has set.
        saved: the run's config, from `resolve_saved`.
        saved_hash: `hash_request` of the request that began the run. Format 1 has none.
        inherited: the values that the run took from `train.init_from`.
    """
    migrated = _migrate_format_1(request) if saved_hash is None else request
    values = resolve_values((inherited or {}) | migrated)
    if saved_hash == hash_request(request):
        values = flatten(saved) | {key: values[key] for key in INCIDENTAL_KEYS}
    return freeze_values(values)
