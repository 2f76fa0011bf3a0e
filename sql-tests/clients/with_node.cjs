// node-postgres.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Client, Pool } = require("pg");
const Cursor = require("pg-cursor");

/** For each type, a value as it is sent, and as it comes back if that differs. */
const SAMPLES = {
  boolean: [true],
  smallint: [-32768],
  integer: [2147483647],
  bigint: [-9223372036854775807n, "-9223372036854775807"],
  real: [1.5],
  "double precision": [-0.1],
  "numeric(6,2)": [12.5, "12.50"],
  text: ['it\'s \\ "é" {😀},\n'],
  "varchar(5)": ["héllo"],
  "char(3)": ["a", "a  "],
  bytea: [Buffer.from([0, 255, 92])],
  date: [new Date("1999-12-31")],
  time: ["23:59:59.999999"],
  timestamp: [new Date("1969-07-20T20:17:40.001Z")],
  timestamptz: [new Date("2024-02-29T12:00:00+05:30")],
  interval: ["1 year -2 days 3 seconds", "P1Y0M-2DT0H0M3S"],
  uuid: ["00112233-4455-6677-8899-aabbccddeeff"],
  json: [{ a: [1, null, "é"] }],
  jsonb: [{ b: { c: 1.5 }, a: true }],
};

const plain = (value) => (Array.isArray(value) ? value.map(plain) : value?.toPostgres ? value.toISOString() : value);

async function connect(t, options) {
  const client = new Client(options);
  await client.connect();
  t.after(() => client.end());
  await client.query("DROP TABLE IF EXISTS t; CREATE TABLE t (k int PRIMARY KEY, v text)");
  return client;
}

test("every type goes both ways", async (t) => {
  const client = await connect(t);
  for (const [type, [sent, expected = sent]] of Object.entries(SAMPLES)) {
    await t.test(type, async () => {
      await client.query(`DROP TABLE IF EXISTS typed; CREATE TABLE typed (one ${type}, none ${type}, many ${type}[])`);
      await client.query("INSERT INTO typed VALUES ($1, $2, $3)", [sent, null, [sent, null]]);
      const { rows } = await client.query({ text: `SELECT *, $1::${type} FROM typed`, values: [sent], rowMode: "array" });
      // It reads the elements of a numeric[] as floats.
      const element = type.startsWith("numeric") ? sent : expected;
      assert.deepEqual(plain(rows), [[expected, null, [element, null], expected]]);
    });
  }
});

test("the types that it reads in binary", async (t) => {
  const client = await connect(t, { binary: true });
  const { rows } = await client.query("SELECT $1::int2 a, $1::int4 b, $1::int8 c, $2::float8 d, $3::bool e, $4::text f", [7, 2, true, "é"]);
  assert.deepEqual(rows, [{ a: 7, b: 7, c: "7", d: 2, e: true, f: "é" }]);
});

test("named statements, transactions, errors and cursors", async (t) => {
  const client = await connect(t);
  const add = (k) => client.query({ name: "add", text: "INSERT INTO t VALUES ($1, $2) RETURNING v", values: [k, `v${k}`] });
  for (const k of [1, 2, 3]) {
    const { command, rowCount, rows } = await add(k);
    assert.deepEqual([command, rowCount, rows], ["INSERT", 1, [{ v: `v${k}` }]]);
  }
  await client.query("BEGIN");
  await add(4);
  await assert.rejects(add(1), { code: "23505" });
  await client.query("ROLLBACK");
  const cursor = client.query(new Cursor("SELECT k FROM t WHERE k = ANY($1) ORDER BY k", [[1, 2, 3, 4]]));
  assert.deepEqual([await cursor.read(2), await cursor.read(2)], [[{ k: 1 }, { k: 2 }], [{ k: 3 }]]);
  await cursor.close();
});

test("a pool", async (t) => {
  const pool = new Pool({ max: 3, statement_timeout: 60000, idle_in_transaction_session_timeout: 60000, lock_timeout: 60000 });
  t.after(() => pool.end());
  const results = await Promise.all([1, 2, 3, 4, 5].map((n) => pool.query("SELECT $1::int * 2 AS n", [n])));
  assert.deepEqual(results.map(({ rows }) => rows[0].n), [2, 4, 6, 8, 10]);
});
