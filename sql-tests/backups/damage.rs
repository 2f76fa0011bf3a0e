//! What `weir check` and `weir restore` make of damage.

use std::path::Path;

use super::{Site, fails, serve, succeeds};
use crate::formats::{Fixture, read_files};
use crate::harness::{Server, weir};

/// In a log, the middle of what has been written.
fn flipped(bytes: &[u8]) -> Vec<u8> {
    let mut flipped = bytes.to_vec();
    flipped[bytes.iter().rposition(|byte| *byte != 0).unwrap() / 2] ^= 0x10;
    flipped
}

#[test]
fn damage_to_any_file_of_a_data_directory_is_named() {
    let (fixture, mut checked) = (Fixture::load(5), 0);
    let data = fixture.unpack();
    let check = || fails(weir("check").arg("--data").arg(data.path()));
    for (name, bytes) in fixture.files.iter().filter(|(name, _)| !name.starts_with("files")) {
        let (path, named) = (data.path().join(name), format!("{}\" is damaged", name.display()));
        std::fs::write(&path, flipped(bytes)).unwrap();
        assert!(check().contains(&named), "{name:?}");
        if name.starts_with("segments") || name.starts_with("bookmarks") {
            std::fs::write(&path, &bytes[..20]).unwrap();
            assert!(check().contains(&named), "{name:?}");
            std::fs::remove_file(&path).unwrap();
            assert!(check().contains(&format!("{named}: it is missing")), "{name:?}");
        }
        std::fs::write(&path, bytes).unwrap();
        checked += 1;
    }
    assert!(checked > 10);
    succeeds(weir("check").arg("--data").arg(data.path()));
    let mut after = read_files(data.path());
    after.remove(Path::new("lock"));
    assert!(after == fixture.files, "it has changed something");

    let segments = Vec::from_iter(fixture.files.keys().filter(|name| name.starts_with("segments")));
    segments.iter().for_each(|name| std::fs::remove_file(data.path().join(name)).unwrap());
    assert!(check().contains(&format!("found {} problems", segments.len())));
}

fn small_server() -> Server {
    let server = Server::start();
    server
        .connect()
        .run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE SUBSCRIPTION s ON t");
    server
}

#[test]
fn a_damaged_backup_is_named_restores_nothing_and_is_mended_by_a_full_one() {
    let (server, site) = (small_server(), Site::new());
    site.back_up(&server, &[]);
    let (mut objects, data) = (read_files(site.place.as_ref()), site.top.path().join("data"));
    objects.retain(|_, bytes| !bytes.is_empty());
    // Another object is sound by itself, so only its name can give it away.
    for ((name, bytes), other) in objects.iter().zip(objects.values().cycle().skip(1)) {
        let (path, named) = (Path::new(&site.place).join(name), format!("{}\" is damaged", name.display()));
        for damaged in [&flipped(bytes), &bytes[..bytes.len() - 1], other] {
            std::fs::write(&path, damaged).unwrap();
            assert!(fails(&mut site.command("check", &[])).contains(&named), "{name:?}");
        }
        // A restore starts a log of its own.
        if !bytes.windows(4).any(|it| it == b"WLOG") {
            assert!(fails(site.command("restore", &["--data"]).arg(&data)).contains(&named), "{name:?}");
            assert!(read_files(&data).values().all(Vec::is_empty));
        }
        std::fs::write(&path, bytes).unwrap();
    }

    for (name, bytes) in objects.iter().filter(|(_, bytes)| bytes.windows(4).any(|it| it == b"SEGM")) {
        std::fs::write(Path::new(&site.place).join(name), flipped(bytes)).unwrap();
    }
    site.back_up(&server, &[]);
    assert!(fails(&mut site.command("check", &[])).contains("--full"));
    site.back_up(&server, &["--full"]);
    assert_eq!(succeeds(&mut site.command("check", &[])).matches(": sound").count(), 3);
    succeeds(site.command("restore", &["--data"]).arg(&data));
    assert_eq!(serve(&data).connect().row("SELECT sum(n) FROM t"), "3");
}

#[test]
fn damage_that_a_backup_copied_is_found_in_it() {
    let (server, site) = (small_server(), Site::new());
    server.connect().run("CHECKPOINT");
    let (name, bytes) = read_files(&server.data().join("segments")).pop_first().unwrap();
    std::fs::write(server.data().join("segments").join(&name), flipped(&bytes)).unwrap();
    site.back_up(&server, &[]);
    assert!(fails(&mut site.command("check", &[])).contains(&format!("{}\" is damaged", name.display())));
}
