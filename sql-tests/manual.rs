//! Runs the examples of the manual, each page on a server of its own.
//!
//! Every `sql` block is sent, in order. A `text` block after one is its last result, as psql prints it.

use crate::harness::Server;

fn cells(line: &str) -> String {
    line.split('|').map(str::trim).collect::<Vec<_>>().join("|")
}

fn run_page(name: &str) {
    let page = std::fs::read_to_string(format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let server = Server::start();
    let (mut client, mut shown, mut checked) = (server.connect(), Vec::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sql", statements) => {
                for statement in statements.split_inclusive(";\n") {
                    let reply = client.run(statement);
                    let header = Vec::from_iter(reply.columns.iter().map(|(name, _)| name.as_str())).join("|");
                    shown = [vec![header], reply.lines()].concat();
                }
            }
            ("text", table) => {
                assert_eq!(shown, Vec::from_iter(table.lines().filter(|line| !line.starts_with("--")).map(cells)));
                checked += 1;
            }
            ("sh", _) => {}
            (other, _) => panic!("{name} has a block of {other}"),
        }
    }
    assert!(checked > 0);
}

#[test]
fn time() {
    run_page("time");
}

#[test]
fn windows() {
    run_page("windows");
}

#[test]
fn examples() {
    run_page("examples");
}

#[test]
fn patterns() {
    run_page("patterns");
}

#[test]
fn recursion() {
    run_page("recursion");
}

#[test]
fn sources() {
    run_page("sources");
}

#[test]
fn shedding() {
    run_page("shedding");
}
