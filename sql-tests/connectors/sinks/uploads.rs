//! The file sink, writing to an S3 gateway on loopback.

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use super::Setup;
use crate::harness::s3::{BUCKET, S3, SECRET};

#[test]
fn files_are_uploaded_whole_and_once() {
    let (s3, mut it) = (S3::start(), Setup::new("CREATE STREAM s (p text, v text); INSERT INTO s VALUES ('a/b', 'x')"));
    let create = |login: &str| {
        let options = format!("path = 's3://{BUCKET}/out/', {login}, header = false, partition_by = 'p'");
        format!("CREATE SINK out FROM s WITH (connector = 'file', {options})")
    };
    assert_eq!(it.client.error(&create(&s3.options().replace(SECRET, "wrong"))).code, "58030");
    it.run(&[&create(&s3.options()), "WAIT FOR out"]);
    assert!(!it.client.row("SHOW CREATE SINK out").contains(SECRET));

    // Large enough to be sent in parts.
    it.run(&["INSERT INTO s SELECT 'c', repeat('y', 997) FROM generate_series(1, 12000)"]);
    it.restart();
    it.run(&["WAIT FOR out"]);
    let objects = s3.runtime.block_on(s3.store.list(Some(&"out".into())).try_collect::<Vec<_>>()).unwrap();
    let found = objects.iter().map(|it| (it.location.as_ref().split("/part-").next().unwrap(), it.size));
    assert_eq!(Vec::from_iter(found), [("out/p=a%2Fb", 6), ("out/p=c", 12_000_000)]);
    let first = s3.runtime.block_on(async { s3.store.get(&objects[0].location).await?.bytes().await }).unwrap();
    assert_eq!(first, "a/b,x\n");

    s3.kill();
    it.run(&["INSERT INTO s VALUES ('d', 'z')", "CHECKPOINT"]);
    assert!(it.await_status("out", "retrying").starts_with("could not write \"s3://bucket/out/p=d/part-"));
}
