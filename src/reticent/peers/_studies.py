"""`fit` and `describe`, with every site in one process."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from reticent._errors import DataError, QueryError, summary
from reticent.peers._accounts import Budget, Location, charge_simulation, offers
from reticent.peers._arguments import is_ordered
from reticent.peers._calibration import Sites, parse_sites
from reticent.peers._columns import parse_features
from reticent.peers._losses import POISSON, parse_loss
from reticent.peers._records import Records, numbers
from reticent.peers._regression import NamedRegression, Regression, levels_of, offsets_of
from reticent.peers._results import Model, model
from reticent.peers._summary import Summary, summarise
from reticent.peers._tabulation import Tabulation
from reticent.peers._tree import joined

if TYPE_CHECKING:
    from reticent.peers._rows import Levels, Rows, SiteTable

_log = logging.getLogger("reticent")


def fit(
    sites: Iterable[Any],
    *,
    loss: str,
    graph: Any,
    epsilon: float | Sequence[float],
    delta: float | Sequence[float],
    size: float | Sequence[float],
    colluding: int | None = None,
    features: Mapping[str, Any] | None = None,
    target: str | None = None,
    target_bounds: tuple[float, float] | None = None,
    above: float | None = None,
    exposure: str | Sequence[ArrayLike] | None = None,
    person: str | Sequence[ArrayLike] | None = None,
    clip: float = 1,
    step: float | None = None,
    rounds: int | None = None,
    ledger: Location | None = None,
    budget: Budget | None = None,
) -> Model:
    """Fit one "linear", "logistic" or "poisson" model to the rows of all the sites.

    With `features`, each site is a data frame or a file, and `target`, `person` and `exposure`
    name its columns. Without, each is an (X, y) pair, and no intercept is added.

    The run is (epsilon, delta)-DP for adding or removing one row at a site, or all of one person's
    rows there. That holds against someone who reads every message and controls all the other
    sites or, with `colluding` = k, any k of them. Assumes that every other argument is public,
    including `size`, a site's rough number of people.

    No account is kept, unless given a `ledger` file and its lifetime `budget` as (epsilon, delta).
    """
    kind, tables = parse_loss(loss), []
    regression: Regression
    if features is None:
        if (target, target_bounds, above) != (None, None, None):
            raise QueryError("target, target_bounds and above are for tables. Give features too.")
        if exposure is not None and (kind is not POISSON or not is_ordered(exposure)):
            raise QueryError("exposure is for a Poisson model, and holds one list a site.")
        offsets = None
        if exposure is not None:
            offsets = [offsets_of(numbers(each, "exposure")) for each in exposure]
        records = Records(sites, kind, person, offsets)
        regression = Regression(kind, records.dimensions)
    else:
        columns = parse_features(features)
        regression = NamedRegression(kind, columns, target, target_bounds, above, exposure)
        tables = _tables(sites, regression.columns, person)
        records = regression.records(_read(tables), person is not None)
    declared = _declared(records.sites, epsilon, delta, size, colluding, budget)
    method = regression.method(declared, rounds, clip, step)
    joined(graph, records.sites, rounds)
    request = {"method": "fit", "loss": loss, "agents": records.sites, **method.settings()}
    _charge(ledger, budget, person, declared, request, tables)
    fitted = model(regression, method, method.simulate(records))
    for note in fitted.notes:
        _log.warning("%s", note)
    return fitted


def describe(
    sites: Iterable[Any],
    *,
    features: Mapping[str, Any],
    epsilon: float | Sequence[float],
    delta: float | Sequence[float],
    by: str | None = None,
    colluding: int | None = None,
    person: str | None = None,
    ledger: Location | None = None,
    budget: Budget | None = None,
) -> Summary:
    """Count the people at all the sites, with each number's mean and each level's share.

    `by` names a feature with levels, to group by. The rest, and the promise, are as in `fit`.
    """
    columns = parse_features(features)
    if not columns:
        raise QueryError("features must give bounds or levels for at least one column.")
    tables = _tables(sites, levels_of(columns), person)
    declared = _declared(len(tables), epsilon, delta, 1, colluding, budget)
    method = Tabulation(declared, columns, by)
    records = method.records(_read(tables), person is not None)
    request = {"method": "describe", "agents": len(tables), **method.settings()}
    _charge(ledger, budget, person, declared, request, tables)
    return summarise(method, method.simulate(records))


def _tables(sites: Any, columns: "Levels", person: object) -> list["SiteTable"]:
    from reticent.peers._rows import SiteTable  # DuckDB is slow to load

    if not isinstance(person, str | None):
        raise QueryError("With features, person must name a column.")
    several = is_ordered(sites) or hasattr(sites, "__next__")
    if not several or not (tables := [SiteTable(site, columns, person) for site in sites]):
        raise DataError("With features, sites must be a list of data frames or files, one a site.")
    paths = [table.path.resolve() for table in tables if table.path]
    if len(set(paths)) < len(paths):
        raise DataError("Two sites have the same file. Give each its own.")
    return tables


def _read(tables: Sequence["SiteTable"]) -> list["Rows"]:
    from reticent._sources.connection import one_database

    with one_database():
        sites = [table.read() for table in tables]
    gone = [f"{rows.left_out:,} at site {at}" for at, rows in enumerate(sites) if rows.left_out]
    if gone:
        _log.warning(
            "(private) Rows are left out, for a cell that is blank, is not a number, or is not one "
            "of the declared levels: %s.",
            summary(gone),
        )
    return sites


def _declared(
    count: int, epsilon: object, delta: object, size: object, colluding: object, budget: object
) -> Sites:
    return parse_sites(count, *offers(epsilon, delta, count, budget), size, colluding)


def _charge(
    ledger: Location | None,
    budget: Budget | None,
    person: object,
    sites: Sites,
    request: Mapping[str, Any],
    tables: Sequence["SiteTable"],
) -> None:
    files = [table.path for table in tables if table.path]
    unit = "row" if person is None else "person"
    charge_simulation(ledger, budget, unit, sites.costs, request, files)
