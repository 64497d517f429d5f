"""Finding the image, the label and the class names in the examples of a random-access source."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ibcaps_jax.data.dataset import format_names
from ibcaps_jax.data.naming import ROLES, split_words
from ibcaps_jax.errors import UserError

ROLE_WORDS = {
    "image": {"photo", "pixel", "pixels", *(x for x, role in ROLES.items() if role == "images")},
    "label": {"class", "category", *(x for x, role in ROLES.items() if role == "labels")},
    "group": set(),  # A source's groups are used only on request.
}


class Fields(NamedTuple):
    """Keys into each example."""

    image: str | int | None  # None if the example is the image
    label: str | int | None
    class_names: tuple[str, ...] = ()  # by integer label
    group: str | int | None = None
    is_label_list: bool = False  # whether a label is a list of class indices


def find_fields(source: Any, columns: Mapping[str, tuple[str, ...]]) -> Fields:
    """Inspects the first example. `columns` holds the user's choice of keys, by role."""
    example = source[0]
    if isinstance(example, Mapping):
        image, label, group = (_find_key(example, role, columns[role]) for role in ROLE_WORDS)
        if image is None:
            raise UserError(
                f"It is unclear which of {format_names(list(example))} holds the image. "
                "Set data.image_column."
            )
        feature = _get_features(source).get(label)
        item_feature = getattr(feature, "feature", None)  # of a Hugging Face List(ClassLabel)
        names = getattr(item_feature or feature, "names", None) or _get_classes(source)
        is_label_list = hasattr(item_feature, "names")
        return Fields(image, label, tuple(map(str, names)), group, is_label_list)
    if chosen := [role for role in ROLE_WORDS if columns[role]]:
        raise UserError(f"data.{chosen[0]}_column needs examples that are dicts.")
    if not isinstance(example, tuple | list):
        return Fields(None, None)
    if len(example) not in (1, 2):
        raise UserError(
            f"Each example must be (image, label) or a dict, not a tuple of {len(example)} values."
        )
    return Fields(0, 1 if len(example) == 2 else None, tuple(map(str, _get_classes(source))))


def _find_key(example: Mapping[str, object], role: str, chosen: tuple[str, ...]) -> str | None:
    if chosen == ("none",):
        return None
    if chosen:
        if len(chosen) > 1 or chosen[0] not in example:
            raise UserError(
                f"data.{role}_column must be one of {format_names(list(example))}, not "
                f"{','.join(chosen)!r}."
            )
        return chosen[0]
    words = ROLE_WORDS[role]
    matches = [key for key in example if str(key).lower() in words] or [
        key for key in example if words.intersection(split_words(str(key)))
    ]
    if len(matches) > 1:
        raise UserError(
            f"It is unclear which of {format_names(matches)} holds the {role}. "
            f"Set data.{role}_column."
        )
    if not matches and role == "label" and len(example) > 1:
        raise UserError(
            f"It is unclear which of {format_names(list(example))} holds the label. "
            "Set data.label_column, to none if there are no labels."
        )
    return matches[0] if matches else None


def _get_features(source: Any) -> dict[object, object]:
    """Returns the features of a TFDS data source or of a Hugging Face dataset."""
    features = getattr(getattr(source, "dataset_info", source), "features", None)
    return dict(features.items()) if features is not None and hasattr(features, "items") else {}


def _get_classes(source: Any) -> list[object]:
    """Returns the `classes` of a torchvision dataset, also through a `Subset`."""
    if hasattr(source, "indices") and hasattr(source, "dataset"):
        return _get_classes(source.dataset)
    if getattr(source, "target_transform", None):  # The labels no longer index `classes`.
        return []
    classes = getattr(source, "classes", None)
    return list(classes) if isinstance(classes, list | tuple) else []
