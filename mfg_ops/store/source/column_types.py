"""The mapping from the source's Postgres types to the store's SQL types and to Arrow types."""

REAL_OID = 700
STORED_TYPES_BY_OID = {
    16: "boolean",
    20: "bigint",
    21: "bigint",  # smallint
    23: "bigint",  # integer
    REAL_OID: "double precision",
    701: "double precision",
    1700: "numeric",
    1082: "date",
    1114: "timestamp",
    1184: "timestamptz",
}
ARROW_TYPES = {"boolean": "bool", "bigint": "int64", "double precision": "double", "numeric": "double"}
NUMERIC_TYPES = ("bigint", "double precision", "numeric")
TIME_TYPES = ("date", "timestamp", "timestamptz")


def get_stored_type(type_oid: int) -> str:
    """Return the SQL type in which the store keeps a Postgres type. An unlisted type is stored as text."""
    return STORED_TYPES_BY_OID.get(type_oid, "text")


def get_arrow_type(sql_type: str) -> str:
    """Return the Arrow type alias for a stored SQL type. Text, dates and timestamps are read as strings."""
    return ARROW_TYPES.get(sql_type, "string")
