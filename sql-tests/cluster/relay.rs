//! Stands between nodes, as a name that can move to another machine, or as a long wire.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct Relay {
    pub address: String,
    /// Where new connections go.
    pub target: Arc<Mutex<String>>,
}

impl Relay {
    /// It listens on `host`, and holds bytes back by `delay` each way.
    pub fn new(host: &str, target: &str, delay: Duration) -> Self {
        let (listener, target) = (TcpListener::bind((host, 0)).unwrap(), Arc::new(Mutex::new(target.to_owned())));
        let (address, known) = (listener.local_addr().unwrap().to_string(), Arc::downgrade(&target));
        spawn(move || {
            for (near, target) in listener.incoming().flatten().map_while(|near| Some((near, known.upgrade()?))) {
                let target = target.lock().clone();
                spawn(move || {
                    let Ok(far) = TcpStream::connect(target) else { return };
                    carry(near.try_clone().unwrap(), far.try_clone().unwrap(), delay);
                    carry(far, near, delay);
                });
            }
        });
        Self { address, target }
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let ((sender, under_way), mut bytes) = (mpsc::channel(), vec![0; 1 << 16]);
    to.set_nodelay(true).unwrap();
    spawn(move || {
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            _ = sender.send((Instant::now() + delay, bytes[..count].to_vec()));
        }
    });
    spawn(move || {
        _ = under_way.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        _ = to.shutdown(Shutdown::Write);
    });
}
