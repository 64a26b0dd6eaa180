"""Which of a table's columns are features, and where their results go."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fastnorm.core.schema import listing
from fastnorm.core.types import ColumnNames, Names

# For each column of a table with its results: its place in the input, and among the results.
type Plan = list[tuple[int | None, int | None]]


class Choice(NamedTuple):
    """The columns that a user asked for. Unless they are named, the choice is automatic."""

    named: Names = None
    excluded: tuple[str, ...] = ()
    settled: Names = None  # what an automatic choice came to, on the first chunk
    open_ended: bool = False  # whether later chunks may fill a column that has no values yet
    by: Names = None  # the columns or coordinates that label the samples, and are no features

    @property
    def given(self) -> bool:
        return bool(self.named or self.excluded)

    def within(self, earlier: "Choice") -> "Choice":
        """Its names replace the earlier ones, and the exclusions add up."""
        if not earlier.given:
            return self
        both = choice_of(self.named or earlier.named, earlier.excluded + self.excluded)
        return both._replace(open_ended=self.open_ended, by=self.by)

    def without(self, names: Collection[str]) -> "Choice":
        settled = self.settled and tuple(name for name in self.settled if name not in names)
        return self._replace(excluded=(*self.excluded, *names), settled=settled or None)


AUTOMATIC = Choice()


class NotFeaturesError(ValueError):
    """Columns that were chosen automatically, and later proved to hold no measurements."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return (
            f"the columns {listing(self.names)} began as numbers, but hold text or identifiers; "
            "leave them out with exclude=, or name the features with columns="
        )


def _names(columns: ColumnNames) -> tuple[str, ...]:
    if columns is None:
        return ()
    return (columns,) if isinstance(columns, str) else tuple(map(str, columns))


def choice_of(columns: ColumnNames, exclude: ColumnNames) -> Choice:
    if columns is exclude is None:
        return AUTOMATIC
    named, excluded = _names(columns), _names(exclude)
    if columns is not None and (not named or len(set(named)) < len(named)):
        raise ValueError(f"columns must name one or more columns, each once, not {listing(named)}")
    unwanted = set(excluded)
    if named and unwanted.issuperset(named):
        raise ValueError("exclude leaves none of the columns that are named")
    return Choice(tuple(name for name in named if name not in unwanted) or None, excluded)


def places_named(headings: Sequence[str], wanted: Sequence[str], table: str) -> list[list[int]]:
    """Where each name stands, ignoring blanks around it if need be. A message says `table`."""
    exact, loose = collections.defaultdict(list), collections.defaultdict(list)
    for place, heading in enumerate(headings):
        exact[heading].append(place)
        loose[heading.strip()].append(place)
    found = [exact.get(name) or loose[name.strip()] for name in wanted]
    if not all(found):
        name = wanted[found.index([])]
        raise ValueError(f"{table} has no columns named {name!r}, among {listing(headings)}")
    return found


def find_columns(headings: Sequence[str], wanted: Sequence[str], table: str) -> list[int]:
    """The one place of each name."""
    if headings == wanted and len(set(wanted)) == len(wanted):
        return list(range(len(wanted)))
    found, taken = places_named(headings, wanted, table), dict[int, str]()
    for name, places in zip(wanted, found, strict=True):
        if places[1:]:
            raise ValueError(f"{table} has {len(places)} columns named {name!r}")
        if taken.setdefault(places[0], name) != name:
            raise ValueError(f"{table} has one column for both {taken[places[0]]!r} and {name!r}")
    return [places[0] for places in found]


def plan_results(headings: Sequence[str], used: Mapping[str, int], names: Sequence[str]) -> Plan:
    """A result takes the place of the used column of its name, or else goes at the end."""
    replacing = {used[name]: i for i, name in enumerate(names) if name in used}
    added = {name: i for i, name in enumerate(names) if name not in used}
    gone = set(used.values()) - replacing.keys()
    kept = [place for place in range(len(headings)) if place not in gone]
    if clash := added.keys() & {headings[place] for place in kept}:
        raise ValueError(f"the result's column {min(clash)!r} would replace another of that name")
    return [
        *((place, replacing.get(place)) for place in kept),
        *((None, i) for i in added.values()),
    ]
