"""Resolving a config: giving each unset key the value of the recipe or the selected components."""

from collections.abc import Iterator

from ml_collections import ConfigDict

from ibcaps_jax import registry
from ibcaps_jax.config.schema import get_builtin_keys, get_options
from ibcaps_jax.config.values import ConfigLike, Section, get_request, parse_values
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import parse_path
from ibcaps_jax.options import Values
from ibcaps_jax.registry import Component

MAX_ROUNDS = 8  # A default can select a component, which has defaults of its own.


def resolve(config: ConfigLike) -> ConfigDict:
    """Returns a checked and locked copy of `config`, in which every key has its final value."""
    return freeze_values(resolve_values(get_request(config)))


def freeze_values(values: Values) -> ConfigDict:
    return Section.from_values({}, values).lock()


def resolve_values(request: Values) -> Values:
    """Returns the flat config for the parsed values in `request`.

    In rising precedence, a key has its option's default, the `defaults` of the selected
    components, the recipe's value, their `recipe_defaults`, and the value in `request`.
    """
    options = get_options()
    base = {key: option.default for key, option in options.items()}
    values = _expand_aliases(base | request)
    for _ in range(MAX_ROUNDS):
        layered = {k: v for _, defaults in list_defaults(values) for k, v in defaults.items()}
        previous, values = values, _expand_aliases(base | layered | request)
        if values == previous:
            break
    else:
        raise UserError(
            f"The defaults of the recipe {values['recipe']!r} and its components do not converge."
        )
    if (path := values["data.path"]) and not path.startswith("tfds:"):
        values["data.path"] = str(parse_path(path).absolute())
    selected = registry.list_selected(values)
    kept = get_builtin_keys().union(*(component.options for component in selected))
    return {key: value for key, value in values.items() if key in kept or key not in options}


def list_defaults(values: Values) -> Iterator[tuple[Component, Values]]:
    """Yields the defaults that apply to the flat config `values`, each with its origin."""
    selected = registry.list_selected(values)
    layers = [(c, c.defaults) for c in selected]
    for recipe in _list_recipes(values["recipe"]):
        layers.append((recipe, recipe.factory.make_values))
        layers += [(c, c.recipe_defaults.get(recipe.name, {})) for c in selected]
    for component, defaults in layers:
        try:
            yield component, parse_values(defaults(values) if callable(defaults) else defaults)
        except UserError as error:
            raise UserError(f"In the defaults of {component.name!r}: {error}") from error


def get_user_component_values(request: Values) -> Values:
    """Returns the resolved values of the keys that the user's own components declare or set."""
    values = resolve_values(request)
    keys = {k for c, defaults in list_defaults(values) if not c.is_builtin for k in defaults}
    keys |= values.keys() - get_builtin_keys()
    return {key: value for key, value in values.items() if key in keys}


def _list_recipes(name: str | None) -> list[Component]:
    """Returns the recipe `name` after those that it is based on."""
    if name is None or name not in registry.RECIPES:
        return []
    recipe = registry.RECIPES[name]
    return [*_list_recipes(recipe.factory.base), recipe]


def _expand_aliases(values: Values) -> Values:
    for key, option in get_options().items():
        if option.length and values[key] is not None:
            items = [x for item in values[key] for x in option.aliases.get(item, [item])]
            values[key] = tuple(dict.fromkeys(items) if option.kind is str else items)
        elif option.aliases and values[key] in option.aliases:
            (values[key],) = option.aliases[values[key]]
    return values
