//! One address in front of a server, as a virtual IP is: it can be pointed elsewhere, slowed, cut or silenced.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::Port;

struct Link {
    ends: [TcpStream; 2],
    silent: AtomicBool,
    closed: AtomicBool,
}

impl Link {
    fn close(&self) {
        self.closed.store(true, SeqCst);
        for end in &self.ends {
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}

#[derive(Default)]
struct State {
    target: u16,
    delay: Duration,
    rewrite: Option<(&'static [u8], &'static [u8])>,
    refusing: bool,
    dropped: bool,
    links: Vec<Arc<Link>>,
}

pub struct Forwarder {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _claim: Port,
}

impl Forwarder {
    pub fn to(target: u16) -> Self {
        let claim = Port::claim();
        let listener = TcpListener::bind(("127.0.0.1", claim.number)).unwrap();
        let state = Arc::new(Mutex::new(State { target, ..State::default() }));
        let shared = state.clone();
        thread::spawn(move || accept(&listener, &shared));
        Self { port: claim.number, state, _claim: claim }
    }

    /// New connections go to another server; open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.state.lock().unwrap().target = target;
    }

    /// Adds latency in each direction, without limiting throughput.
    pub fn delay(&self, delay: Duration) {
        self.state.lock().unwrap().delay = delay;
    }

    /// Replaces these bytes, in either direction, with as many others.
    pub fn rewrite(&self, from: &'static [u8], to: &'static [u8]) {
        self.state.lock().unwrap().rewrite = Some((from, to));
    }

    /// Open connections stay open and carry nothing more; new ones work.
    pub fn silence(&self) {
        self.state.lock().unwrap().links.iter().for_each(|link| link.silent.store(true, SeqCst));
    }

    /// Closes open connections, and new ones too until `mend`.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.refusing = true;
        state.links.drain(..).for_each(|link| link.close());
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().refusing = false;
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().dropped = true;
        // Wakes the listener, so that it ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Mutex<State>>) {
    for near in listener.incoming().flatten() {
        let mut state = shared.lock().unwrap();
        if state.dropped {
            return;
        }
        if state.refusing {
            continue;
        }
        let Ok(far) = TcpStream::connect(("127.0.0.1", state.target)) else { continue };
        let _ = (near.set_nodelay(true), far.set_nodelay(true));
        let link = Arc::new(Link { ends: [near, far], silent: false.into(), closed: false.into() });
        state.links.retain(|link| !link.closed.load(SeqCst));
        state.links.push(link.clone());
        for from in 0..2 {
            let (link, shared) = (link.clone(), shared.clone());
            thread::spawn(move || carry(&link, from, &shared));
        }
    }
}

fn carry(link: &Link, from: usize, state: &Mutex<State>) {
    let (sender, in_flight) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, bytes) in in_flight {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if !link.silent.load(SeqCst) && (&link.ends[1 - from]).write_all(&bytes).is_err() {
                    break;
                }
            }
            if !link.silent.load(SeqCst) {
                link.close();
            }
        });
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = (&link.ends[from]).read(&mut buffer) {
            let State { delay, rewrite, .. } = *state.lock().unwrap();
            if let Some((old, new)) = rewrite
                && let Some(at) = buffer[..length].windows(old.len()).position(|bytes| bytes == old)
            {
                buffer[at..at + old.len()].copy_from_slice(new);
            }
            let due = Instant::now() + delay;
            if sender.send((due, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
        drop(sender);
    });
}
