"""The description of how a class is stored, independent of its Python names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from mfg_ops.errors import DataError

# Maps stored field names to values. Nested objects in the values are already built.
type FieldValues = dict[str, Any]
type Upgrade = Callable[[FieldValues], FieldValues]


@dataclass(frozen=True)
class Field:
    """The stored field `name`, which holds the instance attribute `attribute` (by default also `name`).

    An optional field is stored only if the instance has the attribute, and is set only if it was stored.
    """

    name: str
    attribute: str = ""
    optional: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "attribute", self.attribute or self.name)


@dataclass(frozen=True)
class Schema:
    """The stored form of one class.

    Parameters
    ----------
    type_id : str
        The identifier in archives, such as "rul.health_indicator". It never changes.
    class_path : str
        "module:ClassName", with the module that defines the class. It is imported when an instance is loaded.
    fields : sequence of Field or str
        The stored fields. The string "x" is short for `Field("x")`. Every public attribute needs a field. Other
        attributes, whose names start with an underscore, are caches and are not stored.
    version : int, default=1
        The version of `fields`.
    upgrades : mapping of int to callable, default={}
        For each earlier version n, a function that converts the field values of version n to those of version n + 1.
    """

    type_id: str
    class_path: str
    fields: Sequence[Field | str]
    version: int = 1
    upgrades: Mapping[int, Upgrade] = field(default_factory=dict)

    def __post_init__(self) -> None:
        earlier_versions = list(range(1, self.version))
        if sorted(self.upgrades) != earlier_versions:
            raise ValueError(
                f'Schema "{self.type_id}" has version {self.version}, so the keys of upgrades must be '
                f"{earlier_versions}; got {sorted(self.upgrades)}."
            )
        fields = self.get_fields()
        if not len(fields) == len({item.name for item in fields}) == len({item.attribute for item in fields}):
            raise ValueError(f'Schema "{self.type_id}" has a duplicate field name or attribute: {self.fields}.')

    def get_fields(self) -> list[Field]:
        """Return `fields` with each short form expanded."""
        return [Field(item) if isinstance(item, str) else item for item in self.fields]

    def extract_values(self, instance: object) -> FieldValues:
        """Return the field values of `instance`. Raise TypeError if its attributes differ from the schema."""
        fields = self.get_fields()
        attributes = vars(instance)
        public_attributes = {name for name in attributes if not name.startswith("_")}
        missing = sorted(item.attribute for item in fields if not item.optional and item.attribute not in attributes)
        unexpected = sorted(public_attributes - {item.attribute for item in fields})
        if missing or unexpected:
            raise TypeError(
                f'The attributes of {type(instance).__name__} differ from schema "{self.type_id}": missing {missing}, '
                f"unexpected {unexpected}. Fit the model before saving it, or update the schema."
            )
        return {item.name: attributes[item.attribute] for item in fields if item.attribute in attributes}

    def build_instance(self, values: FieldValues, stored_version: int) -> Any:
        """Upgrade `values` from `stored_version` and build an instance from them, without calling `__init__`."""
        values = self._upgrade_values(values, stored_version)
        fields = self.get_fields()
        missing = sorted(item.name for item in fields if not item.optional and item.name not in values)
        unexpected = sorted(values.keys() - {item.name for item in fields})
        if missing or unexpected:
            raise DataError(
                f'The fields of "{self.type_id}" in the model archive are invalid: missing {missing}, '
                f"unexpected {unexpected}. Restore the archive from a backup, or retrain the model."
            )
        instance = object.__new__(resolve_name(self.class_path))
        vars(instance).update({item.attribute: values[item.name] for item in fields if item.name in values})
        return instance

    def _upgrade_values(self, values: FieldValues, stored_version: int) -> FieldValues:
        """Apply the upgrade functions from `stored_version` to the current version."""
        if stored_version > self.version:
            raise DataError(
                f'The model archive has version {stored_version} of "{self.type_id}", and this release supports '
                f"versions up to {self.version}. Upgrade mfg-ops to load it."
            )
        for version in range(stored_version, self.version):
            try:
                values = self.upgrades[version](values)
            except KeyError as error:
                raise DataError(
                    f'Cannot upgrade version {version} of "{self.type_id}" in the model archive: {error} is missing. '
                    "Restore the archive from a backup, or retrain the model."
                ) from error
        return values
