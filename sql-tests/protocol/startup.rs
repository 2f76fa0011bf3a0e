use crate::harness::{Client, Server, cstring, weir};

fn packet(version: [u16; 2], body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes()[..], &version[0].to_be_bytes(), &version[1].to_be_bytes(), body].concat()
}

#[test]
fn parameters_and_options_become_the_sessions_defaults() {
    let server = Server::start();
    let parameters = [("TimeZone", "Asia/Tokyo"), ("options", r"-c statement_timeout=5min --application-name=a\ b")];
    let mut client = Client::connect(server.port(), &parameters).unwrap();
    assert_eq!((&*client.parameters["TimeZone"], &*client.parameters["application_name"]), ("Asia/Tokyo", "a b"));
    assert_eq!(client.row("SHOW statement_timeout"), "5min");

    assert_eq!(client.run("SET TIME ZONE 'UTC'").messages, "CSZ");
    assert_eq!(client.parameters["TimeZone"], "UTC");
    client.run("RESET ALL");
    assert_eq!(client.parameters["TimeZone"], "Asia/Tokyo");
}

#[test]
fn a_bad_start_is_fatal() {
    let server = Server::start();
    for (parameter, code) in [
        (("client_encoding", "LATIN1"), "0A000"),
        (("no_such", "1"), "42704"),
        (("options", "-x"), "42601"),
        (("replication", "database"), "0A000"),
        (("user", ""), "28000"),
    ] {
        let error = Client::connect(server.port(), &[parameter]).err().unwrap();
        assert_eq!((&*error.severity, &*error.code), ("FATAL", code));
    }
    for (bytes, code) in
        [(packet([2, 0], &[]), "0A000"), (b"GET / HTTP/1.1\r\n\r\n".into(), "08P01"), (vec![0, 0, 0, 4], "08P01")]
    {
        let mut client = Client::open(server.port());
        client.send_bytes(&bytes);
        let reply = client.reply();
        assert_eq!((&*reply.messages, reply.code()), ("E", code));
    }
}

#[test]
fn encryption_and_newer_protocols_are_declined() {
    let server = Server::start();
    let mut client = Client::open(server.port());
    for request in [5680, 5679] {
        client.send_bytes(&packet([1234, request], &[]));
        assert_eq!(client.receive_bytes(1).unwrap(), b"N");
    }
    client.send_bytes(&packet([3, 2], b"user\0ann\0_pq_.later\0on\0\0"));
    let negotiation = client.receive().unwrap();
    assert_eq!((negotiation.tag, &negotiation.body[..]), ('v', &b"\0\x03\0\0\0\0\0\x01_pq_.later\0"[..]));
    client.reply();
    assert_eq!(client.row("SELECT current_user, current_database()"), "ann|ann");
}

#[tokio::test]
async fn with_a_password_only_weir_logs_in() {
    let server = Server::launch(weir("serve").env("WEIR_PASSWORD", "sésame"));
    let log_in = async |user, password| {
        let mut config = tokio_postgres::Config::new();
        let connected = config.host("127.0.0.1").port(server.port()).user(user).password(password);
        connected.connect(tokio_postgres::NoTls).await.err().map(|error| error.code().unwrap().code().to_owned())
    };
    assert_eq!(log_in("weir", "sésame").await, None);
    assert_eq!(log_in("weir", "sesame").await.unwrap(), "28P01");
    assert_eq!(log_in("ann", "sésame").await.unwrap(), "28P01");

    let mut hasty = Client::open(server.port());
    hasty.send_bytes(&packet([3, 0], b"user\0weir\0\0"));
    hasty.send('Q', &cstring("SELECT 1"));
    let reply = hasty.reply();
    assert_eq!((&*reply.messages, reply.code()), ("RE", "08P01"));
}
