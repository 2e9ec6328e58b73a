//! A relay in front of a test's Postgres that can stall its replies, which holds a client in the middle of its work
//! however fast the machine is.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Postgres;

/// How many bytes the server may send on each new connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Replication connections stay open.
    SqlUpTo(u64),
    /// SQL connections stay open.
    ReplicationUpTo(u64),
}

pub struct Valve {
    port: u16,
    flow: Arc<Mutex<Flow>>,
    is_dropped: Arc<AtomicBool>,
}

impl Valve {
    pub fn before(postgres: &Postgres) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let valve = Self { port, flow: Arc::new(Mutex::new(Flow::Open)), is_dropped: Arc::default() };
        let (flow, is_dropped, server_port) = (valve.flow.clone(), valve.is_dropped.clone(), postgres.port());
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !is_dropped.load(Ordering::SeqCst)) {
                let flow = *flow.lock().unwrap();
                thread::spawn(move || relay(&client?, server_port, flow));
            }
        });
        valve
    }

    /// Without TLS, so that the kind of a connection shows in its first message.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    /// Applies to the connections that are made from now on. One that has stalled stays so until its client leaves.
    pub fn set(&self, flow: Flow) {
        *self.flow.lock().unwrap() = flow;
    }
}

impl Drop for Valve {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        // This wakes the thread that waits for clients.
        drop(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)));
    }
}

fn relay(mut client: &TcpStream, server_port: u16, flow: Flow) -> io::Result<()> {
    let mut server = &TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
    client.set_nodelay(true).and_then(|()| server.set_nodelay(true))?;
    let mut startup = vec![0; 4];
    client.read_exact(&mut startup)?;
    let size = u32::from_be_bytes(startup[..].try_into().unwrap());
    client.take(u64::from(size).saturating_sub(4)).read_to_end(&mut startup)?;
    server.write_all(&startup)?;
    let limit = match (flow, String::from_utf8_lossy(&startup).contains("\0replication\0")) {
        (Flow::SqlUpTo(limit), false) | (Flow::ReplicationUpTo(limit), true) => limit,
        _ => u64::MAX,
    };
    thread::scope(|scope| {
        scope.spawn(move || {
            if io::copy(&mut server.take(limit), &mut client).ok() != Some(limit) {
                drop(client.shutdown(Shutdown::Both));
            }
        });
        drop(io::copy(&mut client, &mut server));
        server.shutdown(Shutdown::Both)
    })
}
