//! A PostgreSQL server of our own, with its default durability, and its client programs.

use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, getuid, kill_process};
use tempfile::TempDir;

use super::{Client, eventually, free_port};

/// Where Debian keeps each release's programs; elsewhere they are on the PATH.
const DEBIAN_RELEASES: &str = "/usr/lib/postgresql";

pub(super) fn program(name: impl AsRef<Path>) -> Command {
    let name = name.as_ref();
    let releases = std::fs::read_dir(DEBIAN_RELEASES).into_iter().flatten().flatten();
    let path = releases.map(|release| release.path().join("bin").join(name)).filter(|path| path.exists()).max();
    let mut command = Command::new(path.unwrap_or_else(|| PathBuf::from(name)));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PG")) {
        command.env_remove(name);
    }
    command.env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
    command
}

/// psql or pgbench, set to connect to the server on `port`, be it PostgreSQL or Weir.
pub fn tool(name: &str, port: u16) -> Command {
    aimed_at(program(name), port)
}

pub(super) fn aimed_at(mut command: Command, port: u16) -> Command {
    command.envs([
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port.to_string()),
        ("PGUSER", "weir"),
        ("PGDATABASE", "postgres"),
    ]);
    command.env("PSQLRC", "/dev/null");
    command
}

/// A server program. Those refuse to run as root, so root runs them as the user postgres.
fn unprivileged(name: &str, directory: &Path) -> Command {
    let mut command = program(name);
    if getuid().is_root() {
        let id = |flag| {
            let output = Command::new("id").args([flag, "postgres"]).output().unwrap();
            String::from_utf8_lossy(&output.stdout).trim().parse().expect("there is a user named postgres")
        };
        let (user, group) = (id("-u"), id("-g"));
        std::os::unix::fs::chown(directory, Some(user), Some(group)).unwrap();
        command.uid(user).gid(group);
    }
    command.current_dir(directory).args(["-D", "data"]);
    command
}

pub struct Postgres {
    process: Child,
    port: u16,
    directory: TempDir,
}

impl Postgres {
    /// Its text is ordered by bytes and its time zone is UTC, as in Weir.
    pub fn start() -> Self {
        let directory = TempDir::with_prefix("weir-postgres-").unwrap();
        let mut initdb = unprivileged("initdb", directory.path());
        initdb.args(["--username=weir", "--auth=trust", "--encoding=UTF8", "--lc-collate=C", "--no-sync"]);
        let output = initdb.output().expect("PostgreSQL is installed");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // PostgreSQL cannot pick a free port itself.
        let port = free_port();
        Self { process: launch(directory.path(), port), port, directory }
    }

    /// With logical replication. Every user but `weir` needs a password.
    pub fn logical() -> Self {
        let mut postgres = Self::start();
        postgres.connect().run("ALTER SYSTEM SET wal_level = logical");
        postgres.stop();
        let rules = "host all weir 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        std::fs::write(postgres.data().join("pg_hba.conf"), rules).unwrap();
        postgres.resume();
        postgres
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn url(&self) -> String {
        format!("postgres://weir@127.0.0.1:{}/postgres", self.port)
    }

    /// Stops cleanly, on data that [`Self::resume`] starts from.
    pub fn stop(&mut self) {
        self.signal(Signal::INT);
    }

    pub fn resume(&mut self) {
        self.process = launch(self.directory.path(), self.port);
    }

    fn signal(&mut self, signal: Signal) {
        if self.process.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.process), signal).unwrap();
            self.process.wait().unwrap();
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.port, &[]).unwrap()
    }
}

fn launch(directory: &Path, port: u16) -> Child {
    let log = directory.join("log");
    let mut command = unprivileged("postgres", directory);
    command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-c", "TimeZone=UTC"]);
    let mut process = command.stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    eventually("PostgreSQL starts", || {
        assert!(process.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok() && Client::connect(port, &[]).is_ok()
    });
    process
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.signal(Signal::QUIT);
    }
}
