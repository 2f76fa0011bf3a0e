//! psql at a terminal, which `script` gives it.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use crate::harness::{Server, tool};

const PROMPT: &str = "postgres=# ";
const CTRL_C: &str = "\x03";

struct Terminal(Child);

impl Terminal {
    fn open(server: &Server) -> Self {
        let psql = tool("psql", server.port());
        // What is waited for in vain is then missed at the end of the output.
        let mut command = Command::new("timeout");
        command.args(["60", "script", "--quiet", "--command", "exec \"$PSQL\" --pset pager=off", "/dev/null"]);
        command.envs(psql.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PSQL", psql.get_program()).env("TERM", "xterm").env("PSQL_HISTORY", "/dev/null");
        let mut terminal = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        terminal.wait_for(PROMPT);
        terminal
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.0.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) -> &mut Self {
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(text.as_bytes()) {
            let has_more = self.0.stdout.as_mut().unwrap().read_exact(&mut byte).is_ok();
            assert!(has_more, "psql did not show {text:?}, but:\n{}", String::from_utf8_lossy(&shown));
            shown.extend(byte);
        }
        self
    }
}

impl Drop for Terminal {
    /// The end of its input ends psql.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

#[test]
fn tab_completes_names() {
    let server = Server::start();
    server.connect().run(
        r#"CREATE STREAM clicks (referrer text); CREATE SCHEMA sales; CREATE TABLE sales."Order Lines" (v int);
           CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM clicks"#,
    );
    let mut terminal = Terminal::open(&server);
    for (typed, completion) in [
        ("SELECT * FROM cl", "icks "),
        ("SELECT * FROM clicks WHERE ref", "errer "),
        ("INSERT INTO cl", "icks "),
        ("SELECT * FROM sales.", "\"Order Lines\" "),
        ("DROP MATERIALIZED VIEW to", "tals "),
        ("\\d tot", "als "),
        ("\\dn sa", "les "),
        ("SET statement_t", "imeout "),
    ] {
        // Ctrl-U clears the line.
        terminal.press(typed).press("\t").wait_for(completion).press("\x15\n").wait_for(PROMPT);
    }
}

#[test]
fn watch_follows_a_view_and_ctrl_c_stops_it() {
    let server = Server::start();
    let mut writer = server.connect();
    writer.run("CREATE STREAM s (v int); CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM s");
    let mut terminal = Terminal::open(&server);
    terminal.press("SELECT 'rows: ' || count FROM total \\watch 0.05\n").wait_for("rows: 0");
    writer.run("INSERT INTO s VALUES (1), (2)");
    terminal.wait_for("rows: 2").press(CTRL_C).wait_for(PROMPT);

    terminal.press("SUBSCRIBE total;\n").wait_for("\t1\t2").press(CTRL_C);
    terminal.wait_for("canceling statement due to user request").wait_for(PROMPT);
    terminal.press("SELECT 6 * 7;\n").wait_for("42");
}
