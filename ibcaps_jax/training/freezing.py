"""`train.frozen`: parts of a model that training leaves unchanged."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

import flax.linen as nn
from flax import traverse_util

from ibcaps_jax.errors import UserError, make_unknown_name_error
from ibcaps_jax.models import Variables

type VariablePath = tuple[str, ...]  # the collection, the modules and the variable's own name


def is_frozen(path: Sequence[str], parts: Iterable[str]) -> bool:
    """Whether `path`, without its collection, lies in one of `parts`, such as "stem/backbone"."""
    return any(f"{'/'.join(path)}/".startswith(f"{part}/") for part in parts)


def drop_frozen(variables: Variables, parts: Sequence[str]) -> Variables:
    if not parts:
        return variables
    flat = traverse_util.flatten_dict(variables)
    return traverse_util.unflatten_dict(
        {path: x for path, x in flat.items() if not is_frozen(path[1:], parts)}
    )


def merge_variables(variables: Variables, *updates: Variables) -> Variables:
    """Returns `variables`, with the leaves of each of `updates` in place of its own."""
    trees = (traverse_util.flatten_dict(tree, True) for tree in (variables, *updates))
    return traverse_util.unflatten_dict({path: x for tree in trees for path, x in tree.items()})


def check_frozen_parts(variables: Variables, parts: Sequence[str]) -> None:
    """Raises UserError if one of `parts` matches no parameter, or if they match all."""
    paths = traverse_util.flatten_dict(variables["params"])
    names = dict.fromkeys("/".join(path[: n + 1]) for path in paths for n in range(len(path)))
    for part in parts:
        if part not in names:
            parent = max((n for n in names if part.startswith(f"{n}/")), key=len, default="")
            siblings = [name for name in names if name.rpartition("/")[0] == parent]
            raise make_unknown_name_error("train.frozen", part, siblings)
    if parts and all(is_frozen(path, parts) for path in paths):
        raise UserError(f"train.frozen={','.join(parts)} leaves no parameter to train.")


def use_frozen_statistics(
    variables: Variables, parts: Sequence[str]
) -> contextlib.AbstractContextManager[None]:
    """Makes each frozen `nn.BatchNorm` normalise by its running statistics, and keep them."""
    statistics = traverse_util.flatten_dict(variables.get("batch_stats", {}))
    # A module that applies a clone of itself, as the deep stem does, has paths of its own.
    frozen_ids = {id(x) for path, x in statistics.items() if is_frozen(path, parts)}

    def intercept_call(
        call: Callable[..., object],
        args: tuple,
        kwargs: dict,
        context: nn.module.InterceptorContext,
    ) -> object:
        module = context.module
        if (
            isinstance(module, nn.BatchNorm)
            and context.method_name == "__call__"
            and module.is_mutable_collection("batch_stats")
            and (
                is_frozen(module.path, parts)
                or id(module.get_variable("batch_stats", "mean")) in frozen_ids
            )
        ):
            inference_module = module.clone(parent=None, use_running_average=True)
            return inference_module.apply(module.variables, args[0] if args else kwargs["x"])
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept_call) if frozen_ids else contextlib.nullcontext()
