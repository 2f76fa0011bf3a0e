//! Programs that use the drivers of other languages, which `sql-tests/clients/install` fetches.
//!
//! Each finds its server, be it PostgreSQL or Weir, in `PGHOST`, `PGPORT`, `PGUSER` and `PGDATABASE`.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::postgres::{aimed_at, program};

/// Where Debian's `libpostgresql-jdbc-java` puts it.
const JDBC_DRIVER: &str = "/usr/share/java/postgresql.jar";

fn installed() -> PathBuf {
    std::env::home_dir().expect("there is a home directory").join(".cache/weir-clients")
}

/// Runs a `.py`, `.cjs` or `.java` file. A relative path is under `sql-tests/clients`.
pub fn driver_program(file: impl AsRef<Path>, port: u16) -> Command {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests/clients").join(file);
    let (interpreter, options): (PathBuf, &[&str]) = match file.extension().and_then(|it| it.to_str()) {
        Some("py") => (installed().join("python/bin/python"), &["-B", "-u"]),
        Some("cjs") => ("node".into(), &[]),
        Some("java") => ("java".into(), &["-ea", "-XX:TieredStopAtLevel=1", "-cp", JDBC_DRIVER]),
        _ => panic!("nothing runs {}", file.display()),
    };
    let mut command = aimed_at(program(interpreter), port);
    command.args(options).arg(file).env("NODE_PATH", installed().join("node_modules")).env("TZ", "UTC");
    command
}

/// What a command prints, if it succeeds.
#[track_caller]
pub fn printed_by(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("{error}: run sql-tests/clients/install for {command:?}"));
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} ended with {}:\n{printed}{said}", output.status);
    printed
}
