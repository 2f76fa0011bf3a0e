"""Values of every type, as Python has them."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

SCALARS = {
    "boolean": [True, False],
    "smallint": [-32768, 7],
    "integer": [2147483647, 0],
    "bigint": [-9223372036854775807, 1],
    "real": [1.5, float("inf")],
    "double precision": [0.1, -1e300, float("-inf")],
    "numeric": [Decimal("-12345.678"), Decimal("1E+20"), Decimal(0)],
    "numeric(38,20)": [Decimal("123456789012345678.12345678901234567891")],
    "text": ["it's \\ \"é\" {😀},\n", "", "NULL"],
    "varchar(5)": ["héllo"],
    "char(3)": ["abc"],
    "bytea": [b"\x00\xff\\'", b""],
    "date": [date(1999, 12, 31), date(1, 1, 2)],
    "time": [time(23, 59, 59, 999999)],
    "timestamp": [datetime.fromisoformat("1969-07-20 20:17:40.000001")],
    "timestamptz": [datetime(2024, 2, 29, 12, tzinfo=UTC), datetime.fromisoformat("2024-06-01 00:00+05:30")],
    "interval": [timedelta(days=-3, seconds=5, microseconds=7), timedelta()],
    "uuid": [UUID("00112233-4455-6677-8899-aabbccddeeff")],
    "json": [{"a": [1, None, "é"]}],
    "jsonb": [{"b": {"c": 1.5}, "a": True}],
}

ARRAYS = {f"{name}[]": [[*values, None], []] for name, values in SCALARS.items()}

SAMPLES = {name: [*values, None] for name, values in (SCALARS | ARRAYS).items()}


def wrapped(name, value, wrap_json):
    """The value as a driver takes it that has to be told what is JSON."""
    if value is None or not name.startswith("json"):
        return value
    return [wrapped(name, element, wrap_json) for element in value] if isinstance(value, list) else wrap_json(value)
