"""Registries of the classes that users can add: losses, rewards, formats and study stages."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path, PurePath
from re import Pattern
from typing import Any, ClassVar

from preflab.errors import PreflabError, format_suggestion
from preflab.files import StrPath, compute_fingerprint

_CONSTANT_TYPES = (str, int, float, tuple, list, dict, set, frozenset, PurePath, Pattern)
_REGISTRIES: list[Registry[Any]] = []


class Extension:
    """The base of every class that a user can pass or register.

    preflab cannot tell whether a user's code has changed since an earlier run.
    It therefore reuses that run's output only if the class sets `version`, and the version is unchanged.
    """

    name: ClassVar[str]  # selects the class on the command line and in YAML; the default is the class's name
    version: ClassVar[str | int | None] = None

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        # Neither attribute is inherited, or a subclass with other behaviour would pass for its parent.
        cls.name = vars(cls).get("name", cls.__name__)
        cls.version = vars(cls).get("version")

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("preflab.")

    @classmethod
    def is_versioned(cls) -> bool:
        return cls.is_built_in() or cls.version is not None

    @classmethod
    def get_class_identity(cls) -> str:
        """Identifies the class in fingerprints. Classes with the same fields have different identities."""
        if cls.is_built_in():
            return cls.name
        attributes = {**vars(base) for base in reversed(cls.__mro__)}
        # pydantic moves attributes that start with an underscore out of the class's namespace.
        attributes |= {name: private.default for name, private in getattr(cls, "__private_attributes__", {}).items()}
        constants = {
            name: repr(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
            for name, value in attributes.items()
            if isinstance(value, _CONSTANT_TYPES) and not name.startswith("__")
        }
        return f"{cls.name}:{cls.__module__}.{cls.__qualname__}:{cls.version}:{compute_fingerprint(constants)}"

    @property
    def is_reusable(self) -> bool:
        """Whether stored output that was made with an equal object may be reused."""
        return self.is_versioned()


class Registry[T: Extension]:
    """The subclasses of `base_class` by name, in order of registration."""

    def __init__(self, kind: str, base_class: type) -> None:
        self.kind = kind
        self.base_class = base_class
        self.classes: dict[str, type[T]] = {}
        _REGISTRIES.append(self)

    def __iter__(self) -> Iterator[type[T]]:
        return iter(self.classes.values())

    def __contains__(self, name: object) -> bool:
        return name in self.classes

    def register(self, extension_class: type[T]) -> None:
        """Add a class. It replaces a user's class of the same name, so that a notebook cell can run again."""
        if not (isinstance(extension_class, type) and issubclass(extension_class, self.base_class)):
            raise PreflabError(
                f"Cannot register {extension_class!r} as a {self.kind}: "
                f"expected a subclass of preflab.{self.base_class.__name__}."
            )
        name = extension_class.name
        if name in self.classes and self.classes[name].is_built_in():
            raise PreflabError(f"The {self.kind} name '{name}' is built in. Set another `name` on the class.")
        self.classes[name] = extension_class

    def get_class(self, name: str) -> type[T]:
        if name not in self.classes:
            raise PreflabError(
                f"Unknown {self.kind} '{name}'. {format_suggestion(name, self.classes)} "
                f"To use a custom {self.kind}, register it first, or load its file with --plugin."
            )
        return self.classes[name]


def convert_dicts_to_pairs(value: Any) -> Any:
    """Fingerprints sort a dict's keys, but user code may depend on their order, as in a table of first-match rules."""
    if isinstance(value, dict):
        return [[key, convert_dicts_to_pairs(element)] for key, element in value.items()]
    if isinstance(value, list | tuple):
        return [convert_dicts_to_pairs(element) for element in value]
    return value


@contextmanager
def scope_registrations() -> Generator[None]:
    """Undo the registration of users' classes inside the block, so that one study's plugins do not affect the next."""
    previous_classes = {registry: dict(registry.classes) for registry in _REGISTRIES}
    try:
        yield
    finally:
        for registry in _REGISTRIES:  # an import inside the block may have created a registry
            built_in = {name: cls for name, cls in registry.classes.items() if cls.is_built_in()}
            registry.classes = built_in | previous_classes.get(registry, {})


def load_plugin(path: StrPath) -> None:
    """Run a user's Python file, which registers its losses, rewards, formats and stages."""
    if not Path(path).is_file() or Path(path).suffix != ".py":
        raise PreflabError(f"The plugin {path} is not a .py file.")
    # The module name is part of a class's identity, so editing the file invalidates stored output.
    module_name = f"plugin_{compute_fingerprint(Path(path).read_bytes())}"
    spec = spec_from_file_location(module_name, path)
    assert spec and spec.loader
    sys.modules[module_name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise PreflabError(f"The plugin {path} raised {type(error).__name__}: {error}") from error
