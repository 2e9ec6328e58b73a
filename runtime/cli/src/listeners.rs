//! The addresses that the process listens on.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use acequia_sdk::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpListener;

/// `HOST:PORT`. Port 0 takes any free one.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Address(SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Of `localhost`'s two addresses, clients try the IPv4 one most reliably.
        let found = text.to_socket_addrs().map(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        let address = found.ok().flatten();
        address.map(Self).ok_or_else(|| format!("`{text}` is not an address; write HOST:PORT, as in `127.0.0.1:8083`"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

pub(crate) struct Listener {
    what: &'static str,
    flag: &'static str,
    default_port: u16,
    /// What lets it take an address that other machines can reach.
    reach: Reach,
}

enum Reach {
    Always,
    Never,
    /// Credentials, which this flag names.
    With(&'static str),
}

pub(crate) const API: Listener = Listener { what: "the API", flag: "--api", default_port: 8083, reach: Reach::Never };
pub(crate) const BROKER: Listener =
    Listener { what: "Kafka clients", flag: "--broker", default_port: 9092, reach: Reach::With("--broker-users-file") };
pub(crate) const WEBHOOKS: Listener =
    Listener { what: "webhooks", flag: "--webhooks", default_port: 8084, reach: Reach::Always };

pub(crate) fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

impl Listener {
    /// Gives the socket and the address that it got.
    pub async fn bind(&self, address: Option<Address>, has_credentials: bool) -> Result<(TcpListener, SocketAddr)> {
        let Self { what, flag, default_port, reach } = self;
        let address = address.map_or((Ipv4Addr::LOCALHOST, *default_port).into(), |address| address.0);
        let refuse = |cause: &str| Error::needs_operator(format!("cannot listen for {what} on {address}: {cause}"));
        if !(matches!(reach, Reach::Always) || has_credentials || is_loopback(address)) {
            let mut remedy = format!("give {flag} a loopback address, such as 127.0.0.1:{}", address.port());
            if let Reach::With(credentials) = reach {
                remedy += &format!(", or name users with {credentials}");
            }
            return Err(refuse("other machines could reach it without credentials").hint(remedy));
        }
        let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        bound.map(|(address, listener)| (listener, address)).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => refuse("the port is in use")
                .hint(format!("stop the program that has it, or choose another with {flag} HOST:PORT")),
            _ => refuse(&error.to_string()).hint(format!("choose another address with {flag} HOST:PORT")),
        })
    }
}
