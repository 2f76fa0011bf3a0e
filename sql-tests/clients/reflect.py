"""Prints what SQLAlchemy, psycopg and asyncpg learn from the catalog of the server that PGPORT names."""

import asyncio
import os

import asyncpg
import psycopg
import sqlalchemy
from psycopg.types import TypeInfo


def bare(expression):
    """PostgreSQL respells an expression in parentheses, and Weir keeps it as it was written."""
    return expression and expression.replace("(", "").replace(")", "")


def reflect(driver):
    engine = sqlalchemy.create_engine(f"postgresql+{driver}://")
    inspector = sqlalchemy.inspect(engine)
    print(driver, inspector.default_schema_name, [it for it in inspector.get_schema_names() if it != "weir"])
    print(inspector.has_table("items"), inspector.has_table("nothing"), inspector.has_schema("sales"))
    print(inspector.get_view_names(), inspector.get_materialized_view_names(), inspector.get_temp_table_names())
    print("WHERE" in inspector.get_view_definition("cheap"), inspector.get_enums(), inspector.get_domains())
    for schema in [None, "sales"]:
        metadata = sqlalchemy.MetaData()
        metadata.reflect(engine, schema=schema, views=True)
        for table in sorted(metadata.tables.values(), key=str):
            print(table, inspector.get_pk_constraint(table.name, schema), inspector.get_foreign_keys(table.name, schema))
            print(" ", inspector.get_unique_constraints(table.name, schema), inspector.get_indexes(table.name, schema))
            print(" ", [(it["name"], bare(it["sqltext"])) for it in inspector.get_check_constraints(table.name, schema)])
            print(" ", inspector.get_table_comment(table.name, schema), inspector.get_table_options(table.name, schema))
            for column in inspector.get_columns(table.name, schema):
                computed = bare(column.pop("computed", {}).get("sqltext"))
                print(" ", column, computed)


def psycopg_types():
    with psycopg.connect() as connection:
        for name in ["text", "integer", "timestamptz", "numeric", "pg_catalog.uuid", "hstore"]:
            found = TypeInfo.fetch(connection, name)
            print(name, found and (found.name, found.oid, found.array_oid, found.regtype, found.delimiter))


async def asyncpg_types():
    connection = await asyncpg.connect(port=int(os.environ["PGPORT"]))
    # It knows few array types, and asks the catalog about the others.
    print(tuple(await connection.fetchrow("SELECT $1::integer[], $2::date[], ARRAY[1.5]", [1, None], [])))
    await connection.set_type_codec("uuid", encoder=str, decoder=str.upper, schema="pg_catalog")
    print(await connection.fetchval("SELECT 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid"))
    query = "SELECT typname, typtype, typelem, typinput::text FROM pg_type WHERE oid = ANY ($1::oid[]) ORDER BY oid"
    print([tuple(row) for row in await connection.fetch(query, [23, 1009])])
    await connection.close()


reflect("psycopg")
reflect("psycopg2")
psycopg_types()
asyncio.run(asyncpg_types())
