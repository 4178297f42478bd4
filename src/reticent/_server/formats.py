"""A release or a plan in the format that was asked for."""

import json
from typing import Any
from xml.etree.ElementTree import Element

import pyarrow as pa

from reticent._errors import QueryError
from reticent._server.replies import Format, Reply, as_json
from reticent._tables.plan.receipt import Receipt
from reticent._tables.release.published import Release, to_bytes
from reticent._tables.render import wording
from reticent._tables.render.markup import grid_table, note_list, tag
from reticent._tables.render.page import content


def check_format(format: Format, *, several: bool) -> None:
    if several and format == "csv":
        raise QueryError(
            "Several queries make several tables, and CSV holds one. Ask in JSON, and then get "
            "each from /v1/releases/ID?format=csv&part=NAME."
        )


def release_reply(release: Release, format: Format) -> Reply:
    if format == "csv":
        return Reply(release._csv().encode(), "text/csv")
    if format == "arrow":
        about = {"id": release.id, "receipt": release.receipt, "request": release._asked.request}
        tables = [pa.table({"about": [json.dumps(about)]}), *release._tables]
        return Reply(to_bytes(tables), "application/vnd.apache.arrow.stream")
    if format == "view":
        view = _tree(content(release._shown))
        return as_json({"id": release.id, "parts": list(release.parts), "view": view})
    return as_json(release._json())


def plan_view(plan: Receipt) -> Any:
    parts: list[Element] = []
    for own in plan.get("parts", {None: plan}).values():
        if own["errors"]:
            parts.append(_table(wording.errors_grid(own)))
        else:
            parts.append(tag("p", wording.NO_MARGINS))
    parts += [tag("p", wording.cost_caption(plan), class_="label")]
    parts += [_table(wording.cost_grid(plan, planned=True)), *note_list(plan["notes"])]
    warnings = (tag("p", n, class_="warning") for n in plan["notes"] if wording.is_warning(n))
    return _tree(tag("div", *warnings, *parts))


def _table(grid: wording.Grid) -> Element:
    return tag("div", grid_table(grid), class_="scroll", tabindex=0)


def _tree(element: Element) -> list[Any]:
    """[tag, attributes, children...]. The page builds it node by node, and parses no HTML."""
    children: list[Any] = [element.text]
    for child in element:
        children += [_tree(child), child.tail]
    return [element.tag, element.attrib, *filter(None, children)]
