// The Streams page: where rows come from and where they go.

import { poll } from "./api.js";
import { badge, card, empty, fill, h, heading, tile } from "./dom.js";
import { bytes, count, duration, rate, sum, time } from "./format.js";
import { browse, sample } from "./query.js";
import { field, figure, table } from "./table.js";

const RELATIONS = ["streams", "sources", "sinks", "subscriptions"];

/** A count that should be 0. @param {number} rows */
const incidents = (rows) => (rows > 0 ? h("a", { class: "warn", href: "#/errors" }, count(rows)) : "0");

/** @type {import("./table.js").Field<import("./api.js").Row>} */
const REMARK = { title: "", value: (row) => row.error ?? row.status.split(/: (.*)/s)[1] ?? row.note, style: "wide" };
const STATUS = field("Status", "status", badge);

function tables() {
  const streams = table(
    [
      field("Stream", "name", (name) =>
        h("button", { type: "button", class: "link", click: () => browse(name, true) }, name),
      ),
      figure("Rate", "rate", rate),
      figure("Rows", "rows_in"),
      field("Watermark (UTC)", "watermark", time),
      figure("Behind the clock", "skew_ms", duration),
      figure("Late", "rows_late", incidents),
      figure("Rejected", "rows_rejected", incidents),
      figure("Slowest view", "lag_ms", duration),
      figure("Retained", "retained_bytes", bytes),
    ],
    () =>
      empty(
        "No streams yet",
        "A stream is an append-only log that views read.",
        sample("CREATE STREAM clicks (page text, ts timestamptz DEFAULT now());"),
      ),
  );
  const sources = table(
    [
      field("Source", "name"),
      field("Connector", "connector"),
      STATUS,
      figure("Rows", "rows_in"),
      figure("Rejected", "rows_rejected", incidents),
      figure("Backlog", "backlog"),
      figure("Lag", "lag_ms", duration),
      field("Watermark (UTC)", "watermark", time),
      REMARK,
    ],
    () =>
      empty(
        "No sources",
        "A source reads files, Kafka, PostgreSQL or a socket, or makes rows up.",
        sample("CREATE SOURCE ticks (id bigint, ts timestamptz) WITH (connector = 'generator', rate = 10);"),
      ),
  );
  const lag = [figure("Lag", "lag_ms", duration), figure("Held back", "lag_bytes", bytes)];
  const sinks = table(
    [
      field("Sink", "name"),
      field("Connector", "connector"),
      field("Of", "relation"),
      field("Mode", "mode"),
      STATUS,
      figure("Rows", "rows_out"),
      figure("Retries", "retries"),
      ...lag,
      REMARK,
    ],
    () => empty("No sinks", "CREATE SINK sends the changes of a view to files, Kafka, PostgreSQL or a webhook."),
  );
  const subscriptions = table(
    [
      field("Subscriber", "name", (name, row) => name ?? `#${row.id}`),
      field("Of", "relation"),
      STATUS,
      figure("Position", "position"),
      figure("Rows sent", "rows_sent"),
      ...lag,
      REMARK,
    ],
    () => empty("No subscribers", "Clients that SUBSCRIBE, live queries and named subscriptions are listed here."),
  );
  return [streams, sources, sinks, subscriptions];
}

/** @type {import("./main.js").Page} */
export function streamsPage(main, signal) {
  const [lists, tiles] = [tables(), h("div", { class: "tiles" })];
  const cards = RELATIONS.map((name, at) => card(name[0].toUpperCase() + name.slice(1), lists[at].element));
  main.append(
    heading("Streams", "Where rows come from, how far event time has got, and where changes go."),
    tiles,
    ...cards,
  );

  poll(RELATIONS.map((name) => `SELECT * FROM weir.${name} ORDER BY name`).join(";"), signal, (results) => {
    for (const [at, rows] of results.entries()) lists[at].show(rows);
    const [streams, ...connectors] = results;
    const failing = connectors.flat().filter((row) => row.error !== null).length;
    fill(
      tiles,
      tile("Rows coming in", rate(sum(streams, (row) => row.rate))),
      tile("Retained", bytes(sum(streams, (row) => row.retained_bytes))),
      tile("Late rows", count(sum(streams, (row) => row.rows_late))),
      tile("Connectors in trouble", count(failing), failing > 0 ? "bad" : ""),
    );
  });
}
