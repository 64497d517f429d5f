"""A directory of images, with a subdirectory per class if it has labels, and split directories."""

import dataclasses
import os
import sys
import unicodedata
from pathlib import Path

from ibcaps_jax.data.dataset import Source, format_names
from ibcaps_jax.data.images import read_dataset_files
from ibcaps_jax.data.naming import Part, divide_images, make_source, parse_split_name
from ibcaps_jax.data.preprocessing import Preprocessing
from ibcaps_jax.errors import UserError

# Created by operating systems and tools, and skipped silently, as are "._" files.
IGNORED_FILENAMES = {
    *(".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"),
    *(".gitkeep", ".gitignore", ".gitattributes", ".directory", ".localized", ".nomedia"),
}
# Skipped with a notice, as are hidden entries. Every other file must be an image.
DOCUMENT_SUFFIXES = (
    *(".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html"),
    *(".ini", ".log", ".py", ".ipynb", ".xlsx", ".docx", ".xmp", ".aae", ".db", ".zip"),
    *("readme", "license", "licence", ":zone.identifier"),
)

type ClassByPath = dict[str, str]  # The class is "" in unlabelled data.


def read_directory(root: Path, size: tuple[int, ...], preprocessing: Preprocessing) -> Source:
    """Reads the images below `root` at `size` (height, width)."""
    splits = _Scanner(preprocessing.is_legacy).list_splits(root)
    paths = [path for class_by_path in splits.values() for path in class_by_path]
    images, preprocessing = read_dataset_files(root, paths, size, preprocessing)
    is_labelled = all(all(class_by_path.values()) for class_by_path in splits.values())
    divided = divide_images(images, [len(class_by_path) for class_by_path in splits.values()])
    parts = {
        name: Part(
            split_images,
            list(splits[name].values()) if is_labelled else None,
            files=[path.removeprefix(f"{root}{os.sep}") for path in splits[name]],
        )
        for name, split_images in zip(splits, divided, strict=True)
    }
    return make_source(parts, preprocessing)


def find_images(directory: Path) -> list[str]:
    """Returns the path of every image in `directory` and below it, following links."""
    return _Scanner().find_images(directory)


