"""psycopg2, which writes parameters into the text of a query."""

import io
import unittest

import psycopg2
from psycopg2 import errors, extras
from samples import SAMPLES, wrapped

extras.register_uuid()


def plain(value):
    if isinstance(value, list):
        return [plain(element) for element in value]
    return bytes(value) if isinstance(value, memoryview) else value


class Psycopg2(unittest.TestCase):
    def setUp(self):
        self.db = psycopg2.connect("")
        self.addCleanup(self.db.close)
        self.cursor = self.db.cursor()
        with self.db:
            self.cursor.execute("DROP TABLE IF EXISTS t; CREATE TABLE t (k int PRIMARY KEY, v text)")

    def rows(self, query, *parameters):
        self.cursor.execute(query, parameters)
        return self.cursor.fetchall()

    def test_every_type_goes_both_ways(self):
        for name, values in SAMPLES.items():
            with self.subTest(name), self.db:
                self.cursor.execute(f"DROP TABLE IF EXISTS typed; CREATE TABLE typed (n int, v {name})")
                # An array of strings is a text[], which PostgreSQL does not take for JSON either.
                cast = f"::{name}" if name.startswith("json") else ""
                rows = enumerate(wrapped(name, value, extras.Json) for value in values)
                self.cursor.executemany(f"INSERT INTO typed VALUES (%s, %s{cast})", rows)
                self.assertEqual([plain(v) for (v,) in self.rows("SELECT v FROM typed ORDER BY n")], values)

    def test_batches_and_transactions(self):
        with self.db:
            added = extras.execute_values(self.cursor, "INSERT INTO t VALUES %s RETURNING k", [(1, "a"), (2, None)], fetch=True)
            self.assertEqual(added, [(1,), (2,)])
            extras.execute_batch(self.cursor, "UPDATE t SET v = %s WHERE k = %s", [("x", 1), ("y", 2)])
            update = "UPDATE t SET v = new.v FROM (VALUES %s) AS new (k, v) WHERE t.k = new.k"
            extras.execute_values(self.cursor, update, [(2, "z")])
        with self.assertRaises(errors.UniqueViolation), self.db:
            self.cursor.execute("INSERT INTO t VALUES (3); INSERT INTO t VALUES (1)")
        self.db.set_session(isolation_level="READ COMMITTED", readonly=True)
        self.assertEqual(self.rows("SELECT * FROM t WHERE k IN %s ORDER BY k", (1, 2, 3)), [(1, "x"), (2, "z")])
        self.db.reset()
        self.db.set_client_encoding("UTF8")

    def test_copy_and_cursors(self):
        self.cursor.copy_from(io.StringIO("1\ta\n2\t\\N\n"), "t", columns=["k", "v"])
        out = io.StringIO()
        self.cursor.copy_to(out, "t", sep=",", null="")
        self.assertEqual(sorted(out.getvalue().split()), ["1,a", "2,"])
        with self.db.cursor("named", cursor_factory=extras.RealDictCursor) as named:
            named.itersize = 1
            named.execute("SELECT * FROM t ORDER BY k")
            self.assertEqual(list(named), [{"k": 1, "v": "a"}, {"k": 2, "v": None}])


unittest.main()
