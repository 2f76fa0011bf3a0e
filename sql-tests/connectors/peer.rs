//! What the tests of Kafka and PostgreSQL share.

use parking_lot::Mutex;
use rand::rngs::StdRng;

use super::crash::kill_repeatedly;
use crate::harness::{Client, Server, eventually};

/// Waits until a query gives these rows, in any order.
#[track_caller]
pub fn await_rows(client: &mut Client, query: &str, expected: &[impl AsRef<str>]) {
    let mut expected = Vec::from_iter(expected.iter().map(AsRef::as_ref));
    expected.sort_unstable();
    eventually(&format!("{query} gives {:?}", &expected[..expected.len().min(20)]), || {
        client.sorted(query) == expected
    });
}

/// Waits until a source or a sink has a status, and returns its error.
#[track_caller]
pub fn await_status(client: &mut Client, name: &str, status: &str) -> String {
    let all = "SELECT name, status, error FROM weir.sources UNION ALL SELECT name, status, error FROM weir.sinks";
    let query = format!("SELECT error FROM ({all}) AS every WHERE name = '{name}' AND status LIKE '{status}%'");
    let mut errors = Vec::new();
    eventually(&format!("{name} is {status}"), || (errors = client.rows(&query), !errors.is_empty()).1);
    errors.remove(0)
}

/// Kills the server over and over, while rising numbers are inserted into `s`.
pub fn kill_amid_inserts(server: &mut Server, rounds: (&mut StdRng, usize), mut verify: impl FnMut(&mut Client)) {
    let writer = Mutex::new((server.connect(), 0));
    let insert = |_: &Server| {
        let (client, count) = &mut *writer.lock();
        *count += 1;
        client.query(&format!("INSERT INTO s VALUES ({count})")).messages.ends_with('Z')
    };
    kill_repeatedly(server, rounds, insert, |client| {
        verify(client);
        writer.lock().0 = client.another();
    });
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {}", text.to_string());
}

/// `shown` are such as `TABLE t`.
pub fn assert_hidden(server: &Server, secret: &str, shown: &[&str]) {
    let system = ["sources", "sinks", "errors"].map(|name| format!("SELECT * FROM weir.{name}"));
    for query in shown.iter().map(|what| format!("SHOW CREATE {what}")).chain(system) {
        assert!(!server.connect().rows(&query).concat().contains(secret), "{query}");
    }
    assert!(!server.log().contains(secret));
}