@dataclasses.dataclass(frozen=True)
class _Scanner:
    is_legacy: bool = False  # Pipeline version 1 loads hidden files and pools CLASS/SPLIT.

    def list_splits(self, root: Path) -> dict[str, ClassByPath]:
        directories, _ = self._list_directory(root, quiet=True)
        split_names = [parse_split_name(directory.name) for directory in directories]
        if not (self.is_legacy or all(split_names)) and any(map(self._has_splits, directories)):
            return self._list_class_then_split(root)
        # A class may be called "train" too, but it holds images where a split holds directories.
        has_nested_split = any(
            name and self._list_directory(directory, quiet=True)[0]
            for name, directory in zip(split_names, directories, strict=True)
        )
        has_only_splits = all(split_names) and "train" in split_names
        if not has_nested_split and not has_only_splits:
            splits = {"train": root}
        else:
            hint = "If they are classes, put them all inside a directory called train."
            splits = self._name_splits(root, self._list_subdirectories(root), hint)
        if all(map(self._has_only_images, splits.values())):
            return {name: dict.fromkeys(self.find_images(x), "") for name, x in splits.items()}
        return {name: self._list_classes(directory) for name, directory in splits.items()}

    def find_images(self, directory: Path, ancestors: tuple[Path, ...] = ()) -> list[str]:
        if (resolved := directory.resolve()) in ancestors:
            raise UserError(
                f"{directory} is a link to a directory that contains it. Remove the link."
            )
        directories, files = self._list_directory(directory)
        for subdirectory in directories:
            files += self.find_images(subdirectory, (*ancestors, resolved))
        return files

    def _has_only_images(self, directory: Path) -> bool:
        directories, files = self._list_directory(directory, quiet=True)
        return bool(files) and not directories

    def _has_splits(self, directory: Path) -> bool:
        """Returns whether the subdirectories name two or more splits."""
        directories, _ = self._list_directory(directory, quiet=True)
        return len({parse_split_name(path.name) for path in directories} - {None}) > 1

    def _list_class_then_split(self, root: Path) -> dict[str, ClassByPath]:
        splits: dict[str, ClassByPath] = {}
        for class_directory in self._list_subdirectories(root):
            directories, files = self._list_directory(class_directory)
            if files:
                raise UserError(
                    f"The classes in {root} have split directories, and {format_names(files)} is "
                    "in none. Put each image in CLASS/train, CLASS/val or CLASS/test."
                )
            hint = "If they are not splits, rename them."
            class_splits = {
                name: self.find_images(directory)
                for name, directory in self._name_splits(class_directory, directories, hint).items()
            }
            _check_not_empty(class_directory, any(class_splits.values()))
            for name, paths in class_splits.items():
                if paths:
                    class_name = _decode_class_name(class_directory)
                    splits.setdefault(name, {}).update(dict.fromkeys(paths, class_name))
        return splits

    def _name_splits(self, parent: Path, directories: list[Path], hint: str) -> dict[str, Path]:
        splits: dict[str, Path] = {}
        for directory in directories:
            name = parse_split_name(directory.name)
            if name is None or name in splits:
                raise UserError(
                    f"{parent} seems to hold split directories, and it is unclear which split "
                    f"{directory.name!r} is. Keep one directory each for train, val and test. "
                    + hint
                )
            nested_directory = directory / directory.name  # as unpacking an archive often gives
            is_nested = self._list_directory(directory, quiet=True) == ([nested_directory], [])
            splits[name] = nested_directory if is_nested else directory
        return splits

    def _list_classes(self, parent: Path) -> ClassByPath:
        class_by_path: ClassByPath = {}
        for directory in self._list_subdirectories(parent):
            paths = self.find_images(directory)
            _check_not_empty(directory, bool(paths))
            class_by_path |= dict.fromkeys(paths, _decode_class_name(directory))
        return class_by_path

    def _list_subdirectories(self, parent: Path) -> list[Path]:
        directories, files = self._list_directory(parent)
        if files:
            raise UserError(
                f"{format_names(files)} is not in a class directory. "
                f"Put each image of {parent} in a subdirectory named after its class."
            )
        if not directories:
            raise UserError(f"{parent} is empty. It needs a subdirectory of images for each class.")
        return directories

    def _list_directory(self, directory: Path, quiet: bool = False) -> tuple[list[Path], list[str]]:
        """Returns the subdirectories and the image files of `directory`, sorted by name."""
        directories, files, skipped_names = [], [], []
        with os.scandir(directory) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                name = entry.name.lower()
                if name in IGNORED_FILENAMES or name.startswith("._"):
                    continue
                if name.startswith(".") and (entry.is_dir() or not self.is_legacy):
                    skipped_names.append(entry.name)
                elif entry.is_dir():
                    directories.append(Path(entry.path))
                elif name.endswith(DOCUMENT_SUFFIXES):
                    skipped_names.append(entry.name)
                elif entry.is_file():
                    files.append(entry.path)
                else:
                    raise UserError(
                        f"Cannot read {entry.path}: it is a broken link, or not a file."
                    )
        if skipped_names and not quiet:
            print(
                f"Skipped in {directory}, as hidden or not images: {format_names(skipped_names)}",
                file=sys.stderr,
            )
        return directories, files


def _check_not_empty(class_directory: Path, has_images: bool) -> None:
    if not has_images:
        raise UserError(f"The class directory {class_directory} is empty. Add images or remove it.")


def _decode_class_name(directory: Path) -> str:
    """Normalizes to NFC, since macOS stores an accented letter as two code points."""
    name = os.fsencode(directory.name).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", name)
