//! Nodes in network namespaces of their own, with delay between them and links that are cut. It needs iproute2 and util-linux,
//! and a namespace that it may change:
//!
//! ```text
//! cargo test --test sql --no-run
//! unshare --map-root-user --net cargo test --offline --test sql -- --ignored cluster::namespaces
//! ```

use std::process::Command;
use std::time::Duration;

use super::Cluster;
use super::relay::Relay;
use crate::crash::lose_nodes;
use crate::harness::nodes::{Node, copy_of};
use crate::harness::{eventually, printed_by};

const NODES: usize = 3;
const DELAY: Duration = Duration::from_millis(2);
/// Node 0's, in the test's own namespace.
const BRIDGE: &str = "10.0.0.1";

/// Runs commands of `ip`, in the namespace that `enter` leads to.
fn ip(enter: &[&str], commands: &str) {
    for words in commands.split("; ") {
        printed_by(&mut copy_of(enter, Command::new("ip").args(words.split(' '))));
    }
}

#[test]
#[ignore = "it needs a network namespace of its own"]
fn a_node_that_is_cut_off_loses_nothing() {
    let links = printed_by(Command::new("ip").args(["-oneline", "link"]));
    assert_eq!(links.lines().filter(|link| link.contains("UP")).count(), 0, "run it under unshare --net");
    ip(&[], &format!("link set lo up; link add name hub type bridge; addr add {BRIDGE}/24 dev hub; link set hub up"));
    let mut holders = Vec::new();
    for node in 1..NODES {
        let holder = Node::start(copy_of(&["unshare", "--net"], Command::new("sleep").arg("infinity")));
        let (pid, namespace) =
            (holder.pid().to_string(), |of: &str| std::fs::read_link(format!("/proc/{of}/ns/net")).unwrap());
        eventually("it has a namespace", || namespace(&pid) != namespace("self"));
        ip(
            &[],
            &format!("link add name to{node} type veth peer name wire netns {pid}; link set to{node} master hub up"),
        );
        ip(
            &["nsenter", "--net", "--target", &pid],
            &format!("addr add 10.0.0.{}/24 dev wire; link set wire up", node + 1),
        );
        holders.push((pid, holder));
    }

    let own = Vec::from_iter((1..=NODES).map(|host| format!("10.0.0.{host}:5490")));
    let relays = Vec::from_iter(own.iter().map(|address| Relay::new(BRIDGE, address, DELAY)));
    let start = |cluster: &mut Cluster, flags: &dyn Fn(&mut Command)| {
        for node in 0..NODES {
            let seen = (0..NODES).map(|other| if other == node { &own[other] } else { &relays[other].address });
            let mut command = cluster.command(node);
            flags(
                command
                    .env("WEIR_CLUSTER", Vec::from_iter(seen.cloned()).join(","))
                    .env("WEIR_CLUSTER_SECRET", "for a test"),
            );
            let enter = node.checked_sub(1).map(|at| ["nsenter", "--net", "--target", &holders[at].0]);
            cluster.nodes.push(Node::start(copy_of(enter.as_ref().map_or(&[], |it| it), &command)));
        }
    };
    lose_nodes(NODES, 4, &start, &|cluster, node| {
        // With all its links down, it is node 0 that is cut off.
        let cut = Vec::from_iter((1..NODES).filter(|other| node == 0 || *other == node));
        cut.iter().for_each(|node| ip(&[], &format!("link set to{node} down")));
        eventually("the loss is noticed", || cluster.try_connect().is_err_and(|(code, _)| code == super::WAITING));
        cut.iter().for_each(|node| ip(&[], &format!("link set to{node} up")));
    });
}
