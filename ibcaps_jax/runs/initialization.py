"""A new run's trained weights, from `train.init_from` or a pretrained stem, and their summary."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from ibcaps_jax.data import DataInfo
from ibcaps_jax.errors import UserError
from ibcaps_jax.files import parse_path, read_arrays
from ibcaps_jax.models import build_stem
from ibcaps_jax.models.stems import BACKBONE_NAME, get_pretrained_stem
from ibcaps_jax.results import Results
from ibcaps_jax.runs import seen
from ibcaps_jax.runs.ancestors import Ancestor, read_origin
from ibcaps_jax.runs.saved import TrainedModel
from ibcaps_jax.runs.transfer import Shape, infer_shapes, transfer_variables
from ibcaps_jax.training.freezing import VariablePath, is_frozen

type Loaded = dict[VariablePath, np.ndarray]

MAX_PRINTED_PARTS = 12


def list_ancestors(config: ConfigDict, parent: TrainedModel) -> list[Ancestor]:
    """Returns `parent`, which is the run in `train.init_from`, and then its own ancestors."""
    directory = parse_path(config.train.init_from)
    ancestor = Ancestor(parent.info, read_arrays(directory / seen.FILENAME))
    return [ancestor, *read_origin(directory).ancestors]


def load_initial_variables(
    config: ConfigDict, info: DataInfo, parent: TrainedModel | None
) -> tuple[Loaded, Results | None]:
    """Returns `Trainer.loaded`, and "initialization" for results.json. From scratch, that is None.

    Args:
        config: of the new run.
        info: its data.
        parent: the run in `train.init_from`.
    """
    stem = get_pretrained_stem(config)
    if not (parent or stem or config.train.frozen):
        return {}, None
    loaded: Loaded = {}
    sources, shapes = [], infer_shapes(config, info)
    if parent:
        loaded |= transfer_variables(parent.variables, parent.info, config, info)
        if not any(path[0] == "params" for path in loaded):
            raise UserError(
                f"No parameter of train.init_from={config.train.init_from} fits this model. Leave "
                "the model's keys unset, to take them from that run."
            )
        sources.append(config.train.init_from)
    if stem and not (parent and _identify_stem(parent.config) == _identify_stem(config)):
        loaded |= _read_backbone(config, stem.repository, shapes)
        sources.append(config.model.stem_weights or stem.repository)
    return loaded, {
        "sources": sources,
        **_summarize_parameters(shapes, loaded, config.train.frozen),
    }


def _identify_stem(config: ConfigDict) -> object:
    return get_pretrained_stem(config), config.model.stem_weights


def _read_backbone(
    config: ConfigDict, repository: str, shapes: Mapping[VariablePath, Shape]
) -> Loaded:
    """Returns the published weights, at every path where the model has its backbone."""
    from ibcaps_jax.layers.pretrained.weights import find_weights, read_weights

    backbone = build_stem(config, jnp.float32).backbone
    file = find_weights(repository, config.model.stem_weights)
    weights = traverse_util.flatten_dict(read_weights(backbone, file))
    return {
        path: weights[path[0], *path[path.index(BACKBONE_NAME) + 1 :]]
        for path in shapes
        if BACKBONE_NAME in path
    }


def _summarize_parameters(
    shapes: Mapping[VariablePath, Shape], loaded: Loaded, frozen: Sequence[str]
) -> Results:
    """Returns {"loaded": {part: parameter count}, "new": ..., "frozen": ...}."""
    sizes = {path: math.prod(shape) for path, shape in shapes.items() if path[0] == "params"}
    new = {p: int(np.isnan(loaded[p]).sum()) if p in loaded else n for p, n in sizes.items()}
    counts = {
        "loaded": {path: size - new[path] for path, size in sizes.items()},
        "new": new,
        "frozen": {path: size * is_frozen(path[1:], frozen) for path, size in sizes.items()},
    }
    summary: Results = {
        key: dict(_list_parts(sorted(sizes), each, sizes)) for key, each in counts.items()
    }
    return summary | {"frozen_new": sum(new[path] for path in sizes if counts["frozen"][path])}


def _list_parts(
    paths: Sequence[VariablePath],
    counts: Mapping[VariablePath, int],
    sizes: Mapping[VariablePath, int],
    depth: int = 2,
) -> Iterator[tuple[str, int]]:
    """Yields the name and count of each largest fully counted subtree, or partly counted array."""
    for prefix, group in itertools.groupby(paths, lambda path: path[:depth]):
        members = list(group)
        total = sum(counts[path] for path in members)
        if total and (members == [prefix] or total == sum(sizes[path] for path in members)):
            yield "/".join(prefix[1:]), total
        elif total:
            yield from _list_parts(members, counts, sizes, depth + 1)


def describe_initialization(summary: Results) -> Iterator[str]:
    """Yields the printed lines for "initialization" of results.json."""
    headings = {
        "loaded": f"Loaded from {' and '.join(summary['sources'])}",
        "new": "New",
        "frozen": "Frozen",
    }
    for key, heading in headings.items():
        if parts := summary[key]:
            names = ", ".join(itertools.islice(parts, MAX_PRINTED_PARTS))
            rest = f" and {len(parts) - MAX_PRINTED_PARTS} more" * (len(parts) > MAX_PRINTED_PARTS)
            yield f"{heading}: {sum(parts.values()):,} parameters, in {names}{rest}."
    if count := summary["frozen_new"]:
        yield f"Warning: {count:,} parameters in train.frozen are new, so they stay untrained."
