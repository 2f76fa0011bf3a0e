//! What the soak's clients do. All that they write expires after a minute, is deleted, or has one of a few thousand keys.

use rand::Rng;
use rand::rngs::StdRng;

use crate::harness::{Client, Reply};

const KEYS: u32 = 2000;
const CANCELED: &str = "57014";

/// Only one connection writes to `clicks`, so none of its rows is late.
const RELATIONS: &str = "
    CREATE STREAM clicks (k int, v bigint, note text, ts timestamptz DEFAULT now(),
        WATERMARK FOR ts AS ts - INTERVAL '1 second') WITH (retention = '1 minute', erase_within = '1 minute');
    CREATE STREAM orders (k int, v bigint) WITH (retention = '1 minute');
    CREATE STREAM visits (k int, v bigint) WITH (erase_within = '1 minute');
    CREATE TABLE items (k int PRIMARY KEY, shelf int, price bigint) WITH (history = '1 minute');
    CREATE INDEX ON items (shelf)";

const EXPIRING: &str = "history = '1 minute', retention = '1 minute'";
const LASTING: &str = "history = '1 minute'";
/// The rows of a view that all its input is still there for.
const RECENT: &str = "at > now() - INTERVAL '30 seconds'";

/// The name, options and query of each view, and which of its rows are compared.
const VIEWS: [(&str, &str, &str, &str); 10] = [
    (
        "tumbled",
        EXPIRING,
        "SELECT window_start AS at, k % 50 AS lot, count(*) AS n, max(note) AS top
         FROM TUMBLE(clicks, ts, INTERVAL '2 seconds') GROUP BY 1, 2",
        RECENT,
    ),
    (
        "hopped",
        EXPIRING,
        "SELECT window_start AS at, count(DISTINCT k) AS keys, sum(v) AS total
         FROM HOP(clicks, ts, INTERVAL '2 seconds', INTERVAL '6 seconds') GROUP BY 1",
        RECENT,
    ),
    (
        "urgent",
        "history = '1 minute', retention = '1 minute', latency_target = '1 second'",
        "SELECT window_start AS at, sum(v) AS total FROM TUMBLE(orders, _time, INTERVAL '1 second') GROUP BY 1",
        RECENT,
    ),
    ("large", EXPIRING, "SELECT ts AS at, k, note FROM clicks WHERE v > 900", RECENT),
    (
        "paired",
        EXPIRING,
        "SELECT a.ts AS at, a.k, b.v FROM clicks a JOIN clicks b
         ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1 second' WHERE a.v < 50",
        RECENT,
    ),
    ("shelves", LASTING, "SELECT shelf, count(*) AS n, min(price) AS low FROM items GROUP BY shelf", "true"),
    ("dearest", LASTING, "SELECT k, price FROM items ORDER BY price DESC, k LIMIT 20", "true"),
    ("stocked", LASTING, "SELECT k, price - low AS above FROM items JOIN shelves USING (shelf) WHERE k < 200", "true"),
    ("visitors", LASTING, "SELECT k % 100 AS lot, count(*) AS n, max(v) AS top FROM visits GROUP BY 1", "true"),
    ("crowds", LASTING, "SELECT n, count(*) AS lots FROM visitors GROUP BY n", "true"),
];

const ENDLESS: &str = "SELECT count(*) FROM generate_series(1, 1000000000000) AS n WHERE n % 7 = 9";

