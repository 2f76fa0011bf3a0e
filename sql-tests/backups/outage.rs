//! An object store that fails for a while.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::Site;

#[test]
fn a_request_to_a_store_is_tried_until_the_outage_ends() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let store = std::thread::spawn(move || {
        for status in [503, 500, 503, 429, 200] {
            let (mut stream, body) = (listener.accept().unwrap().0, "<ListBucketResult></ListBucketResult>");
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty).unwrap();
            let length = body.len();
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
                .unwrap();
        }
    });
    let variables = vec![("WEIR_STORE_ENDPOINT", endpoint), ("WEIR_STORE_ANONYMOUS", "true".into())];
    let site = Site { place: "s3://bucket/weir".into(), variables, ..Site::new() };
    assert_eq!(site.names(), [""; 0]);
    store.join().unwrap();
}
