//! What a person sees in psql.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Server, printed_by, tool};

/// What psql prints for `commands`: its output, then its errors.
pub fn psql(port: u16, commands: &[&str]) -> String {
    let arguments = commands.iter().flat_map(|command| ["-c", command]);
    let output = tool("psql", port).arg("-At").args(arguments).output().expect("psql is installed");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_subscription_shows_rows_as_they_come_until_ctrl_c() {
    let server = Server::start();
    let mut writer = server.connect();
    writer.run("CREATE STREAM s (v int); CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM s");

    // Line by line, as on a terminal.
    let psql = tool("psql", server.port());
    let mut command = Command::new("stdbuf");
    command.arg("-oL").arg(psql.get_program()).args(["-c", "SUBSCRIBE total"]);
    command.envs(psql.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut next_change = || lines.next().unwrap().unwrap().split_once('\t').unwrap().1.to_owned();

    assert_eq!([next_change(), next_change()], ["_diff\tsum", "1\t\\N"]);
    writer.run("INSERT INTO s VALUES (5)");
    assert_eq!([next_change(), next_change()], ["-1\t\\N", "1\t5"]);
    kill_process(Pid::from_child(&process), Signal::INT).unwrap();
    let said = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("canceling statement due to user request"), "{said}");
}

#[test]
fn backslash_copy_goes_both_ways_and_names_a_bad_row() {
    let server = Server::start();
    let file = |name: &str| server.working_directory().join(name).display().to_string();
    let rows = "v,t\n1,\"a,b\"\n2,\n3,\"\"\n";
    std::fs::write(file("good.csv"), rows).unwrap();
    std::fs::write(file("bad.csv"), "v,t\n4,x\nfive,y\n").unwrap();
    let said = psql(
        server.port(),
        &[
            "CREATE STREAM s (v int, t text)",
            &format!("\\copy s FROM '{}' CSV HEADER", file("good.csv")),
            &format!("\\copy s FROM '{}' WITH (FORMAT csv, HEADER)", file("bad.csv")),
            &format!("\\copy (SELECT * FROM s ORDER BY v) TO '{}' CSV HEADER", file("out.csv")),
        ],
    );
    assert!(said.starts_with("CREATE STREAM\nCOPY 3\nCOPY 3\n"), "{said}");
    assert!(said.contains("line 3, column v: \"five\""), "{said}");
    assert_eq!(std::fs::read_to_string(file("out.csv")).unwrap(), rows);
}

#[test]
fn an_error_has_its_caret_and_hint() {
    let server = Server::start();
    let said = psql(server.port(), &["CREATE STREAM s (v int PRIMARY KEY)"]);
    let caret = format!("LINE 1: CREATE STREAM s (v int PRIMARY KEY)\n{}^\nHINT:", " ".repeat(31));
    assert!(said.contains("PRIMARY KEY is not supported\n") && said.contains(&caret), "{said}");
}

#[test]
fn pgbench_inserts_in_each_of_its_modes() {
    let server = Server::start();
    server.connect().run("CREATE STREAM s (v int); CREATE MATERIALIZED VIEW n AS SELECT count(*), max(v) FROM s");
    let script = server.working_directory().join("insert.sql");
    std::fs::write(&script, "INSERT INTO s VALUES (:client_id)").unwrap();
    for mode in ["simple", "extended", "prepared"] {
        let mut pgbench = tool("pgbench", server.port());
        let output = pgbench.args(["-n", "-c", "8", "-t", "25", "-M", mode, "-f"]).arg(&script).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(server.connect().row("SELECT * FROM n"), "600|7");
}

#[test]
fn backslash_d_shows_what_postgres_does_not_have() {
    let server = Server::start();
    server.connect().run(
        "CREATE STREAM s (v int NOT NULL) WITH (retention = '1 day');
         CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM s;
         CREATE VIEW odd AS SELECT v FROM s WHERE v % 2 = 1;
         CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql RETURN n * 2",
    );
    for (command, expected) in [
        (r"\d", "public|odd|view|weir\npublic|s|table|weir\npublic|total|materialized view|weir\n"),
        (r"\dt+", "public|s|table|weir|permanent|stream|0 bytes|\n"),
        (r"\dv weir.st*", "weir|streams|view|weir\n"),
        (r"\dn", "public|weir\nweir|weir\n"),
        (r"\du", "weir|Superuser, Create role|{}\n"),
        (r"\l", "postgres|weir|UTF8|C|C.UTF-8||libc|\n"),
        (r"\sv odd", "CREATE OR REPLACE VIEW public.odd AS\n SELECT v FROM s WHERE v % 2 = 1\n"),
        (r"\d nothing", "Did not find any relation named \"nothing\".\n"),
    ] {
        assert_eq!(psql(server.port(), &[command]), expected, "{command}");
    }
    for (command, expected) in [
        (r"\d+ s", "Access method: stream\nOptions: retention=1 day\n"),
        (r"\d+ total", "View definition:\n SELECT sum(v) FROM s;\n"),
        (r"\d+ odd", "View definition:\n SELECT v FROM s WHERE v % 2 = 1;\n"),
        (r"\d weir.views", " latency_p99_ms    | double precision |"),
        (r"\df+", "SELECT n * 2"),
        (r"\df upper", " pg_catalog | upper | text             | text "),
        (r"\sf twice", "CREATE FUNCTION twice(n integer) RETURNS integer"),
        (r"\l+", "pg_default"),
        (r"\du+", "Superuser"),
        (r"\dconfig time*", "UTC"),
        (r"\dx", "(0 rows)"),
    ] {
        let said = printed_by(tool("psql", server.port()).args(["-c", command]));
        assert!(said.contains(expected), "{command}:\n{said}");
    }
}
