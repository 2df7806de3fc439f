//! A TCP forwarder, which stands in for a node port or a load balancer.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::LAB_IP;

pub struct Relay {
    cuts: Arc<AtomicUsize>,
}

impl Relay {
    pub fn start(port: u16, to: String) -> Self {
        let (listener, relay) = (TcpListener::bind((LAB_IP, port)).unwrap(), Self { cuts: Arc::default() });
        let cuts = relay.cuts.clone();
        std::thread::spawn(move || {
            for (near, far) in
                listener.incoming().flatten().filter_map(|near| Some((near, TcpStream::connect(&to).ok()?)))
            {
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let (cuts, born) = (cuts.clone(), cuts.load(Ordering::Relaxed));
                    std::thread::spawn(move || pass_on(from, to, || cuts.load(Ordering::Relaxed) == born));
                }
            }
        });
        relay
    }

    /// The connections that are open now go silent for good, and neither end is told. New ones work.
    pub fn cut(&self) {
        self.cuts.fetch_add(1, Ordering::Relaxed);
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, is_alive: impl Fn() -> bool) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_alive() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if is_alive() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
