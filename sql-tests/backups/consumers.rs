//! What others have seen after a backup, and what a restore means for them.

use std::path::Path;

use super::{Site, serve};
use crate::connectors::sinks::lines_in;
use crate::connectors::sinks::receiver::Receiver;
use crate::harness::{Server, eventually, weir};

fn serve_with(files: &Path, data: &Path) -> Server {
    Server::launch(weir("serve").arg("--files").arg(files).arg("--data").arg(data))
}

#[test]
fn no_position_is_used_again() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let files = site.top.path().join("files");
    let original = serve_with(&files, &site.top.path().join("original"));
    let mut client = original.connect();
    client.run(&format!(
        "CREATE STREAM s (n int); CREATE SINK out FROM s WITH (connector = 'file', path = 'out', header = false);
         CREATE SINK hook FROM s WITH (connector = 'webhook', url = '{}', snapshot = true)",
        receiver.url()
    ));
    let add = |server: &Server, n: i32| {
        let mut client = server.connect();
        client.run(&format!("INSERT INTO s VALUES ({n})"));
        client.run("WAIT FOR out, hook");
        client.row("SELECT weir.position()")
    };
    let kept = add(&original, 1);
    site.back_up(&original, &[]);
    let mut lost = vec![add(&original, 2)];
    drop(original);

    // The second restore has to keep clear of the first, too.
    for n in [3, 4] {
        let mut restored = serve_with(&files, &site.restore(&[]));
        let position = add(&restored, n);
        assert_eq!(
            restored.connect().rows(&format!("SUBSCRIBE s AFTER {kept} UP TO {position}")),
            [format!("{position}|1|{n}")]
        );
        restored.terminate();
        lost.push(position);
    }
    assert_eq!(lines_in(&files.join("out"), "csv"), ["1", "2", "3", "4"]);
    assert_eq!(receiver.bodies("/"), [1, 2, 3, 4].map(|n| format!("[{{\"n\":{n}}}]")));

    let data = site.restore(&["--isolated"]);
    for _ in 0..2 {
        let mut restored = serve(&data);
        lost.iter()
            .for_each(|it| assert_eq!(restored.connect().error(&format!("SUBSCRIBE s AFTER {it}")).code, "72000"));
        restored.terminate();
    }
}

#[test]
fn a_source_reads_again_what_came_after_the_backup_unless_it_is_isolated() {
    let site = Site::new();
    let files = site.top.path().join("files");
    let original = serve_with(&files, &site.top.path().join("original"));
    std::fs::write(files.join("a.csv"), "1\n").unwrap();
    original.connect().run(
        "CREATE STREAM s (n int) WITH (connector = 'file', path = '*.csv', header = false, retention = '0');
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s;
         CREATE SINK out FROM total WITH (connector = 'blackhole')",
    );
    let await_total = |server: &Server, total: &str| {
        eventually(&format!("the total is {total}"), || server.connect().row("SELECT * FROM total") == total)
    };
    await_total(&original, "1");
    site.back_up(&original, &[]);
    // What is in a backup is not read again.
    std::fs::remove_file(files.join("a.csv")).unwrap();
    std::fs::write(files.join("b.csv"), "20\n").unwrap();
    await_total(&original, "21");
    await_total(&serve_with(&files, &site.restore(&[])), "21");

    let isolated = serve_with(&files, &site.restore(&["--isolated"]));
    let mut client = isolated.connect();
    eventually("it is paused", || client.row("SELECT status FROM weir.sources") == "paused");
    assert!(client.error("WAIT FOR out").message.contains("restored with --isolated"));
    assert_eq!(client.row("SELECT * FROM total"), "1");
    client.run("ALTER STREAM s SET (paused = false)");
    await_total(&isolated, "21");
}
