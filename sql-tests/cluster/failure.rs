//! Nodes that die or hang, and others that take their places. Kills under traffic are in `crash`.

use std::time::Duration;

use rustix::process::Signal;

use super::relay::Relay;
use super::{Cluster, LOST, assert_views, clicks, create_views};
use crate::harness::Client;
use crate::harness::nodes::{Node, lasting_address};

/// With one batch in a checkpoint, and one in the log.
pub fn filled(cluster: &Cluster) -> Client {
    let mut client = cluster.connect();
    create_views(&mut client);
    client.run(&format!("{}; CHECKPOINT", clicks(0)));
    client.run(&clicks(1));
    client
}

pub fn goes_on(cluster: &Cluster, batches: usize) {
    let mut client = cluster.connect();
    assert_views(&mut client, batches);
    client.run(&clicks(batches));
    assert_views(&mut client, batches + 1);
}

#[test]
fn clients_are_told_of_a_lost_node_and_the_cluster_goes_on_when_it_is_back() {
    let mut cluster = Cluster::start(3, 1);
    let mut subscriber = filled(&cluster);
    subscriber.send_query("SUBSCRIBE totals");
    subscriber.reply_until("D");
    cluster.nodes[2].kill();
    let told = subscriber.reply().error.unwrap();
    assert_eq!(told.code, LOST);
    assert!(told.message.starts_with("the cluster is starting over: node "), "{told}");
    cluster.await_refusal("the cluster is waiting for node 2");
    cluster.nodes[2].restart();
    goes_on(&cluster, 2);

    cluster.nodes[0].restart();
    goes_on(&cluster, 3);

    cluster.nodes[1].signal(Signal::TERM);
    assert!(cluster.nodes[1].await_exit());
    cluster.await_refusal("the cluster is waiting for node 1");
    cluster.nodes[0].signal(Signal::TERM);
    assert!(cluster.nodes[0].await_exit());
    cluster.nodes[..2].iter_mut().for_each(Node::restart);
    goes_on(&cluster, 4);
}

#[test]
fn a_node_that_hangs_is_noticed_and_can_be_replaced() {
    let mut cluster = Cluster::start(2, 1);
    let mut client = filled(&cluster);
    cluster.nodes[1].signal(Signal::STOP);
    assert!(client.query("SELECT count(*) FROM totals").rows.is_empty());
    cluster.await_refusal("the cluster is waiting for node 1");
    cluster.nodes[0].await_log("node 1 has fallen silent");

    cluster.addresses[1] = lasting_address();
    let fresh = Node::start(cluster.command(1));
    goes_on(&cluster, 2);
    cluster.nodes[1].signal(Signal::CONT);
    assert!(!cluster.nodes[1].await_exit());
    cluster.nodes[1].await_log("another server has taken this node's place");
    cluster.nodes[1] = fresh;
    goes_on(&cluster, 3);
}

#[test]
fn a_fresh_machine_takes_the_place_of_node_0_and_the_old_one_commits_nothing_more() {
    let mut cluster = Cluster::of(2);
    let name = Relay::new("127.0.0.1", &cluster.addresses[0], Duration::ZERO);
    let by_name = [name.address.clone(), cluster.addresses[1].clone()].join(",");
    cluster.launch(|node, command| _ = (node == 1).then(|| command.env("WEIR_CLUSTER", &by_name)));
    let mut stale = filled(&cluster);
    cluster.nodes[0].signal(Signal::STOP);
    cluster.nodes[1].await_log("node 0 has fallen silent");
    stale.send_query("INSERT INTO clicks VALUES (1, 1, '2026-01-01')");

    (cluster.addresses[0], cluster.listen) = (lasting_address(), lasting_address());
    name.target.lock().clone_from(&cluster.addresses[0]);
    let fresh = Node::start(cluster.command(0));
    goes_on(&cluster, 2);
    cluster.nodes[0].signal(Signal::CONT);
    assert_eq!(stale.reply().tags, [""; 0]);
    assert!(!cluster.nodes[0].await_exit());
    cluster.nodes[0].await_log("another server has taken this node's place");

    cluster.nodes[0] = fresh;
    cluster.nodes[0].restart();
    goes_on(&cluster, 3);
}
