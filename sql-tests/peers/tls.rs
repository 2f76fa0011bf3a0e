//! TLS on both ports, with psql and curl.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{Client, Server, make_certificate, tool, weir};

/// With a server's certificate, and another.
fn certificates() -> TempDir {
    let files = tempfile::tempdir().unwrap();
    ["server", "other"].iter().for_each(|name| make_certificate(files.path(), name));
    files
}

fn serve(files: &TempDir, certificate: &str, key: &str) -> Command {
    let mut command = weir("serve");
    command.env("WEIR_TLS_CERT", files.path().join(certificate)).env("WEIR_TLS_KEY", files.path().join(key));
    command
}

/// Its output, then its errors.
fn said(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn clients_check_the_certificate_and_plain_ones_can_be_refused() {
    let files = certificates();
    for is_required in [false, true] {
        let mut command = serve(&files, "server.crt", "server.key");
        let server =
            Server::launch(command.env("WEIR_PASSWORD", "sesame").env("WEIR_REQUIRE_TLS", is_required.to_string()));
        let plain = if is_required { "this server requires TLS" } else { "42" };
        for (options, expected) in [
            ("sslmode=require", "42"),
            ("sslmode=verify-full sslrootcert=server-ca.crt", "42"),
            ("sslmode=require ssl_max_protocol_version=TLSv1.2", "42"),
            ("sslmode=verify-full sslrootcert=other-ca.crt", "certificate verify failed"),
            ("sslmode=require password=wrong", "password authentication failed"),
            ("sslmode=disable", plain),
        ] {
            let mut psql = tool("psql", server.port());
            let said = said(psql.current_dir(&files).env("PGPASSWORD", "sesame").args([options, "-Atc", "SELECT 42"]));
            assert!(
                said == "42\n" && expected == "42" || said.contains(expected) && expected != "42",
                "{options}: {said}"
            );
        }
        let curl = |scheme: &str, path: &str, body: &[&str]| {
            let mut curl = Command::new("curl");
            curl.current_dir(&files).args(["-sS", "--noproxy", "*", "--cacert", "server-ca.crt", "-u", "weir:sesame"]);
            said(curl.args(body).arg(format!("{scheme}://{}{path}", server.http_address())))
        };
        assert!(curl("https", "/sql", &["-d", "SELECT 42"]).contains("[[42]]"));
        assert!(curl("http", "/sql", &["-d", "SELECT 42"]).contains(if is_required { plain } else { "[[42]]" }));
        assert_eq!([curl("http", "/ready", &[]), curl("https", "/ready", &[])], ["ready\n"; 2]);
    }
}

#[test]
fn rows_go_both_ways_and_ctrl_c_cancels() {
    let files = certificates();
    let server = Server::launch(serve(&files, "server.crt", "server.key").arg("--require-tls"));
    let rows = String::from_iter((0..100_000).map(|number| format!("{number}\n")));
    std::fs::write(files.path().join("rows"), &rows).unwrap();
    let mut psql = tool("psql", server.port());
    let commands = ["CREATE STREAM s (v int)", "\\copy s FROM rows", "SELECT v FROM s ORDER BY v"];
    assert_eq!(said(psql.current_dir(&files).arg("-qAt").args(commands.iter().flat_map(|it| ["-c", it]))), rows);

    // The older sends its cancel request in the plain. The newest encrypts it, and need not ask before a handshake.
    let newest = std::env::home_dir().unwrap().join(".cache/weir-psql/bin/psql");
    for (program, negotiation) in [(psql.get_program(), "postgres"), (newest.as_os_str(), "direct")] {
        let mut command = Command::new(program);
        command.envs(psql.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs([("PGSSLMODE", "require"), ("PGSSLNEGOTIATION", negotiation)]).args(["-c", "SUBSCRIBE s"]);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "_pos\t_diff\tv");
        kill_process(Pid::from_child(&process), Signal::INT).unwrap();
        lines.for_each(drop);
        let said = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
        assert!(said.contains("canceling statement due to user request"), "{said}");
    }
}

#[test]
fn bytes_that_come_before_the_handshake_are_refused() {
    let files = certificates();
    let server = Server::launch(&mut serve(&files, "server.crt", "server.key"));
    let mut client = Client::open(server.port());
    client.send_bytes(b"\0\0\0\x08\x04\xd2\x16\x2f\0\0\0\x13\0\x03\0\0user\0weir\0\0");
    assert_eq!(client.reply().code(), "08P01");
}

#[test]
fn files_that_will_not_do_are_named() {
    let files = certificates();
    for (certificate, key, expected) in [
        ("missing.crt", "server.key", "missing.crt\" as the TLS certificate: "),
        ("server.key", "server.key", "it has no certificate"),
        ("server.crt", "server.crt", "it has no key"),
        ("server.crt", "other.key", "other.key\" as the TLS key: it is not that of the first certificate"),
    ] {
        let said = said(serve(&files, certificate, key).current_dir(&files));
        assert!(said.contains(expected), "{said}");
    }
    assert!(said(weir("serve").arg("--require-tls").current_dir(&files)).contains("there is no certificate"));
}
