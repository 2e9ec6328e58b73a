//! A connection that logs in, runs simple queries and hands over the server's messages in bulk.

use std::io;
use std::time::Duration;

use acequia_sdk::Result;
use bytes::BytesMut;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use sqlx::postgres::PgSslMode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::frames::Frames;
use super::{Endpoint, Failure, Frame, SESSION_SETTINGS, tls};

/// Lets the kernel notice a dead link during waits that have no deadline, such as for a lock.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5)).with_retries(4);

/// See [`Route::Loopback`].
const LOOPBACK_RECEIVE_BYTES: usize = 64 * 1024;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sql,
    Replication,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The server pays for delivering each packet, so a replication session keeps its receive window small:
    /// once that is full, messages queue in the server's send buffer and leave together.
    Loopback,
    Network,
    UnixSocket,
}

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Session {
    socket: Box<dyn Socket>,
    frames: Frames,
    pub route: Route,
    /// The server process on the other end.
    pub pid: i32,
}

impl Session {
    pub async fn open(endpoint: &Endpoint, mode: Mode, record_max_bytes: usize) -> Result<Self> {
        // Text can be twice the size of its value, as bytea is, and each column adds a few bytes.
        let frames = Frames::new(record_max_bytes.saturating_mul(2).saturating_add(128 * 1024));
        let connect = async {
            let (socket, route) = dial(endpoint, mode).await?;
            let mut session = Self { socket, frames, route, pid: 0 };
            session.log_in(endpoint, mode).await?;
            session.query(SESSION_SETTINGS).await?;
            Ok(session)
        };
        endpoint.attempt(connect).await
    }

    async fn log_in(&mut self, endpoint: &Endpoint, mode: Mode) -> Result<(), Failure> {
        let options = &endpoint.options;
        let parameters = [
            ("user", Some(options.get_username())),
            ("database", options.get_database()),
            ("application_name", options.get_application_name()),
            ("options", options.get_options()),
            ("client_encoding", Some("UTF8")),
            ("replication", (mode == Mode::Replication).then_some("database")),
        ];
        let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.send(|out| frontend::startup_message(parameters, out)).await?;
        let mut scram = None;
        loop {
            let frame = self.receive().await?;
            let (tag, body) = (frame.tag, frame.body.to_vec());
            match (tag, body.split_first_chunk()) {
                (b'R', Some((step, data))) => {
                    self.authenticate(endpoint, u32::from_be_bytes(*step), data, &mut scram).await?;
                }
                (b'K', Some((pid, _))) => self.pid = i32::from_be_bytes(*pid),
                (b'Z', _) => return Ok(()),
                _ => {}
            }
        }
    }

