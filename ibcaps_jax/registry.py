"""Registries: from a name in a config to the component that it selects.

A built-in component registers itself with the same decorators as a user's. Its module is imported
at the first lookup, so that `ibcaps --help` imports no JAX.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

from ibcaps_jax.errors import UserError, make_unknown_name_error
from ibcaps_jax.options import IMPORT_HINT, Option, Values

if TYPE_CHECKING:
    from ibcaps_jax.corruptions.registration import Corruption
    from ibcaps_jax.data.dataset import DatasetFactory
    from ibcaps_jax.evaluators.interface import Evaluator
    from ibcaps_jax.models.build import AggregatorFactory, ModelFactory, StemFactory
    from ibcaps_jax.recipes import Recipe
    from ibcaps_jax.tasks.interface import Task
    from ibcaps_jax.training.optimizer import OptimizerFactory, ScheduleFactory

# Components are listed in this order, followed by the user's.
BUILTIN_MODULES = tuple(
    f"{__package__}.{name}"
    for name in (
        "config.schema",
        "recipes",
        "models.stems",
        "models.bottleneck",
        "models.routing",
        "models.em_routing",
        "models.self_routing",
        "models.authors_routing",
        "models.cnn",
        "models.lenet",
        "models.heads",
        "models.scae.build",
        "models.glom.build",
        "data.standard",
        "data.multimnist",
        "data.constellations",
        "data.scenes",
        "data.custom",
        "corruptions.paper",
        "corruptions.held_out",
        "corruptions.families",
        "tasks.single_label",
        "tasks.multi_label",
        "tasks.self_supervised",
        "training.optimizer",
        "evaluators.robustness",
        "evaluators.reconstructions",
        "evaluators.representation",
        "evaluators.parts",
        "evaluators.segmentation",
        "evaluators.islands",
    )
)
# What adds sections and columns to every report, as "module:attribute".
REPORT_EXTENSIONS = (f"{__package__}.replication.report:EXTENSION",)
RESERVED_KEYS = {"runs"}  # The schema adds the keys that no component declares.

type Defaults = Values | Callable[[Values], Values]  # or a function of the flat config


class Declarations(TypedDict, total=False):
    """The keyword arguments that every `register_*` decorator takes. See `Component`."""

    title: str
    options: Mapping[str, Option]
    defaults: Defaults
    recipe_defaults: Mapping[str, Defaults]
    benchmark_variants: Sequence[Values]


@dataclasses.dataclass(frozen=True)
class Component[T]:
    """A registered factory, with what it declares about the config.

    Attributes:
        name: the config value that selects it.
        factory: what its registry calls to make it.
        definition: the decorated function or class.
        title: its name in reports.
        options: the config keys that it reads, by their dotted names.
        defaults: other keys' defaults while it is selected, or a function of the config that
            returns them. The recipe overrides them.
        recipe_defaults: by recipe name, the same, overriding that recipe's own.
        benchmark_variants: of a model, the config values with which `bench` times it, if several.
        is_listed: whether tables and error messages offer its name.
    """

    name: str
    factory: T
    definition: object
    title: str = ""
    options: Mapping[str, Option] = dataclasses.field(default_factory=dict)
    defaults: Defaults = dataclasses.field(default_factory=dict)
    recipe_defaults: Mapping[str, Defaults] = dataclasses.field(default_factory=dict)
    benchmark_variants: Sequence[Values] = ()
    is_listed: bool = True

    @property
    def module(self) -> str:
        return getattr(self.definition, "__module__", None) or ""

    @property
    def is_builtin(self) -> bool:
        return self.module.startswith(f"{__package__}.")


class Registry[T]:
    """The components of one kind, by name."""

    version = 0  # Counts the registrations in every registry, to invalidate caches.

    def __init__(self, kind: str, key: str, reserved_names: Sequence[str] = ()) -> None:
        """`key` is the config key that selects one component, or a list of them."""
        self.kind, self.key, self.reserved_names = kind, key, reserved_names
        self._components: dict[str, Component[T]] = {}
        self.sources: dict[str, str | None] = {}  # of the user's components

    def register(self, name: str, **declarations: Unpack[Declarations]) -> Callable[[T], T]:
        """Returns a decorator that registers a factory as `name`, and leaves it unchanged."""

        def decorate(factory: T) -> T:
            self.add(Component(name, factory, factory, **declarations))
            return factory

        return decorate

    def add(self, component: Component[T]) -> None:
        """Adds `component`. It replaces a user's of the same name, as when a cell is run again."""
        name = component.name
        if not isinstance(name, str) or not name.isidentifier():
            raise UserError(f"A {self.kind}'s name must be an identifier, not {name!r}.")
        if name.lower() in self.reserved_names:
            raise UserError(
                f"{name!r} is reserved for a run's own {name}.npz. Choose another name."
            )
        if not component.is_builtin:
            if name in self and self[name].is_builtin and self[name].is_listed:
                raise UserError(f"{name!r} is a built-in {self.kind}. Choose another name.")
            _check_options(self, component)
            self.sources[name] = read_source_code(component.definition)
        self._components[name] = component
        Registry.version += 1

    def list_components(self) -> list[Component[T]]:
        load_builtins()
        ranks = {module: rank for rank, module in enumerate(BUILTIN_MODULES)}
        return sorted(self._components.values(), key=lambda c: ranks.get(c.module, len(ranks)))

    def list_selected(self, values: Values) -> list[Component[T]]:
        """Returns the components that a flat config names, as far as they are registered."""
        return [self[name] for name in self.list_selected_names(values) if name in self]

    def list_selected_names(self, values: Values) -> tuple[str, ...]:
        selection = values.get(self.key) or ()
        return (selection,) if isinstance(selection, str) else tuple(selection)

    def get_title(self, name: str) -> str:
        return (name in self and self[name].title) or name.replace("_", " ")

    def __getitem__(self, name: str) -> Component[T]:
        if name not in self:
            raise UserError(f"{make_unknown_name_error(self.key, name, self)} {IMPORT_HINT}")
        return self._components[name]

    def __contains__(self, name: object) -> bool:
        load_builtins()
        return name in self._components

    def __iter__(self) -> Iterator[str]:
        return (component.name for component in self.list_components() if component.is_listed)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@functools.cache
