//! Who may be a node.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::{Cluster, assert_views, clicks, create_views};
use crate::harness::nodes::Node;
use crate::harness::weir;

#[track_caller]
fn assert_refused(command: Command, reason: &str) {
    let mut node = Node::start(command);
    assert!(!node.await_exit());
    node.await_log(reason);
}

fn with_secret(cluster: &Cluster, node: usize, secret: &str) -> Command {
    let mut command = cluster.command(node);
    command.env("WEIR_CLUSTER_SECRET", secret);
    command
}

#[test]
fn flags_that_make_no_cluster_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    // These are refused before anything is called. The first is an address that is kept for examples.
    for (flags, reason) in [
        ("--cluster 127.0.0.1:1,192.0.2.1:1 --node 0", "refusing to form a cluster with 192.0.2.1:1 without a secret"),
        ("--cluster 127.0.0.1:1,127.0.0.1:2 --node 2", "there is no node 2 among 2"),
        ("--cluster 127.0.0.1:1,127.0.0.1:1 --node 0", "127.0.0.1:1 is in the cluster twice"),
        ("--cluster 127.0.0.1 --node 0", "write HOST:PORT for each node"),
        ("--cluster 127.0.0.1:1,127.0.0.1:2", "--node"),
        ("--node 1", "--cluster"),
    ] {
        let mut command = weir("serve");
        command.current_dir(&directory).args(flags.split(' '));
        assert_refused(command, reason);
    }
}

#[test]
fn a_node_has_to_prove_the_secret() {
    let mut cluster = Cluster::of(2);
    cluster.nodes.push(Node::start(with_secret(&cluster, 0, "the right one")));
    cluster.await_refusal("the cluster is waiting for node 1");
    for secret in ["another one", ""] {
        assert_refused(with_secret(&cluster, 1, secret), "node 0 has another secret");
    }
    cluster.nodes[0].await_log("node 1 has another secret");
    for junk in [&b"GET / HTTP/1.0\r\n\r\n"[..], b"\0\x02{}", b"\0"] {
        TcpStream::connect(&cluster.addresses[0]).unwrap().write_all(junk).unwrap();
    }
    cluster.await_refusal("the cluster is waiting for node 1");
    cluster.nodes.push(Node::start(with_secret(&cluster, 1, "the right one")));
    let mut client = cluster.connect();
    assert_eq!(client.rows("SELECT address FROM weir.nodes ORDER BY id"), cluster.addresses);
}

/// Plays node 0 for one call: `answers` gives what to say to each message.
fn pose(address: &str, answers: Vec<fn(String) -> String>) {
    let listener = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        for answer in answers {
            let mut len = [0; 2];
            socket.read_exact(&mut len).unwrap();
            let mut heard = String::new();
            Read::by_ref(&mut socket).take(u16::from_be_bytes(len).into()).read_to_string(&mut heard).unwrap();
            let said = answer(heard);
            socket.write_all(&[&(said.len() as u16).to_be_bytes(), said.as_bytes()].concat()).unwrap();
        }
    });
}

#[test]
fn another_version_is_refused_by_name_and_so_is_a_proof_that_is_sent_back() {
    fn as_node_0(hello: String) -> String {
        hello.replace("\"node\":1", "\"node\":0")
    }
    let cluster = Cluster::of(2);
    pose(&cluster.addresses[0], vec![|hello| as_node_0(hello).replace(env!("CARGO_PKG_VERSION"), "99.1.0")]);
    assert_refused(cluster.command(1), "node 0 runs Weir 99.1.0");

    let cluster = Cluster::of(2);
    pose(&cluster.addresses[0], vec![as_node_0, |proof| format!("{{\"Proof\":{proof}}}")]);
    assert_refused(with_secret(&cluster, 1, "the right one"), "node 0 has another secret");
}

#[test]
fn nodes_that_disagree_say_how() {
    let mut cluster = Cluster::of(2);
    cluster.launch(|node, command| _ = command.args(["--workers", &(node + 1).to_string()]));
    assert!(!cluster.nodes[0].await_exit());
    cluster.nodes[0].await_log("node 1 has 2 workers, and node 0 has 1");

    cluster.nodes = vec![Node::start(cluster.command(0))];
    cluster.addresses.push(crate::harness::nodes::lasting_address());
    assert_refused(cluster.command(1), "node 0 of 2 does not fit node 1 of 3");
}

#[test]
fn a_node_does_not_give_up_its_state_to_another_database() {
    let mut cluster = Cluster::start(2, 1);
    let mut client = cluster.connect();
    create_views(&mut client);
    client.run(&format!("{}; CHECKPOINT", clicks(0)));
    cluster.launch(|node, command| _ = command.args(["--data", if node == 0 { "mistyped" } else { "weir-data" }]));
    assert!(!cluster.nodes[0].await_exit());
    cluster.nodes[0].await_log("has the state of another database");
    cluster.launch(|_, _| ());
    assert_views(&mut cluster.connect(), 1);
}

#[test]
fn a_cluster_and_a_lone_server_keep_each_other_out() {
    let mut cluster = Cluster::start(2, 1);
    cluster.connect();
    let alone = |cluster: &Cluster| {
        let mut command = weir("serve");
        command.current_dir(&cluster.directory);
        command
    };
    assert_refused(alone(&cluster), "is in use by another server");
    cluster.nodes.clear();
    let running = Node::start(alone(&cluster));
    running.await_log("listening on");
    assert_refused(cluster.command(0), "is in use by another server");
}
