//! An object store that fails for a while.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use super::Site;

#[test]
fn a_request_to_a_store_is_tried_until_the_outage_ends() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let store = std::thread::spawn(move || {
        let (mut first_request, body) = (None, "<ListBucketResult></ListBucketResult>");
        for failure in [503, 500, 429].into_iter().cycle() {
            let mut stream = listener.accept().unwrap().0;
            let is_over = first_request.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(9);
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty).unwrap();
            let (status, length) = (if is_over { 200 } else { failure }, body.len());
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
                .unwrap();
            if is_over {
                break;
            }
        }
    });
    let variables = vec![("WEIR_STORE_ENDPOINT", endpoint), ("WEIR_STORE_ANONYMOUS", "true".into())];
    let site = Site { place: "s3://bucket/weir".into(), variables, ..Site::new() };
    assert_eq!(site.names(), [""; 0]);
    store.join().unwrap();
}
