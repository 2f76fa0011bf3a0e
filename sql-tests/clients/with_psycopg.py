"""psycopg 3."""

import itertools
import unittest
from decimal import Decimal

import psycopg
from psycopg import errors
from psycopg.types.json import Json, Jsonb
from samples import SAMPLES, wrapped


class Psycopg(unittest.TestCase):
    def setUp(self):
        self.db = self.enterContext(psycopg.connect(autocommit=True))
        self.db.execute("DROP TABLE IF EXISTS t")
        self.db.execute("CREATE TABLE t (k int PRIMARY KEY, v text)")

    def keys(self):
        return [k for (k,) in self.db.execute("SELECT k FROM t ORDER BY k")]

    def test_every_type_goes_both_ways_in_text_and_binary(self):
        for name, values in SAMPLES.items():
            with self.subTest(name):
                self.db.execute(f"DROP TABLE IF EXISTS typed; CREATE TABLE typed (n int, v {name})")
                sent = [wrapped(name, value, Jsonb if "jsonb" in name else Json) for value in values]
                for n, (mark, value) in enumerate(itertools.product(["%t", "%b"], sent)):
                    self.db.execute(f"INSERT INTO typed VALUES (%s, {mark})", [n, value])
                    echo = self.db.execute(f"SELECT {mark}::{name}", [value], binary=mark == "%b")
                    self.assertEqual(echo.fetchone()[0], values[n % len(values)])
                for binary in [False, True]:
                    rows = self.db.execute("SELECT v FROM typed ORDER BY n", binary=binary)
                    self.assertEqual([v for (v,) in rows], values * 2)

    def test_parameters_fit_where_they_stand(self):
        self.db.execute("INSERT INTO t VALUES (%s, %s), (%s, %s)", [1, "a", 2, "b"])
        for query, parameters, expected in [
            ("SELECT v FROM t WHERE k = ANY(%s)", [[2, 3]], "b"),
            ("SELECT k FROM t WHERE v = ANY(%s)", [["a"]], 1),
            ("SELECT count(*) FROM t WHERE k = ANY(%s)", [[]], 0),
            ("SELECT k FROM t WHERE v LIKE %s || '%%'", ["b"], 2),
            ("SELECT k FROM t ORDER BY k LIMIT %s OFFSET %s", [1, 1], 2),
            ("SELECT k FROM t WHERE k > %s", [Decimal("1.5")], 2),
            ("SELECT k FROM t WHERE k < %s", [1.5], 1),
            ("SELECT count(*) FROM t WHERE k < %s", [10**25], 2),
            ("SELECT %s", [Decimal("0.123456789012345")], Decimal("0.123456789012345")),
            ("SELECT %s", [10**30], 10**30),
            ("SELECT coalesce(%s, k) FROM t WHERE k = %s", [None, "2"], 2),
        ]:
            with self.subTest(query):
                self.assertEqual(self.db.execute(query, parameters).fetchall(), [(expected,)])

    def test_batches_pipelines_and_prepared_statements(self):
        cursor = self.db.cursor()
        cursor.executemany("INSERT INTO t VALUES (%s, %s)", [(k, str(k)) for k in range(20)])
        self.assertEqual(cursor.rowcount, 20)
        cursor.executemany("DELETE FROM t WHERE k = %s RETURNING v", [(0,), (1,)], returning=True)
        self.assertEqual([result.fetchone() for result in cursor.results()], [("0",), ("1",)])
        self.db.prepared_max = 2
        for k in range(2, 8):
            self.assertEqual(self.db.execute(f"SELECT {k} + %s", [1], prepare=True).fetchone(), (k + 1,))
        with self.assertRaises(errors.UniqueViolation), self.db.pipeline():
            self.db.execute("INSERT INTO t VALUES (100)")
            self.db.execute("INSERT INTO t VALUES (5)")
        self.assertEqual(self.keys(), list(range(2, 20)))

    def test_transactions_nest(self):
        with self.db.transaction():
            self.db.execute("INSERT INTO t VALUES (1)")
            with self.assertRaises(errors.UniqueViolation), self.db.transaction():
                self.db.execute("INSERT INTO t VALUES (2)")
                self.db.execute("INSERT INTO t VALUES (1)")
            self.db.execute("INSERT INTO t VALUES (3)")
        self.assertEqual(self.keys(), [1, 3])
        self.db.read_only, self.db.isolation_level = True, psycopg.IsolationLevel.READ_COMMITTED
        with self.assertRaises(errors.ReadOnlySqlTransaction), self.db.transaction():
            self.db.execute("DELETE FROM t")

    def test_copy_and_cursors(self):
        rows, cursor = [(1, "a\tb"), (2, None)], self.db.cursor()
        for options in ["", "(FORMAT binary)"]:
            self.db.execute("TRUNCATE t")
            with cursor.copy(f"COPY t FROM STDIN {options}") as copy:
                copy.set_types(["int4", "text"])
                for row in rows:
                    copy.write_row(row)
            with cursor.copy(f"COPY (SELECT * FROM t WHERE k < %s ORDER BY k) TO STDOUT {options}", [9]) as copy:
                copy.set_types(["int4", "text"])
                self.assertEqual(list(copy.rows()), rows)
        self.assertEqual(list(cursor.stream("SELECT * FROM t ORDER BY k")), rows)
        for binary in [False, True]:
            with self.db.transaction(), self.db.cursor("named", binary=binary) as named:
                named.execute("SELECT * FROM t WHERE k > %s ORDER BY k", [0])
                self.assertEqual([column.name for column in named.description], ["k", "v"])
                self.assertEqual([named.fetchone(), *named], rows)
        with self.db.transaction(), self.db.cursor("named") as named:
            named.execute("SELECT * FROM t ORDER BY k").scroll(1)
            self.assertEqual(named.fetchall(), rows[1:])
        with self.db.transaction():
            self.db.cursor("unused").close()

    def test_a_session_knows_itself(self):
        self.assertEqual(self.db.execute("SELECT pg_backend_pid()").fetchone(), (self.db.info.backend_pid,))
        self.db.execute("SET TIME ZONE 'Asia/Tokyo'")
        self.assertEqual(self.db.execute("SELECT '2024-01-01 00:00Z'::timestamptz", binary=True).fetchone()[0].hour, 9)


unittest.main()
