//! The scripts that drive Chromium. They need `npm ci` to have been run in their directory.

use std::process::Command;

pub fn node() -> Command {
    let mut command = Command::new("node");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/console/browser"));
    command.env("CONSOLE_TEST_SERVER", env!("CARGO_BIN_EXE_weir"));
    command
}
