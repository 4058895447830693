"""The data pages: each table's syncs, missing values, imputation results and drift."""

from fastapi import APIRouter, Response

from mfg_ops.services.status import get_plant_status
from mfg_ops.services.tables import (
    find_imputation_chart,
    find_table_details,
    get_last_reading_syncs,
    load_imputed_cell_page,
)
from mfg_ops.web.request_context import PageParameter, RequestContextDep, TextParameter
from mfg_ops.web.responses import create_svg_response, require_found
from mfg_ops.web.store_sharing import share_store_connection

router = APIRouter(prefix="/data")


@router.get("")
def show_tables(context: RequestContextDep) -> Response:
    with share_store_connection(context.plant) as plant:
        return context.render_page(
            "tables.html", status=get_plant_status(plant), reading_syncs=get_last_reading_syncs(plant)
        )


@router.get("/{name}")
def show_table(
    context: RequestContextDep, name: str, column: TextParameter = "", key: TextParameter = "", page: PageParameter = 1
) -> Response:
    """Show a table with one page of the imputed cells that are in `column` and whose key starts with `key`."""
    table = require_found(find_table_details(context.plant, name), "The config has no table with this name.")
    return context.render_page(
        "table.html",
        table=table,
        cell_page=load_imputed_cell_page(context.plant, name, column, key.strip(), page),
        selected_column=column,
        key_text=key,
        page_number=page,
    )


@router.get("/{name}/{title}.svg")
def show_imputation_chart(context: RequestContextDep, name: str, title: str) -> Response:
    """Serve a chart that the imputation step has stored."""
    svg = require_found(find_imputation_chart(context.plant, name, title), "The table has no chart with this title.")
    return create_svg_response(svg)