    async fn authenticate(
        &mut self,
        endpoint: &Endpoint,
        step: u32,
        data: &[u8],
        scram: &mut Option<sasl::ScramSha256>,
    ) -> Result<(), Failure> {
        let password = endpoint.password();
        let unproven = |error: io::Error| Failure::Protocol(format!("SCRAM failed: {error}"));
        match (step, scram.take(), data) {
            (0, None, _) => Ok(()),
            (3, None, _) => self.send(|out| frontend::password_message(password, out)).await,
            (5, None, &[a, b, c, d]) => {
                let hash = md5_hash(endpoint.options.get_username().as_bytes(), password, [a, b, c, d]);
                self.send(|out| frontend::password_message(hash.as_bytes(), out)).await
            }
            (10, None, _) => {
                let exchange = scram.insert(sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported()));
                self.send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, exchange.message(), out)).await
            }
            (11, Some(exchange), _) => {
                let exchange = scram.insert(exchange);
                exchange.update(data).map_err(unproven)?;
                self.send(|out| frontend::sasl_response(exchange.message(), out)).await
            }
            (12, Some(mut exchange), _) => exchange.finish(data).map_err(unproven),
            _ => Err(Failure::Protocol("a way of logging in other than password, md5, SCRAM or certificate".into())),
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<(), Failure> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|error| Failure::Protocol(error.to_string()))?;
        self.socket.write_all(&message).await?;
        Ok(self.socket.flush().await?)
    }

    pub async fn send_copy_data(&mut self, data: &[u8]) -> Result<(), Failure> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    /// Runs statements, and gives the last row that they return, with NULL as empty text.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<String>, Failure> {
        self.send(|out| frontend::query(sql, out)).await?;
        let mut row = Vec::new();
        loop {
            let frame = self.receive().await?;
            match frame.tag {
                b'D' => row = data_row(frame.body).ok_or_else(|| Failure::Protocol("a malformed row".into()))?,
                // Ready for the next query, or the start of a COPY or of replication.
                b'Z' | b'H' | b'W' => return Ok(row),
                _ => {}
            }
        }
    }

    /// After a query has failed, waits until the server takes another.
    pub async fn recover(&mut self) -> Result<(), Failure> {
        while self.receive().await?.tag != b'Z' {}
        Ok(())
    }

    async fn receive(&mut self) -> Result<Frame<'_>, Failure> {
        while !self.frames.has_next() {
            self.fill().await?;
        }
        Ok(self.frames.next()?.expect("a whole message is in the buffer"))
    }

    /// The next message, if it has already been read.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<Frame<'_>>, Failure> {
        self.frames.next()
    }

    /// Waits for more bytes, and says how many came. Cancel-safe.
    pub async fn fill(&mut self) -> Result<usize, Failure> {
        match self.socket.read_buf(self.frames.room()).await? {
            0 => Err(Failure::Link("the server closed it".into())),
            size_bytes => Ok(size_bytes),
        }
    }

    /// Waits briefly for the server to hang up, by when it has read all that was sent and let go of its slot.
    pub async fn close(mut self) {
        let goodbye = async {
            self.send(|out| {
                frontend::terminate(out);
                Ok(())
            })
            .await?;
            Ok::<_, Failure>(tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await?)
        };
        // However that ends, dropping the socket ends the session.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, goodbye).await;
    }
}

async fn dial(endpoint: &Endpoint, mode: Mode) -> Result<(Box<dyn Socket>, Route), Failure> {
    if let Some(path) = endpoint.socket_path() {
        return Ok((Box::new(UnixStream::connect(path).await?), Route::UnixSocket));
    }
    let host = endpoint.parameter("hostaddr").unwrap_or_else(|| endpoint.host().to_owned());
    let mut socket = TcpStream::connect((host, endpoint.options.get_port())).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    let route = if socket.peer_addr()?.ip().is_loopback() { Route::Loopback } else { Route::Network };
    if route == Route::Loopback && mode == Mode::Replication {
        SockRef::from(&socket).set_recv_buffer_size(LOOPBACK_RECEIVE_BYTES)?;
    }
    let ssl_mode = endpoint.options.get_ssl_mode();
    if matches!(ssl_mode, PgSslMode::Disable | PgSslMode::Allow) {
        return Ok((Box::new(socket), route));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => Ok((Box::new(tls::handshake(endpoint, socket).await?), route)),
        b'N' if matches!(ssl_mode, PgSslMode::Prefer) => Ok((Box::new(socket), route)),
        b'N' => Err(Failure::Tls("the server does not offer it".into())),
        b'E' => Err(Failure::Link("the server cannot start a session".into())),
        _ => Err(Failure::Protocol("no answer to the request for TLS".into())),
    }
}

fn data_row(body: &[u8]) -> Option<Vec<String>> {
    let (count, mut rest) = body.split_first_chunk()?;
    let column = |_| {
        let size = i32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?);
        Some(String::from_utf8_lossy(rest.split_off(..usize::try_from(size).unwrap_or(0))?).into_owned())
    };
    (0..u16::from_be_bytes(*count)).map(column).collect()
}
