"""The structure of an agent model, and the columns that its tables need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from jaxca.agents.parts import FieldType
from jaxca.agents.tables import TIME, WHOLE, RowFormat
from jaxca.errors import InputError, unknown

#: The names of the tables, as `Tables` has them.
AGENTS, PATCHES, LINKS, GLOBALS = "agents", "patches", "links", "globals"

Types = tuple[tuple[str, FieldType], ...]


@dataclass(frozen=True)
class Layout:
    kinds: tuple[tuple[str, Types], ...]
    patch_fields: Types
    #: None if the model has no links.
    link_fields: Types | None
    directed: bool
    global_fields: Types
    resources: tuple[str, ...]
    has_events: bool
    has_patches: bool
    #: Those of the box, or 0.
    dimensions: int

    @cached_property
    def kind_names(self) -> list[str]:
        return [name for name, _ in self.kinds]

    def number_of(self, kind: object) -> int:
        """From 1 on, since 0 marks a row whose agent has died."""
        if kind not in self.kind_names:
            raise unknown("kind of agent", kind, self.kind_names)
        return self.kind_names.index(kind) + 1

    def resource_number(self, name: object) -> int:
        if not self.resources:
            raise InputError("The model has no resources. Give it some as resources={name: count}.")
        if name not in self.resources:
            raise unknown("resource", name, self.resources)
        return self.resources.index(name)

    def fields_of(self, table: str, kind: str | None = None) -> Mapping[str, FieldType]:
        """Agents of an unknown kind may have the fields of any."""
        if kind is not None:
            return dict(dict(self.kinds)[kind])
        columns = self.columns[table]
        return {name: columns.type_of[name] for name in columns.fields}

    @cached_property
    def columns(self) -> dict[str, RowFormat]:
        # `_turns` counts opportunities, for the noise. `_claim` says who has claimed the row.
        acting = dict.fromkeys(("_turns", "_claim"), WHOLE)
        ends = FieldType("int32", (2,))
        link = {"_ends": ends, "_next": ends, "_previous": ends, "_claim": WHOLE}
        return {
            AGENTS: RowFormat.of(self._own_columns(), self._agent_fields(), acting),
            PATCHES: RowFormat.of(dict(self.patch_fields), acting),
            LINKS: RowFormat.of(link, dict(self.link_fields or ())),
            GLOBALS: RowFormat.of(dict(self.global_fields), acting),
        }

    def _own_columns(self) -> dict[str, FieldType]:
        own = dict.fromkeys(("_kind", "_identity", "_member"), WHOLE)
        if self.has_patches or self.dimensions:
            own |= dict.fromkeys(("_place", "_next", "_previous"), WHOLE)
        if self.dimensions:
            own["_position"] = FieldType("float32", (self.dimensions,))
        if self.link_fields is not None:
            own["_first_link"] = WHOLE
        if self.has_events:
            own["_due"] = TIME
        for number in range(len(self.resources)):
            own |= {f"_{name}_{number}": WHOLE for name in ("status", "behind", "ahead")}
            own[f"_since_{number}"] = TIME
        return own

    def _agent_fields(self) -> dict[str, FieldType]:
        fields: dict[str, FieldType] = {}
        for kind, own in self.kinds:
            for name, found in own:
                if fields.setdefault(name, found) != found:
                    raise InputError(
                        f"The field {name} is a {found.describe()} in the kind {kind}, but a "
                        f"{fields[name].describe()} in another. Give it one type, or two names."
                    )
        return fields
