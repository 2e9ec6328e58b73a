//! Ports for servers that cannot take port 0, or that must come back on the same one.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A free TCP port on loopback, which no other test takes while this value lives.
pub struct Port {
    pub number: u16,
    /// Holding the UDP port of the same number is a claim that other processes see, and that dies with ours.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number| {
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim })
        };
        // The range lies below the ports that the system gives to outgoing connections.
        (0..1000).find_map(|_| claim(fastrand::u16(20_000..32_000))).expect("a free port")
    }
}
