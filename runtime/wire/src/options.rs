//! How a listener is set up.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::{Tls, Users};

const HOST_MAX_BYTES: usize = 253;

pub struct Options {
    /// Topics that clients may read, but not change.
    pub protected: Arc<[String]>,
    /// Where clients are told to connect. By default each is told the address that it came in on.
    pub advertised: Option<Endpoint>,
    pub tls: Option<Tls>,
    /// With users, every client must log in.
    pub users: Option<Users>,
    /// A connection is closed after this long without a whole request, or without taking any of a reply.
    pub idle_max: Duration,
    pub connections_max: usize,
}

impl Default for Options {
    fn default() -> Self {
        let idle_max = acequia_broker::Settings::default().connections_max_idle;
        Self { protected: Arc::default(), advertised: None, tls: None, users: None, idle_max, connections_max: 10_000 }
    }
}

/// `HOST:PORT`, for clients to resolve.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let in_brackets = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            let is_name = (1..=HOST_MAX_BYTES).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
            let host = in_brackets.filter(|host| host.parse::<Ipv6Addr>().is_ok()).or(is_name.then_some(host))?;
            let is_wildcard = host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified());
            (!is_wildcard).then_some(Self { host: host.to_owned(), port: port.parse::<NonZeroU16>().ok()?.get() })
        };
        parse().ok_or_else(|| {
            format!("clients cannot connect to `{text}`; write HOST:PORT, as in `kafka.example.com:9092`")
        })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn an_endpoint_is_a_host_and_port_that_a_client_can_dial() {
        for (text, host) in [("kafka_1.example:9", "kafka_1.example"), ("10.0.0.1:9", "10.0.0.1"), ("[::1]:9", "::1")] {
            assert_eq!(text.parse(), Ok(Endpoint { host: host.into(), port: 9 }));
        }
        for text in ["host", ":9", "host:0", "host:65536", "0.0.0.0:9", "[::]:9", "::1:9", "SSL://host:9", "a:1,b:2"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
