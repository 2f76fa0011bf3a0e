// The console as a user meets it. Each test has a server and a page of its own.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, describe, test } from "node:test";
import { eventually, launch, newPage, runInEditor, startServer } from "./harness.js";

const browser = await launch();
const SHEDDING = `CREATE STREAM s (ts timestamptz, k int, WATERMARK FOR ts AS ts);
  CREATE MATERIALIZED VIEW hits WITH (latency_target = '1 minute', shed = 'tuples', drill = 10) AS
  SELECT window_start, count(*), round(error_margin(count(*))) AS plus_minus
  FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY window_start;`;
const SAMPLED = "INSERT INTO s SELECT to_timestamp(60 * (n % 3)), n FROM generate_series(1, 3000) n";

/** `prepare` is SQL, a request for each entry, that runs before the page is opened at `path`. */
function scene(name, { prepare = [], path = "", password }, act) {
  test(name, async (context) => {
    const server = await startServer(password);
    context.after(server.remove);
    for (const sql of prepare) await server.sql(sql);
    const { page, faults } = await newPage(browser, server.origin);
    context.after(() => page.close());
    await page.goto(`${server.origin}/#/${path}`);
    await act(page, server);
    assert.deepEqual(faults, []);
  });
}

const rowsOf = (page, card) => () =>
  page
    .getByRole("region", { name: card, exact: true })
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("|")));
const titles = (page, nodes) => async () => (await page.locator(`${nodes} .title`).allTextContents()).sort();
const see = (page, text) => page.getByText(text).locator("visible=true").first().waitFor();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

