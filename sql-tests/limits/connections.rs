use crate::console::get;
use crate::harness::{Client, Server, eventually, weir};

fn small_server() -> Server {
    Server::launch(weir("serve").args(["--max-connections", "3"]))
}

#[test]
fn a_full_port_refuses_by_name_and_still_takes_cancels() {
    let server = small_server();
    let mut clients = Vec::from_iter((0..3).map(|_| server.connect()));
    assert_eq!(Client::connect(server.port(), &[]).err().unwrap().code, "53300");
    clients[0].run("CREATE STREAM s (v int)");
    clients[0].send_query("COPY (SUBSCRIBE s) TO STDOUT");
    clients[0].reply_until("H");
    clients[0].cancel();
    assert_eq!(clients[0].reply().code(), "57014");
    clients.pop();
    eventually("there is room", || Client::connect(server.port(), &[]).is_ok());

    let mut subscribers = Vec::from_iter((0..10).map(|_| get(&server, "/subscribe/s", &[])));
    assert!(subscribers.iter().all(|answer| answer.status == 200));
    assert_eq!(["/metrics", "/health"].map(|path| get(&server, path, &[]).status), [503, 200]);
    subscribers.pop();
    eventually("there is room", || get(&server, "/metrics", &[]).status == 200);
}

#[test]
fn those_who_never_log_in_keep_nobody_out() {
    let server = small_server();
    let (mut early, http_port) = (server.connect(), server.http_address().rsplit(':').next().unwrap().parse().unwrap());
    let silent = [server.port(), http_port].map(|port| Vec::from_iter((0..110).map(|_| Client::open(port))));
    assert_eq!(server.connect().row("SELECT 1"), "1");
    assert_eq!(get(&server, "/metrics", &[]).status, 200);
    for mut clients in silent {
        assert!(clients[..10].iter_mut().all(|oldest| oldest.receive().is_none()));
    }
    assert_eq!(early.row("SELECT 1"), "1");
}
