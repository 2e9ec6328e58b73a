//! A relay in front of a test's own Postgres, which holds the connector at a known point of its work.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;

use acequia_rig::{Postgres, wait_until};

pub struct Relay {
    pub url: String,
    gate: Arc<Gate>,
}

struct Gate {
    statement: &'static str,
    limit_bytes: u64,
    reached: OnceLock<()>,
    released: OnceLock<()>,
}

impl Relay {
    /// Holds back `statement` until released, and stalls each connection once it has received `limit_bytes`.
    pub fn new(postgres: &Postgres, statement: &'static str, limit_bytes: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gate = Arc::new(Gate { statement, limit_bytes, reached: OnceLock::new(), released: OnceLock::new() });
        let url = format!("postgres://postgres@{}/postgres", listener.local_addr().unwrap());
        let (port, shared) = (postgres.port(), Arc::clone(&gate));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let gate = Arc::clone(&shared);
                thread::spawn(move || gate.relay(&client, &server));
            }
        });
        Self { url, gate }
    }

    pub fn wait_until_holding(&self) {
        wait_until(self.gate.statement, || self.gate.reached.get().is_some());
    }

    pub fn release(&self) {
        self.gate.released.get_or_init(|| ());
    }
}

impl Gate {
    /// Either side may vanish at any moment, which only ends the relaying.
    fn relay(&self, mut client: &TcpStream, mut server: &TcpStream) {
        thread::scope(|scope| {
            scope.spawn(move || {
                if io::copy(&mut server.take(self.limit_bytes), &mut client).ok() != Some(self.limit_bytes) {
                    let _ = client.shutdown(Shutdown::Both);
                }
            });
            let mut buffer = [0; 8192];
            while let Ok(size @ 1..) = client.read(&mut buffer) {
                if String::from_utf8_lossy(&buffer[..size]).contains(self.statement) {
                    self.reached.get_or_init(|| ());
                    self.released.wait();
                }
                let _ = server.write_all(&buffer[..size]);
            }
            let _ = server.shutdown(Shutdown::Both);
        });
    }
}
