//! Roles that log in, and what they can and cannot get at. The `.slt` files here have the rules of single statements, and
//! `peers/access.rs` holds those against PostgreSQL's.

mod connectors;
mod disclosure;
mod login;
mod revoking;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tempfile::TempDir;

use crate::console::{Answer, ask};
use crate::harness::{Client, Server, weir};

/// A server with a password, and the roles `sales` and `analyst`, each with a schema of its name.
pub struct Teams {
    pub server: Server,
    pub admin: Client,
    data: TempDir,
}

pub fn password_of(role: &str) -> String {
    format!("{role}-pässword")
}

impl Teams {
    pub fn start() -> Self {
        let mut teams = Self::open(TempDir::new().unwrap());
        for role in ["sales", "analyst"] {
            let password = password_of(role);
            teams.admin.run(&format!("CREATE USER {role} PASSWORD '{password}'; CREATE SCHEMA AUTHORIZATION {role}"));
        }
        teams
    }

    fn open(data: TempDir) -> Self {
        let (mut serve, password) = (weir("serve"), password_of("weir"));
        let server =
            Server::launch(serve.args(["--workers", "2", "--data"]).arg(data.path()).env("WEIR_PASSWORD", &password));
        Self { admin: Client::log_in(server.port(), "weir", &password, &[]).unwrap(), server, data }
    }

    fn crashed(mut self) -> Self {
        self.server.kill();
        Self::open(self.data)
    }

    pub fn log_in(&self, role: &str) -> Client {
        Client::log_in(self.server.port(), role, &password_of(role), &[]).unwrap()
    }

    /// `request` is a method and a path.
    fn ask(&self, role: &str, request: &str, body: &str) -> Answer {
        let login = format!("Basic {}", STANDARD.encode(format!("{role}:{}", password_of(role))));
        ask(&self.server.http_address(), request, &[("Authorization", &login)], body.as_bytes())
    }
}
