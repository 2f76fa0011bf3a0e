//! Restarts with other numbers of nodes and workers.

use std::path::Path;

use rustix::process::Signal;

use super::failure::{filled, goes_on};
use super::{Cluster, assert_views, clicks};
use crate::harness::nodes::lasting_address;
use crate::harness::{Server, eventually, printed_by, weir};

fn stop(cluster: &mut Cluster) {
    cluster.nodes[0].signal(Signal::TERM);
    assert!(cluster.nodes[0].await_exit());
    cluster.nodes.clear();
}

fn segments_in(share: &Path) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(share.join("segments")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn key_groups_move_and_nothing_is_computed_again() {
    let mut cluster = Cluster::start(1, 2);
    let mut client = filled(&cluster);
    let position = client.row("SELECT weir.position()");
    for (batches, (nodes, workers)) in (2..).zip([(3, 1), (2, 3), (4, 1), (1, 1)]) {
        stop(&mut cluster);
        cluster.addresses.resize_with(nodes, lasting_address);
        cluster.launch(|node, command| _ = (node == 0).then(|| command.args(["--workers", &workers.to_string()])));
        client = cluster.connect();
        assert_eq!(client.row("SELECT count(*), sum(rows_in) FROM weir.workers"), format!("{}|0", nodes * workers));
        goes_on(&cluster, batches);
    }
    let now = client.row("SELECT weir.position()");
    let changes = client.query(&format!("SUBSCRIBE totals AFTER {position} UP TO {now}"));
    let number = |row: &[Option<String>], name: &str| -> i64 {
        row[changes.columns.iter().position(|column| column.0 == name).unwrap()].as_ref().unwrap().parse().unwrap()
    };
    assert_eq!(changes.rows.iter().map(|row| number(row, "_diff") * number(row, "clicks")).sum::<i64>(), 4 * 2000);
}

#[test]
fn nodes_with_disks_of_their_own_take_their_state_along() {
    let mut cluster = Cluster::of(2);
    let own_disks =
        |node: usize, command: &mut std::process::Command| _ = command.args(["--data", &format!("disk{node}")]);
    cluster.launch(own_disks);
    filled(&cluster);
    stop(&mut cluster);
    let disks = cluster.directory.path().to_owned();
    let before = segments_in(&disks.join("disk1/nodes/1"));
    assert!(!before.is_empty());

    cluster.addresses.push(lasting_address());
    cluster.launch(own_disks);
    let mut client = cluster.connect();
    eventually("node 2 has fetched its key groups", || {
        client.run("CHECKPOINT");
        !segments_in(&disks.join("disk2/nodes/2")).is_empty()
    });
    goes_on(&cluster, 2);
    stop(&mut cluster);

    cluster.addresses.pop();
    cluster.launch(own_disks);
    assert!(!cluster.nodes[0].await_exit());
    cluster.nodes[0].await_log("copy its folder in DATA/nodes");
    std::fs::create_dir(disks.join("disk0/nodes")).unwrap();
    std::fs::rename(disks.join("disk2/nodes/2"), disks.join("disk0/nodes/2")).unwrap();
    cluster.launch(own_disks);
    goes_on(&cluster, 3);
}

#[test]
fn a_backup_has_the_state_of_all_nodes_and_a_check_reads_it() {
    let mut cluster = Cluster::start(3, 1);
    filled(&cluster).run(&clicks(2));
    let (backups, restored) = (cluster.directory.path().join("backups"), cluster.directory.path().join("restored"));
    printed_by(weir("backup").args(["--server", &cluster.listen]).arg(&backups));
    stop(&mut cluster);
    printed_by(weir("check").arg("--data").arg(cluster.data()));
    printed_by(weir("restore").arg(&backups).arg("--data").arg(&restored));
    assert_views(&mut Server::launch(weir("serve").arg("--data").arg(restored)).connect(), 3);
}
