"""asyncpg, which prepares everything, speaks binary, and looks array types up in the catalog."""

import json
import unittest

import asyncpg
from samples import SAMPLES, wrapped


class Asyncpg(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.db = await asyncpg.connect()
        self.addAsyncCleanup(self.db.close)
        await self.db.execute("DROP TABLE IF EXISTS t; CREATE TABLE t (k int PRIMARY KEY, v text)")

    async def keys(self):
        return [row["k"] for row in await self.db.fetch("SELECT k FROM t ORDER BY k")]

    async def test_every_type_goes_both_ways(self):
        for number, (name, values) in enumerate(SAMPLES.items()):
            with self.subTest(name):
                table = f"typed_{number}"
                await self.db.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (n int, v {name})")
                rows = list(enumerate(wrapped(name, value, json.dumps) for value in values))
                await self.db.executemany(f"INSERT INTO {table} VALUES ($1, $2)", rows)
                await self.db.copy_records_to_table(table, records=rows)
                found = [row["v"] for row in await self.db.fetch(f"SELECT v FROM {table} ORDER BY n")]
                found.append(await self.db.fetchval(f"SELECT $1::{name}", rows[0][1]))
                expected = [value for value in values for _ in range(2)] + values[:1]
                self.assertEqual([wrapped(name, value, json.loads) for value in found], expected)

    async def test_a_codec_of_its_own_gets_text(self):
        await self.db.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
        self.assertEqual(await self.db.fetchval("SELECT $1::jsonb -> 'a'", {"a": [1]}), [1])

    async def test_transactions_nest_and_have_cursors(self):
        async with self.db.transaction():
            await self.db.executemany("INSERT INTO t VALUES ($1)", [(k,) for k in range(5)])
            with self.assertRaises(asyncpg.UniqueViolationError):
                async with self.db.transaction():
                    await self.db.execute("INSERT INTO t VALUES (9); INSERT INTO t VALUES (1)")
            query = "SELECT k FROM t WHERE k >= $1 ORDER BY k"
            self.assertEqual([row["k"] async for row in self.db.cursor(query, 1, prefetch=2)], [1, 2, 3, 4])
            cursor = await self.db.cursor(query, 0)
            self.assertEqual(await cursor.forward(3), 3)
            self.assertEqual([row["k"] for row in await cursor.fetch(5)], [3, 4])
        self.assertEqual(await self.keys(), [0, 1, 2, 3, 4])

    async def test_a_statement_is_prepared_again_when_its_table_changes(self):
        await self.db.execute("INSERT INTO t VALUES (1, 'a')")
        self.assertEqual(tuple(await self.db.fetchrow("SELECT * FROM t")), (1, "a"))
        await self.db.execute("ALTER TABLE t ADD COLUMN w int")
        self.assertEqual(tuple(await self.db.fetchrow("SELECT * FROM t")), (1, "a", None))

    async def test_a_pool_resets_its_connections(self):
        async with asyncpg.create_pool(min_size=1, max_size=1, server_settings={"application_name": "first"}) as pool:
            await pool.execute("SET application_name = 'second'")
            self.assertEqual(await pool.fetchval("SHOW application_name"), "first")

    async def test_a_timeout_cancels(self):
        with self.assertRaises(TimeoutError):
            await self.db.fetch("SUBSCRIBE t", timeout=0.05)
        self.assertEqual(await self.keys(), [])


unittest.main()
