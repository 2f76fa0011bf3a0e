//! The processes of a cluster, each of which can be stopped and started by itself.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::eventually;

/// Where a server can listen later, and again after a restart. The system gives out no port this low by itself.
pub fn lasting_address() -> String {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random::<u16>().into()));
    let mut ports = std::iter::repeat_with(|| 10_000 + (NEXT.fetch_add(1, Relaxed) % 20_000) as u16);
    let free = ports.find_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok());
    free.unwrap().local_addr().unwrap().to_string()
}

/// `command` after `prefix`, which is a program that runs it, or nothing.
pub fn copy_of(prefix: &[&str], command: &Command) -> Command {
    let mut words = prefix.iter().map(AsRef::as_ref).chain([command.get_program()]).chain(command.get_args());
    let mut copy = Command::new(words.next().unwrap());
    copy.args(words).stdin(Stdio::null());
    command.get_current_dir().inspect(|directory| _ = copy.current_dir(directory));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => copy.env(name, value),
            None => copy.env_remove(name),
        };
    }
    copy
}

/// `command` as one node of those at `addresses`.
pub fn as_node(command: &Command, addresses: &[String], node: usize) -> Command {
    let mut copy = copy_of(&[], command);
    copy.env("WEIR_CLUSTER", addresses.join(",")).env("WEIR_NODE", node.to_string());
    copy
}

pub struct Node {
    command: Command,
    process: Child,
    log: Arc<Mutex<String>>,
}

fn spawn(command: &mut Command, log: Arc<Mutex<String>>) -> Child {
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(process.stderr.take().unwrap()).lines();
    std::thread::spawn(move || lines.map_while(Result::ok).for_each(|line| log.lock().extend([&line, "\n"])));
    process
}

impl Node {
    pub fn start(mut command: Command) -> Self {
        let log = Arc::<Mutex<String>>::default();
        Self { process: spawn(&mut command, log.clone()), command, log }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("a node says \"{text}\""), || self.log.lock().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// Says whether it ended well.
    pub fn await_exit(&mut self) -> bool {
        eventually("a node exits", || !self.is_running());
        self.process.wait().unwrap().success()
    }

    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }

    /// After killing it, if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&mut self.command, self.log.clone());
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("A node's log:\n{log}");
        } else {
            assert!(!log.contains("panicked at"), "a node panicked:\n{log}");
        }
    }
}