describe("the console", { concurrency: 2 }, () => {
  after(() => browser.close());

  scene("stays usable with 1,000 views", { path: "graph" }, async (page, server) => {
    const view = (n) => `CREATE MATERIALIZED VIEW v${n} AS SELECT k + ${n} AS k FROM s${n < 900 ? 0 : n - 899}`;
    await server.sql(Array.from({ length: 101 }, (_, n) => `CREATE STREAM s${n} (k int)`).join(";"));
    await server.sql(Array.from({ length: 1000 }, (_, n) => view(n)).join(";"));
    await see(page, /9\d\d of 1,000 views/);
    assert.ok((await page.locator(".node").count()) < 160);
    await page.locator(".node", { hasText: "900 views" }).click();
    await press(page, "v1");
    await eventually(titles(page, ".node.chosen"), ["map", "s0", "scan", "v1"]);
    await page.keyboard.press("Escape");
    await page.getByRole("searchbox").fill("v999");
    await eventually(titles(page, ".node"), ["map", "s100", "scan", "v999"]);

    await page.getByRole("link", { name: "Views" }).click();
    await see(page, "Show more of the other 900");
    await page.getByRole("searchbox").fill("v998");
    await eventually(() => page.locator("tbody a").allTextContents(), ["v998"]);
  });

  scene("says what to do while it is empty, and works by keyboard", {}, async (page) => {
    await see(page, "Your streams, tables and views will be listed here.");
    const pages = { 2: "No view is running", 4: "No streams yet", 5: "No late rows", 3: "No views yet" };
    for (const [key, text] of Object.entries(pages)) {
      await page.keyboard.press(key);
      await see(page, text);
    }
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(await background(), "rgb(244, 246, 248)");
    await page.keyboard.press("t");
    await page.reload();
    await eventually(background, "rgb(13, 17, 23)");

    await page.keyboard.press("1");
    await page.getByRole("button", { name: "Write an example" }).press("Enter");
    await page.keyboard.press("Control+Enter");
    await page.locator("tbody tr").first().waitFor();
    await page.keyboard.press("Escape");
    await see(page, "Stopped");
  });

  const TABLE = "CREATE TABLE t (k text, n bigint); INSERT INTO t VALUES ('a', 9), ('a', 9), ('b', 9007199254740993)";
  scene("keeps a result up to date, in its order", { prepare: [TABLE] }, async (page, server) => {
    const rows = rowsOf(page, "Result");
    await runInEditor(page, "SELECT * FROM t ORDER BY n DESC");
    await eventually(rows, ["b|9007199254740993", "a|9", "a|9"]);
    await server.sql("UPDATE t SET n = 10 WHERE k = 'b'; INSERT INTO t VALUES ('c', NULL)");
    await eventually(rows, ["c|NULL", "b|10", "a|9", "a|9"]);
    await press(page, "k");
    await eventually(rows, ["a|9", "a|9", "b|10", "c|NULL"]);
    await press(page, "Changes");
    await eventually(async () => (await rows()).filter((row) => row.endsWith("|-1|b|9007199254740993")).length, 1);
    await press(page, "Stop");
    await eventually(() => server.sql("SELECT count(*) FROM weir.operators"), [[0]]);

    await runInEditor(page, "SELECT k FROM t ORDER BY n LIMIT 1");
    await see(page, "Run once, as it cannot be kept up to date: it is ordered by n");
    await eventually(rows, ["a"]);
    await runInEditor(page, "SELECT k,\n  m FROM t");
    await see(page, 'column "m" does not exist');
    assert.equal(await page.locator(".message pre").textContent(), "  m FROM t\n  ^");
    await page.getByRole("switch").uncheck();
    await runInEditor(page, "SELECT * FROM generate_series(1, 20000)");
    await see(page, "10,000 rows (only 10,000 are kept)");
  });

  scene("draws a band around estimates, until they are repaired", { prepare: [SHEDDING, SAMPLED] }, async (page) => {
    // Nothing else is filled with a colour that faint.
    const hasBand = () =>
      page.locator("canvas").evaluate((canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((value, at) => at % 4 === 3 && value > 50 && value < 62).length > 5000;
      });
    await press(page, "hits");
    await press(page, "Chart");
    await see(page, /\d ± \d/);
    await eventually(hasBand, true);

    await page.getByRole("link", { name: "Views" }).click();
    await page.getByRole("link", { name: "hits" }).click();
    const repairs = () => page.getByRole("region", { name: "Gaps" }).locator(".badge").allTextContents();
    await eventually(repairs, Array(3).fill("waiting for repair"));
    await see(page, "Target1 min");
    await see(page, "CREATE MATERIALIZED VIEW hits");
    await press(page, "Repair now");
    await eventually(repairs, Array(3).fill("repaired"));

    await page.getByRole("link", { name: "Query" }).click();
    await eventually(() => page.locator(".u-value").nth(1).textContent(), "1,000");
    await eventually(hasBand, false);
  });

  const GRAPH = `${SHEDDING} CREATE SOURCE g (k int) WITH (connector = 'generator', rate = 20);
    CREATE MATERIALIZED VIEW a AS SELECT k, count(*) FROM g GROUP BY k;
    CREATE MATERIALIZED VIEW b AS SELECT k, -count(*) AS minus FROM g GROUP BY k;
    CREATE SINK out FROM a WITH (connector = 'blackhole')`;
  scene("marks sharing and shedding, and highlights a view", { prepare: [GRAPH], path: "graph" }, async (page) => {
    await eventually(titles(page, ".node.shared"), ["aggregate", "combine", "exchange", "scan"]);
    await eventually(titles(page, ".node.sheds"), ["shed"]);
    await eventually(titles(page, ".node.output"), ["a", "b", "hits", "out"]);
    await page.getByRole("button", { name: /^b, running/ }).click();
    await eventually(titles(page, ".node.chosen"), ["aggregate", "b", "combine", "exchange", "g", "map", "scan"]);
    await page
      .locator(".edge.chosen", { hasText: /^[1-9][\d.]*\/s$/ })
      .first()
      .waitFor();

    await page.keyboard.press("ArrowUp");
    await page.keyboard.press("Enter");
    await page
      .getByRole("complementary")
      .getByText(/^Map \[k, /)
      .waitFor();
    await page.reload();
    await eventually(titles(page, ".node.chosen.output"), ["b"]);
  });

  const MARKUP = `<img src=x onerror=alert(1)>'"/+%.&`;
  const [NAME, VALUE] = [`"${MARKUP.replace('"', '""')}"`, `'${MARKUP.replace("'", "''")}'`];
  const TROUBLES = [
    `CREATE SCHEMA x; CREATE STREAM x.s (v text, ts timestamptz, WATERMARK FOR ts AS ts);
     CREATE MATERIALIZED VIEW ${NAME} AS SELECT ts, v, length(v) AS ${NAME} FROM x.s;
     CREATE MATERIALIZED VIEW broken AS SELECT v::int FROM x.s;
     CREATE SINK stuck FROM broken WITH (connector = 'blackhole');
     CREATE SOURCE made (id int) WITH (connector = 'generator', rows = 7);
     INSERT INTO x.s VALUES ('1', '2020-01-01 10:00Z')`,
    `INSERT INTO x.s VALUES (${VALUE}, '2020-01-01 09:00Z')`,
  ];
  scene("lists what goes wrong, and shows users' text as text", { prepare: TROUBLES }, async (page) => {
    const seeText = async (place) => {
      await page.locator(place, { hasText: "<img src=x" }).first().waitFor({ state: "attached" });
      assert.equal(await page.locator("main img").count(), 0);
    };
    const seeRow = (card, pattern) =>
      eventually(async () => (await rowsOf(page, card)()).some((row) => pattern.test(row)), true);
    await press(page, MARKUP);
    for (const place of ["td", "th", ".editor pre"]) await seeText(place);
    await press(page, "Chart");
    await seeText(".u-label");
    await page.keyboard.press("2");
    await seeText(".node");
    await page.keyboard.press("3");
    await seeRow("Materialized views", /^broken\|failed\|/);
    await page.getByRole("link", { name: MARKUP }).click();
    await seeText("h1");
    await see(page, "length(v) AS");
    await page.keyboard.press("5");
    await seeRow("Failed rows", /^broken\|\d+\|invalid input syntax/);
    await seeRow("Late rows", /^x\.s\|\d+\|behind the watermark.*<img/);
    await seeText("td");
    await page.keyboard.press("4");
    await seeRow("Streams", /^x\.s\|[^|]*\|2\|2020-01-01 10:00:00\|[^|]*\|1\|0\|/);
    await seeRow("Sources", /^made\|generator\|finished\|7\|/);
    await seeRow("Sinks", /^stuck\|blackhole\|broken\|append\|paused\|.*invalid input syntax/);
    await press(page, "x.s");
    await see(page, "They will appear here as they are committed.");
  });

  scene("asks for the wire's login", { prepare: ["CREATE TABLE secret (n int)"], password: "sésame" }, async (page) => {
    const logIn = async (password) => {
      await page.getByLabel("Password").fill(password);
      await page.keyboard.press("Enter");
    };
    await logIn("wrong");
    await see(page, "That user cannot log in with that password");
    assert.equal(await page.getByText("secret").count(), 0);
    await logIn("sésame");
    await see(page, "secret");
    await page.getByLabel("SQL").fill("SELECT 'mine'");
    await page.reload();
    await see(page, "secret");
    assert.equal(await page.getByLabel("SQL").inputValue(), "SELECT 'mine'");
    await press(page, "Log out");
    await see(page, "Log in to Weir");
    assert.equal(await page.locator("textarea").inputValue(), "");
  });

  const TEAMS = `CREATE USER analyst PASSWORD 'mine'; CREATE STREAM s (n int);
    CREATE MATERIALIZED VIEW granted AS SELECT sum(n) FROM s; GRANT SELECT ON granted TO analyst;
    CREATE MATERIALIZED VIEW withheld AS SELECT sum(n) FROM s`;
  scene("shows a role only what it may see", { prepare: [TEAMS], path: "graph", password: "sésame" }, async (page) => {
    await page.getByLabel("User").fill("analyst");
    await page.getByLabel("Password").fill("mine");
    await page.keyboard.press("Enter");
    await page.locator(".node", { hasText: "granted" }).waitFor();
    assert.equal(await page.getByText("withheld").count(), 0);
    await page.getByRole("link", { name: "Views" }).click();
    await eventually(() => page.locator("tbody a").allTextContents(), ["granted"]);
    await page.goto(page.url().replace(/#.*/, "#/"));
    await runInEditor(page, "SELECT * FROM withheld");
    await see(page, "permission denied for materialized view withheld");
  });

  scene("cannot be driven by a page of another site", {}, async (_, server) => {
    const site = createServer((_, response) => response.end("Another site")).listen(0, "127.0.0.1");
    await once(site, "listening");
    const other = await browser.newPage();
    await other.goto(`http://127.0.0.1:${site.address().port}/`);
    site.close();
    const request = { method: "POST", mode: "no-cors", body: "CREATE TABLE planted (n int)" };
    // The browser also keeps the answer from the page, but only once it has one.
    const answered = other.waitForEvent("requestfailed");
    await other.evaluate(
      ([url, request]) => void fetch(url, request).catch(() => {}),
      [`${server.origin}/sql`, request],
    );
    assert.match((await answered).failure().errorText, /BLOCKED_BY_RESPONSE/);
    await other.close();
    assert.deepEqual(await server.sql("SHOW TABLES"), []);
  });

  const STREAM = "CREATE STREAM s (n int); INSERT INTO s VALUES (1)";
  scene("comes back after a crash, and so do events", { prepare: [STREAM], path: "streams" }, async (page, server) => {
    await page.evaluate(() => {
      window.got = [];
      new EventSource("subscribe/s").onmessage = ({ data }) =>
        got.push(...data.split("\n").map((line) => JSON.parse(line).n));
    });
    const got = () => page.evaluate(() => window.got);
    await eventually(got, [1]);
    await server.kill();
    await see(page, "The server cannot be reached.");
    await server.start();
    await server.sql("INSERT INTO s VALUES (2), (3)");
    await eventually(got, [1, 2, 3]);
    await page.locator("#trouble").waitFor({ state: "hidden" });
  });
});
