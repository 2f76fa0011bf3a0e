//! The console in headless Chromium. The tests themselves are in `browser/`, and each starts a server of its own.

use crate::harness::browser::node;

#[test]
fn the_console_works_in_a_browser() {
    let output = node().args(["--test", "console.test.js"]).output().expect("Node.js is installed");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}
