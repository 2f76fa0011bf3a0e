//! Data directories that earlier releases wrote, which every later build has to open and go on from.
//!
//! From format 5 on, a *fixture* is what a server left on disk at the `\crash` in `everything.sql`, and the answers that
//! the same process gave to the rest of that script. So no answer has been through the disk.

mod census;
mod early;
pub mod script;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use weir::storage::FORMAT_VERSION;

use self::script::Player;
use crate::harness::{Server, weir};

/// By their paths in a directory.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct Fixture {
    pub files: Files,
    /// Each command after a `> `, and then its answer.
    pub answers: String,
}

/// A file that goes away meanwhile is left out.
pub fn read_files(top: &Path) -> Files {
    let paths = glob::glob(&format!("{}/**/*", glob::Pattern::escape(top.to_str().unwrap()))).unwrap().flatten();
    paths.filter_map(|path| Some((path.strip_prefix(top).unwrap().into(), std::fs::read(&path).ok()?))).collect()
}

pub fn write_files(top: &Path, files: &Files) {
    for (path, bytes) in files {
        std::fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
        std::fs::write(top.join(path), bytes).unwrap();
    }
}

fn directory_of(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("sql-tests/formats/{version}"))
}

impl Fixture {
    pub fn load(version: u32) -> Self {
        let (directory, mut files) = (directory_of(version), Files::new());
        for (path, bytes) in read_files(&directory.join("data")) {
            files.insert(path.with_extension(""), zstd::decode_all(&bytes[..]).unwrap());
        }
        Self { files, answers: std::fs::read_to_string(directory.join("answers")).unwrap() }
    }

    /// Each file is compressed, as the log is mostly zeros and a bulk commit takes 4 MB.
    fn save(&self) {
        let directory = directory_of(version_of(&self.files[Path::new("manifest")]));
        _ = std::fs::remove_dir_all(&directory);
        let pack = |(path, bytes): (&PathBuf, &Vec<u8>)| {
            (path.with_added_extension("zst"), zstd::encode_all(&bytes[..], 19).unwrap())
        };
        write_files(&directory.join("data"), &self.files.iter().map(pack).collect());
        std::fs::write(directory.join("answers"), &self.answers).unwrap();
    }

    pub fn unpack(&self) -> TempDir {
        let data = tempfile::tempdir().unwrap();
        write_files(data.path(), &self.files);
        data
    }

    /// A server on `data` has to give the answers.
    pub fn assert_answers(&self, data: &Path) {
        let serve = |workers: &str| Server::launch(weir("serve").args(["--workers", workers, "--data"]).arg(data));
        let mut player = Player::new(serve("3"), data.into());
        for exchange in format!("\n{}", self.answers.trim_end_matches('\n')).split("\n> ").skip(1) {
            let mut lines = exchange.split('\n');
            let command = lines.next().unwrap();
            if command == "\\restart" {
                player.server.terminate();
                player = Player::new(serve("1"), data.into());
            }
            assert_eq!(player.play(command), Vec::from_iter(lines), "{command}");
        }
    }
}

#[test]
fn format_5_and_later_open_whole_and_go_on() {
    // That of the current version is made when it is released.
    let last = if directory_of(FORMAT_VERSION).exists() { FORMAT_VERSION } else { FORMAT_VERSION - 1 };
    for fixture in (5..=last).map(Fixture::load) {
        fixture.assert_answers(fixture.unpack().path());
    }
}

#[test]
fn the_script_makes_every_kind_of_state_and_this_build_reads_it_back() {
    let fixture = script::make(&mut weir("serve"));
    assert_eq!(census::missing(&fixture), [""; 0], "everything.sql has to make these too");
    fixture.assert_answers(fixture.unpack().path());
}

#[test]
#[ignore = "writes a fixture, with the server that WEIR_TEST_RELEASE names or else with this build"]
fn make_fixture() {
    let mut command = std::env::var_os("WEIR_TEST_RELEASE").map_or_else(
        || weir("serve"),
        |program| {
            let mut command = Command::new(program);
            command.args(["serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
            command
        },
    );
    let fixture = script::make(&mut command);
    assert_eq!(census::missing(&fixture), [""; 0], "everything.sql has to make these too");
    fixture.save();
}

fn version_of(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(bytes[8..12].try_into().unwrap())
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_as_it_is() {
    let mut server = Server::launch_on(1, &mut weir("serve"));
    server.connect().run("CREATE TABLE t (n int); CREATE SUBSCRIPTION s ON t; INSERT INTO t VALUES (1); CHECKPOINT");
    server.terminate();
    let stored = || Files::from_iter(read_files(&server.data()).into_iter().filter(|(_, it)| it.starts_with(b"WEIR")));
    let files = stored();
    assert!(files.len() >= 4, "{:?}", files.keys());
    for path in files.keys() {
        let mut newer = files.clone();
        let header = &mut newer.get_mut(path).unwrap()[..16];
        header[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
        let checksum = crc32fast::hash(&header[..12]);
        header[12..].copy_from_slice(&checksum.to_le_bytes());
        write_files(&server.data(), &newer);

        let output = weir("serve").arg("--data").arg(server.data()).output().unwrap();
        let refusal = format!(
            "{}\" has format {}, and this release reads up to {FORMAT_VERSION}",
            path.display(),
            FORMAT_VERSION + 1
        );
        assert!(String::from_utf8_lossy(&output.stderr).contains(&refusal), "{output:?}");
        assert!(!output.status.success() && stored() == newer);
    }
}

#[test]
fn no_commit_is_logged_under_an_older_header() {
    let data = Fixture::load(5).unpack();
    // So that no checkpoint starts a file.
    std::fs::create_dir(data.path().join("draft")).unwrap();
    let mut server = Server::launch_on(1, weir("serve").arg("--data").arg(data.path()));
    server.connect().run("CREATE SCHEMA upgraded_here");
    server.kill();
    let log = read_files(&data.path().join("log"));
    let has_it = |bytes: &&Vec<u8>| memchr::memmem::find(bytes, b"upgraded_here").is_some();
    assert_eq!(Vec::from_iter(log.values().filter(has_it).map(|it| version_of(it))), [FORMAT_VERSION]);
}
