"""Refusing a key that the user has set and that would have no effect.

Keys of other built-in models are exempt, since a study shares its keys among models.
"""

from collections.abc import Container, Iterable

from ibcaps_jax import registry
from ibcaps_jax.config.inheritance import read_inherited_values
from ibcaps_jax.config.resolution import resolve_values
from ibcaps_jax.config.schema import get_options
from ibcaps_jax.errors import UserError
from ibcaps_jax.options import Values


def check_effects(requests: Iterable[Values], keys: Container[str] | None = None) -> None:
    """Raises UserError for a key that has no effect on any of the runs that change it.

    Args:
        requests: the values that the user has set, for one run or for each run of a study.
        keys: the keys to check. The default is all.
    """
    errors: dict[str, UserError] = {}
    effective_keys: set[str] = set()
    for request in requests:
        values = resolve_values((inherited := read_inherited_values(request)) | request)
        is_unknown = request.get("train.init_from") and not inherited  # Its model is not known.
        for key in request.keys() - effective_keys:
            if keys is not None and key not in keys:
                continue
            if is_unknown or not (requirement := _find_unmet_requirement(key, values)):
                effective_keys.add(key)
            elif is_changed(request, key):
                errors[key] = make_no_effect_error(key, request[key], requirement)
    for key in sorted(errors.keys() - effective_keys):
        raise errors[key]


def _find_unmet_requirement(key: str, values: Values) -> str | None:
    requirement = get_options()[key].requires
    if requirement and not requirement.is_met(values):
        return requirement.description
    owners = [
        (each, component)
        for each in registry.REGISTRIES
        for component in each.list_components()
        if key in component.options
    ]
    is_selected = any(c.name in each.list_selected_names(values) for each, c in owners)
    if owners and not is_selected:
        if any(each is registry.MODELS and c.is_builtin for each, c in owners):
            return None
        names = dict.fromkeys(f"{each.key}={component.name}" for each, component in owners)
        return " or ".join(names)
    return None


def is_changed(request: Values, key: str) -> bool:
    """Whether `request` gives `key` another value than it would have if it were left unset."""
    if key not in request:
        return False
    without = resolve_values({k: v for k, v in request.items() if k != key})
    return resolve_values(request).get(key, request[key]) != without.get(
        key, get_options()[key].default
    )


def make_no_effect_error(key: str, value: object, requirement: str) -> UserError:
    return UserError(f"{key}={value} would have no effect: it needs {requirement}.")
