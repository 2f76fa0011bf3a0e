//! The `weir` command: its flags, its refusals and how it stops.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::harness::{Server, weir};

/// What a command that must not start says.
fn refusal(command: &mut Command) -> String {
    let directory = tempfile::tempdir().unwrap();
    let output = command.current_dir(&directory).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_second_server_on_a_directory_is_refused() {
    let server = Server::start();
    let said = refusal(weir("serve").arg("--data").arg(server.data()));
    assert!(said.contains("error: ") && said.contains("hint: ") && said.contains("weir-data"), "{said}");
    assert_eq!(server.connect().row("SELECT 1"), "1");
}

#[test]
fn a_port_in_use_is_named() {
    let server = Server::start();
    let address = format!("127.0.0.1:{}", server.port());
    assert!(refusal(weir("serve").args(["--listen", &address])).contains(&format!("could not listen on {address}")));
}

#[test]
fn an_open_address_needs_a_password() {
    for flag in ["--listen", "--http"] {
        let said = refusal(weir("serve").args([flag, "0.0.0.0:0"]).env("WEIR_PASSWORD", ""));
        assert!(said.contains("without a password") && said.contains("WEIR_PASSWORD"), "{said}");
    }
}

#[test]
fn bad_flags_are_named() {
    for (flag, value) in
        [("--workers", "0"), ("--memory-limit", "lots"), ("--memory-limit", "512"), ("--listen", "5480")]
    {
        assert!(refusal(weir("serve").args([flag, value])).contains(flag), "{flag} {value}");
    }
    assert!(refusal(weir("serve").args(["--files", "/dev/null/files"])).contains("--files"));
}

#[test]
fn variables_stand_in_for_flags() {
    let variables =
        [("WEIR_DATA", "here"), ("WEIR_WORKERS", "5"), ("WEIR_MEMORY_LIMIT", "1GiB"), ("WEIR_FILES", "a:b/c")];
    let server = Server::launch(weir("serve").envs(variables).args(["--workers", "3"]));
    assert!(server.log().contains("workers=3 memory_limit=1.0 GiB"), "{}", server.log());
    for directory in ["here", "a", "b/c"] {
        assert!(server.working_directory().join(directory).is_dir(), "{directory}");
    }
    assert!(Server::start().data().join("files").is_dir());
}

#[test]
fn completions_name_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = String::from_utf8(weir("completions").arg(shell).output().unwrap().stdout).unwrap();
        assert!(script.contains("demo") && script.contains("memory-limit"), "{script}");
    }
    assert!(refusal(weir("completions").arg("teletype")).contains("bash"));
}

#[test]
fn the_http_port_answers_health_checks() {
    let server = Server::start();
    let address = &server.http_address();
    let ask = |request: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert!(ask("GET /health HTTP/1.1\r\nHost: x\r\n\r\n").starts_with("HTTP/1.1 200"));
    assert!(ask("GET /other HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
    assert!(ask("\0\0\0\x08").starts_with("HTTP/1.1 400"));
}

#[test]
fn a_signal_ends_every_session_and_keeps_only_what_was_committed() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start();
        let [mut writing, mut copying, mut subscribed] = [(); 3].map(|()| server.connect());
        writing.run("CREATE STREAM s (v int); INSERT INTO s VALUES (1)");
        writing.run("BEGIN; INSERT INTO s VALUES (2)");
        copying.send_query("COPY s FROM STDIN");
        copying.reply_until("G");
        copying.send('d', b"3\n");
        subscribed.send_query("SUBSCRIBE s");
        subscribed.reply_until("D");

        assert!(server.signal(signal).success());
        for mut client in [writing, copying, subscribed] {
            let error = client.reply().error.unwrap();
            assert_eq!((&*error.severity, &*error.code), ("FATAL", "57P01"));
        }
        server.restart(1);
        assert_eq!(server.connect().rows("SELECT v FROM s"), ["1"]);
    }
}

#[test]
fn the_demo_says_how_to_connect_and_its_suggestions_work() {
    let temporary = tempfile::tempdir().unwrap();
    let mut server = Server::launch_on(1, weir("demo").env("TMPDIR", temporary.path()).stdout(Stdio::piped()));
    let lines = BufReader::new(server.process().stdout.take().unwrap()).lines().map(Result::unwrap);
    let printed: Vec<_> = lines.filter(|line| line.starts_with("    ")).take(5).collect();
    assert_eq!(printed[0].trim(), format!("psql -h 127.0.0.1 -p {} -U weir", server.port()));

    let mut client = server.connect();
    client.send_query(&printed[1]);
    assert_eq!(client.reply_until("D").rows.len(), 1);
    client.cancel();
    client.reply();
    assert!(!client.rows(&printed[2]).is_empty());
    printed[3..].iter().for_each(|suggestion| drop(client.run(suggestion)));

    server.terminate();
    assert!(!server.data().exists());
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}