def load_builtins() -> None:
    for module in BUILTIN_MODULES:
        importlib.import_module(module)


def _check_options[T](registry: Registry[T], component: Component[T]) -> None:
    """Refuses a key that is not `section.name`, or that another component declares differently."""
    # One definition can be in two registries, in which it replaces its predecessor in turn.
    replaced = registry[component.name] if component.name in registry else component
    others = [
        other
        for other in list_components()
        if other.name != component.name
        or other.definition not in (component.definition, replaced.definition)
    ]
    for key, option in component.options.items():
        parts = key.split(".")
        if (
            not isinstance(option, Option)
            or len(parts) != 2
            or not all(map(str.isidentifier, parts))
        ):
            raise UserError(
                f"The options of the {registry.kind} {component.name!r} must map keys such as "
                f"'model.width' to an Option, not {key!r} to {option!r}."
            )
        if key in RESERVED_KEYS or parts[0] in RESERVED_KEYS:
            raise UserError(
                f"The {registry.kind} {component.name!r} declares {key}, which is the trainer's. "
                "Choose another key, or change its value by `defaults`."
            )
        option.parse(key, option.default)
        for other in others:
            if other.options.get(key, option) != option:
                raise UserError(
                    f"The {registry.kind} {component.name!r} declares {key}, which {other.name!r} "
                    "declares differently. Choose another key, or change its value by `defaults`."
                )


def read_source_code(definition: object) -> str | None:
    """Returns the source of a function or class without its comments, if Python can find it."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(definition))))  # type: ignore[arg-type]
    except (OSError, SyntaxError, TypeError):
        return None


MODELS: "Registry[ModelFactory]" = Registry("model", "model.name")
ROUTING_RULES: "Registry[AggregatorFactory]" = Registry("routing rule", "model.conv_routing")
STEMS: "Registry[StemFactory]" = Registry("stem", "model.stem")
DATASETS: "Registry[DatasetFactory]" = Registry("dataset", "data.name")
CORRUPTIONS: "Registry[Corruption]" = Registry("corruption", "eval.corruptions")
TRAINING_CORRUPTIONS: "Registry[Corruption]" = Registry("corruption", "train.corruptions")
OPTIMIZERS: "Registry[OptimizerFactory]" = Registry("optimizer", "train.optimizer")
SCHEDULES: "Registry[ScheduleFactory]" = Registry("schedule", "train.schedule")
RECIPES: "Registry[Recipe]" = Registry("recipe", "recipe")
TASKS: "Registry[type[Task]]" = Registry("task", "task.name", ("seen",))
EVALUATORS: "Registry[Evaluator]" = Registry("evaluator", "eval.evaluators", ("seen",))

# Where two selected components give one key a default, that of the later registry holds.
REGISTRIES: tuple[Registry, ...] = (
    *(CORRUPTIONS, TRAINING_CORRUPTIONS, EVALUATORS, SCHEDULES, OPTIMIZERS, TASKS),
    *(STEMS, ROUTING_RULES, DATASETS, MODELS, RECIPES),
)

register_model = MODELS.register
register_stem = STEMS.register
register_dataset = DATASETS.register
register_optimizer = OPTIMIZERS.register
register_schedule = SCHEDULES.register
register_task = TASKS.register


def list_components() -> list[Component]:
    return [component for registry in REGISTRIES for component in registry.list_components()]


def list_selected(values: Values) -> list[Component]:
    """Returns every registered component that a flat config names."""
    return [component for registry in REGISTRIES for component in registry.list_selected(values)]


def list_missing_keys(values: Values) -> list[str]:
    """Returns the keys of a flat config that name a component that is not registered."""
    return [
        registry.key
        for registry in REGISTRIES
        if any(name not in registry for name in registry.list_selected_names(values))
    ]


def get_arguments(options: Mapping[str, Option], values: Values) -> Values:
    """Returns the values of `options` as keyword arguments, named without their sections."""
    return {key.rpartition(".")[2]: values[key] for key in options}
