//! The file source, on an S3 server.

use super::file_source::file_of;
use crate::harness::s3::{BUCKET, S3, SECRET};
use crate::harness::{Server, eventually};

#[test]
fn objects_are_read_as_they_appear_and_again_in_recovery() {
    let (s3, mut server) = (S3::start(), Server::start());
    let mut client = server.connect();
    let create = |name: &str, path: &str, options: &str| {
        format!("CREATE STREAM {name} (id bigint) WITH (connector = 'file', path = 's3://{path}', {options})")
    };
    let wrong = client.error(&create("s", &format!("{BUCKET}/*.csv"), &s3.options().replace(SECRET, "mistaken")));
    assert!(wrong.message.contains("403") && !wrong.message.contains("mistaken"), "{wrong:?}");
    assert_eq!(client.error(&create("s", &format!("{BUCKET}/missing.csv"), &s3.options())).code, "58P01");
    assert!(client.error(&create("s", "missing/*.csv", &s3.options())).message.contains("s3://missing"));

    // The CSV file takes more than one request.
    let kinds = [("csv", 400_000), ("json.zst", 1000), ("parquet", 1000)];
    for (index, (kind, count)) in kinds.into_iter().enumerate() {
        s3.put(&format!("in/day=1/a b.{kind}"), file_of(kind, 1..=count));
        s3.put(&format!("other/a.{kind}"), file_of(kind, 1..=9));
        let options = format!("{}, retention = '0', paused = true", s3.options());
        client.run(&create(&format!("s{index}"), &format!("{BUCKET}/in/**/*.{kind}"), &options));
        client.run(&format!("CREATE MATERIALIZED VIEW v{index} AS SELECT count(*), sum(id) FROM s{index}"));
    }
    client.run("ALTER STREAM s0, s1, s2 SET (paused = false)");
    assert!(!client.row("SHOW CREATE STREAM s0").contains(SECRET));
    for more in [0, 10] {
        for (index, (kind, first)) in kinds.into_iter().enumerate() {
            if more > 0 {
                s3.put(&format!("in/b.{kind}"), file_of(kind, first + 1..=first + more));
            }
            let expected = format!("{}|{}", first + more, (first + more) * (first + more + 1) / 2);
            eventually("the objects are read", || client.row(&format!("SELECT * FROM v{index}")) == expected);
        }
        server.kill();
        server.restart(2);
        client = server.connect();
    }
    s3.kill();
    eventually("the outage shows", || client.row("SELECT count(*) FROM weir.sources WHERE status = 'retrying'") == "3");
    assert_eq!(client.row("SELECT * FROM v2"), "1010|510555");
    assert!(!server.log().contains(SECRET));
}
