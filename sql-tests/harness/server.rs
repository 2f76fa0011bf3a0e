//! A `weir` process on a free port, with a data directory that outlives its restarts.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::nodes::{Node, as_node, lasting_address};
use super::{Client, PATIENCE, eventually};

/// The command, free of any `WEIR_*` variables of whoever runs the tests.
pub fn weir(subcommand: &str) -> Command {
    weir_at(Path::new(env!("CARGO_BIN_EXE_weir")), subcommand)
}

/// The same for another build.
pub fn weir_at(program: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("WEIR_")) {
        command.env_remove(name);
    }
    command.arg(subcommand).env("WEIR_LISTEN", "127.0.0.1:0").env("WEIR_HTTP", "127.0.0.1:0").stdin(Stdio::null());
    command
}

/// A server with a memory limit. Should it pay no heed to that, the system stops it before the machine suffers.
pub fn capped(data: &Path, limit_bytes: usize, workers: usize) -> Server {
    let (limit, workers) = (limit_bytes.to_string(), workers.to_string());
    let server =
        Server::launch_on(1, weir("serve").args(["--memory-limit", &limit, "--workers", &workers, "--data"]).arg(data));
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, prlimit};
        // Stacks count in full, though little of them is used.
        let bytes = Some((4 << 30) + 2 * limit_bytes as u64);
        prlimit(Some(Pid::from_child(&server.process)), Resource::Data, Rlimit { current: bytes, maximum: bytes })
            .unwrap();
    }
    server
}

pub struct Server {
    process: Child,
    /// From node 1 on.
    pub others: Vec<Node>,
    port: u16,
    log: Arc<Mutex<String>>,
    log_reader: Option<JoinHandle<()>>,
    directory: Arc<TempDir>,
}

impl Server {
    /// With two workers.
    pub fn start() -> Self {
        Self::with_workers(2)
    }

    pub fn with_workers(workers: usize) -> Self {
        Self::launch(weir("serve").args(["--workers", &workers.to_string()]))
    }

    /// Runs a command from [`weir`] in a directory of its own, where the data is by default.
    pub fn launch(command: &mut Command) -> Self {
        Self::launch_on(std::env::var("WEIR_TEST_NODES").map_or(1, |nodes| nodes.parse().unwrap()), command)
    }

    /// The same as a cluster, unless it is to have one node.
    pub fn launch_on(nodes: usize, command: &mut Command) -> Self {
        Self::launch_in(Arc::new(TempDir::with_prefix("weir-test-").unwrap()), nodes, command)
            .unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    fn launch_in(directory: Arc<TempDir>, nodes: usize, command: &mut Command) -> Result<Self, String> {
        let (command, addresses) =
            (command.current_dir(directory.path()), Vec::from_iter((0..nodes).map(|_| lasting_address())));
        let others = (1..nodes).map(|node| Node::start(as_node(command, &addresses, node))).collect();
        if nodes > 1 {
            command.env("WEIR_CLUSTER", addresses.join(",")).env("WEIR_NODE", "0");
        }
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let log = Arc::new(Mutex::new(String::new()));
        let (found_port, port) = mpsc::channel();
        let lines_so_far = log.clone();
        let log_reader = std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                lines_so_far.lock().extend([&line, "\n"]);
                if line.contains("listening on ") {
                    _ = found_port.send(line.rsplit(':').next().unwrap().parse().unwrap());
                }
            }
        });
        let mut server = Self { process, others, port: 0, log, log_reader: Some(log_reader), directory };
        server.port = port.recv_timeout(PATIENCE).map_err(|_| server.log())?;
        Ok(server)
    }

    /// Changes at each restart.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// That of its HTTP port, which changes too.
    pub fn http_address(&self) -> String {
        self.log().split_once("the console is at ").unwrap().1.split('/').nth(2).unwrap().into()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A size that Linux gives for the process, such as `VmRSS` or its peak `VmHWM`.
    pub fn memory_bytes(&self, name: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
        size.unwrap().parse::<usize>().unwrap() << 10
    }

    pub fn process(&mut self) -> &mut Child {
        &mut self.process
    }

    pub fn working_directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn data(&self) -> PathBuf {
        self.working_directory().join("weir-data")
    }

    /// What it has written to stderr since it last started.
    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.port, &[]).unwrap()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.wait();
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn terminate(&mut self) {
        let status = self.signal(Signal::TERM);
        assert!(status.success(), "the server ended with {status}");
    }

    /// Sends a signal, and waits for the process to end.
    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        eventually("the server exits", || self.process.try_wait().unwrap().is_some());
        self.wait()
    }

    fn wait(&mut self) -> ExitStatus {
        let status = self.process.wait().unwrap();
        self.others.iter_mut().for_each(Node::kill);
        self.log_reader.take().map(JoinHandle::join);
        status
    }

    /// Starts again on the same data, after killing the process if it still runs.
    pub fn restart(&mut self, workers: usize) {
        self.try_restart(workers).unwrap_or_else(|log| panic!("the server did not start again:\n{log}"));
    }

    /// The same with another `command`.
    pub fn restart_with(&mut self, command: &mut Command) {
        self.kill();
        *self =
            Self::launch_in(self.directory.clone(), self.others.len() + 1, command).expect("the server starts again");
    }

    /// The error is what the server said as it refused to start.
    pub fn try_restart(&mut self, workers: usize) -> Result<(), String> {
        self.kill();
        *self = Self::launch_in(
            self.directory.clone(),
            self.others.len() + 1,
            weir("serve").args(["--workers", &workers.to_string()]),
        )?;
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("The server's log:\n{log}");
        } else {
            assert!(!log.contains("panicked at"), "the server panicked:\n{log}");
        }
    }
}