/// Its name, the milliseconds from one round to the next, and what a round does.
type Activity = (&'static str, u64, fn(&mut Actor));

pub const ACTIVITIES: [Activity; 9] = [
    ("clicks", 50, Actor::click),
    ("transactions", 100, Actor::transact),
    ("definitions", 1500, Actor::define),
    ("erasures", 10_000, Actor::erase),
    ("subscriptions", 400, Actor::subscribe),
    ("acknowledgements", 500, Actor::acknowledge),
    ("cancels", 500, Actor::cancel),
    ("dropped connections", 200, Actor::vanish),
    ("checks", 1000, Actor::check),
];

pub fn create(client: &mut Client) {
    client.run(RELATIONS);
    for (name, options, query, _) in VIEWS {
        client.run(&format!("CREATE MATERIALIZED VIEW {name} WITH ({options}) AS {query}"));
    }
    client.run("CREATE SINK drain FROM tumbled WITH (connector = 'blackhole'); CREATE SUBSCRIPTION queue ON orders");
}

/// One SELECT reads both at one position, so nobody has to stop writing.
fn check(client: &mut Client, name: &str, query: &str, compared: &str) {
    let [view, query] =
        [name.into(), format!("({query}) AS q")].map(|it| format!("SELECT * FROM {it} WHERE {compared}"));
    let both = format!(
        "SELECT 'extra', * FROM ({view} EXCEPT ALL {query}) AS a UNION ALL SELECT 'missing', * FROM ({query} EXCEPT ALL {view}) AS b"
    );
    let wrong = client.rows(&both);
    assert!(wrong.is_empty(), "{name} differs from its query in {} rows, such as {}", wrong.len(), wrong[0]);
}

pub fn check_all(client: &mut Client) {
    VIEWS.iter().for_each(|(name, _, query, compared)| check(client, name, query, compared));
}

pub struct Actor {
    client: Client,
    random: StdRng,
    pub round: u64,
}

impl Actor {
    pub fn new(port: u16, random: StdRng) -> Self {
        Self { client: Client::connect(port, &[]).unwrap(), random, round: 0 }
    }

    fn key(&mut self) -> u32 {
        self.random.random_range(0..KEYS)
    }

    fn any_view(&mut self) -> (&'static str, &'static str, &'static str, &'static str) {
        VIEWS[self.random.random_range(0..VIEWS.len())]
    }

    fn lines(&mut self, count: usize) -> String {
        let line = |_| format!("{}\t{}\t{:x}\n", self.key(), self.key() / 2, self.random.random::<u128>());
        (0..count).map(line).collect()
    }

    fn click(&mut self) {
        if self.round.is_multiple_of(10) {
            let lines = self.lines(500);
            assert_eq!(self.client.copy_in("COPY clicks (k, v, note) FROM STDIN", lines.as_bytes()).error, None);
        } else {
            let (k, round) = (self.key(), self.round);
            self.client.run(&format!("INSERT INTO clicks (k, v, note) VALUES ({k}, {}, 'click {round}')", k / 2));
        }
    }

    fn transact(&mut self) {
        let (k, other, end) =
            (self.key(), self.key(), if self.random.random_bool(0.1) { "ROLLBACK" } else { "COMMIT" });
        self.client.run(&format!(
            "BEGIN; INSERT INTO orders VALUES ({k}, {other});
             INSERT INTO items SELECT n, n % 40, {other} FROM generate_series({k}, {k} + 9) AS n
                 ON CONFLICT (k) DO UPDATE SET price = excluded.price;
             SAVEPOINT s; UPDATE items SET price = 0 WHERE shelf = {other} % 40; ROLLBACK TO s;
             DELETE FROM items WHERE k = {other}; {end}"
        ));
    }

    /// No name is used twice, so that whatever is remembered by name piles up.
    fn define(&mut self) {
        let ((_, options, query, compared), name) = (self.any_view(), format!("passing_{}", self.round));
        let create = format!("MATERIALIZED VIEW {name} WITH ({options}) AS {query}");
        // An erasure ends what is being built on its stream.
        let created = self.client.query(&format!("CREATE {create}"));
        if created.error.is_some() {
            return allow(&created, &["40001"]);
        }
        check(&mut self.client, &name, query, compared);
        self.client.run(&match self.round % 4 {
            0 => format!(
                "CREATE TABLE {name}_t (k int PRIMARY KEY); INSERT INTO {name}_t SELECT k FROM items;
                 ALTER TABLE {name}_t ADD COLUMN v int; CREATE INDEX ON {name}_t (v); COMMIT; DROP TABLE {name}_t"
            ),
            1 => format!("CREATE SINK {name}_s FROM {name} WITH (connector = 'blackhole', mode = 'update')"),
            2 => format!("BEGIN; CREATE STREAM {name}_s (k int); INSERT INTO {name}_s VALUES (1); ROLLBACK"),
            _ => format!(
                "CREATE MATERIALIZED VIEW {name}_r AS SELECT max(price) FROM items; COMMIT;
                 CREATE OR REPLACE MATERIALIZED VIEW {name}_r AS SELECT min(price) AS max FROM items; COMMIT;
                 DROP MATERIALIZED VIEW {name}_r"
            ),
        });
        self.client.run(&format!("DROP MATERIALIZED VIEW {name} CASCADE"));
    }

    fn erase(&mut self) {
        let round = self.round;
        for rows in
            [format!("visits WHERE v < {round} - 2"), "clicks WHERE k < 20 AND ts > now() - INTERVAL '9 s'".into()]
        {
            // It gives way to a view that is made or dropped meanwhile.
            allow(&self.client.query(&format!("DELETE FROM {rows}")), &["40001"]);
        }
        self.client.run(&format!("INSERT INTO visits SELECT n * {round}, {round} FROM generate_series(1, 500) AS n"));
    }

    fn subscribe(&mut self) {
        let (name, _, query, _) = self.any_view();
        let target = if self.round % 4 == 3 { format!("({query})") } else { name.into() };
        let fetch = "FETCH 500 c WITH (timeout = '100 ms')";
        let reply =
            self.client.query(&format!("DECLARE c CURSOR FOR SUBSCRIBE {target} WITH (PROGRESS); {fetch}; {fetch}"));
        allow(&reply, &["40001", "72000"]);
        self.client.run("CLOSE ALL");
    }

    fn acknowledge(&mut self) {
        self.client.run("DECLARE c CURSOR FOR SUBSCRIBE queue");
        while !self.client.run("FETCH ALL c WITH (timeout = '10 ms')").rows.is_empty() {
            self.client.run("ACK queue");
        }
        self.client.run("CLOSE c");
    }

    /// On a connection of its own, as a cancel that comes late must not reach another statement.
    fn cancel(&mut self) {
        let (mut client, (name, _, query, _)) = (self.client.another(), self.any_view());
        match self.round % 3 {
            0 => {
                client.send_query(&format!("SUBSCRIBE {name} WITH (PROGRESS)"));
                client.reply_until("D");
            }
            1 => client.send_query(&format!("SET statement_timeout = '20 ms'; {ENDLESS}")),
            _ => client.send_query(&format!("BEGIN; CREATE MATERIALIZED VIEW cancelled AS {query}")),
        }
        client.cancel();
        allow(&client.reply(), &[CANCELED, "40001", "72000"]);
    }

    /// Leaves in the middle of something.
    fn vanish(&mut self) {
        let (mut client, (name, _, query, _)) = (self.client.another(), self.any_view());
        match self.round % 6 {
            0 => drop(client.run("BEGIN; INSERT INTO orders VALUES (0, 0); UPDATE items SET price = -1 WHERE k < 50")),
            1 => {
                client.send_query("COPY clicks (k, v, note) FROM STDIN");
                client.reply_until("G");
                client.send('d', self.lines(200).as_bytes());
            }
            2 => {
                client.send_query(&format!("SUBSCRIBE {name}"));
                client.reply_until("T");
            }
            3 => client.send_query(&format!("SUBSCRIBE ({query})")),
            4 => drop(client.run("BEGIN; DECLARE c CURSOR FOR SELECT * FROM clicks; FETCH 1 c")),
            _ => client.send_bytes(b"Q\0\0\x10\0SELECT"),
        }
    }

    fn check(&mut self) {
        let (name, _, query, compared) = VIEWS[self.round as usize % VIEWS.len()];
        check(&mut self.client, name, query, compared);
        self.client.run("SELECT * FROM weir.views; SELECT * FROM weir.operators; SELECT * FROM weir.subscriptions");
    }
}

#[track_caller]
fn allow(reply: &Reply, codes: &[&str]) {
    assert!(
        reply.messages.ends_with('Z') && (reply.error.is_none() || codes.contains(&reply.code())),
        "{:?}",
        reply.error
    );
}
