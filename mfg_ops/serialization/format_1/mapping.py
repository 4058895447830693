"""The description of how a format-1 class corresponds to a schema."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ClassMapping:
    """Maps the attributes of a format-1 class to the fields of version 1 of the schema `type_id`.

    `renamed` maps format-1 attribute names to stored field names. The attributes in `dropped` are discarded. Every
    other attribute becomes the field of the same name.
    """

    type_id: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    dropped: Collection[str] = ()
