//! What `run` and `broker` share: the open data directory, its two listeners, and an orderly end.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use acequia_broker::{Broker, Settings, SystemClock, SystemDisk};
use acequia_config::Mistakes;
use acequia_sdk::{CancellationToken, Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::listeners::{self, Address};
use crate::settings::NodeOptions;
use crate::{security, signals};

/// Everything that was read and checked before anything starts.
pub(crate) struct Plan {
    data_dir: PathBuf,
    api: Option<Address>,
    kafka: Option<Address>,
    settings: Settings,
    wire: acequia_wire::Options,
}

/// An open broker whose ports are bound, and not yet served.
pub(crate) struct Node {
    pub broker: Broker,
    pub data_dir: PathBuf,
    /// Ends the listeners. They outlast a drain, so that consumers get what it commits.
    pub closing: CancellationToken,
    stop: CancellationToken,
    api: (TcpListener, SocketAddr),
    kafka: (TcpListener, SocketAddr),
    wire: acequia_wire::Options,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Plan {
    pub fn new(options: NodeOptions) -> Result<Self, Mistakes> {
        let (data_dir, mut settings) = (options.data_dir(), Settings::default());
        let applied = options.broker_set.iter().try_for_each(|properties| properties.apply(&mut settings));
        applied.map_err(|error| Mistakes(vec![Error::needs_operator(error)]))?;
        let wire = acequia_wire::Options {
            advertised: options.advertise,
            tls: security::tls(options.broker_tls_cert, options.broker_tls_key)?,
            users: options.broker_users_file.as_deref().map(security::users).transpose()?,
            idle_max: settings.connections_max_idle,
            ..Default::default()
        };
        Ok(Self { data_dir, api: options.api, kafka: options.broker, settings, wire })
    }

    /// Runs `work` on the node, and closes the broker after it. A failure of the storage cuts it short.
    pub fn run<T>(self, threads: usize, work: impl AsyncFnOnce(Node) -> Result<T>) -> Result<T> {
        // The usual soft limit of 1,024 descriptors is there for `select`, which nothing here uses.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()
            .map_err(|error| Error::needs_operator(error).context("cannot start threads"))?;
        let outcome = runtime.block_on(async {
            let stop = signals::stop_requested()?;
            let broker =
                Broker::open_with(&self.data_dir, Arc::new(SystemDisk), Arc::new(SystemClock), self.settings.clone())?;
            let outcome = tokio::select! {
                biased;
                error = broker.failed() => return Err(error),
                outcome = self.serve(broker.clone(), stop, work) => outcome,
            };
            broker.close().await?;
            outcome
        });
        // A task that overran its drain may still be stuck in a system call, and is not waited for.
        runtime.shutdown_background();
        outcome
    }

    async fn serve<T>(
        self,
        broker: Broker,
        stop: CancellationToken,
        work: impl AsyncFnOnce(Node) -> Result<T>,
    ) -> Result<T> {
        let Self { data_dir, api, kafka, wire, .. } = self;
        let api = listeners::API.bind(api, false).await?;
        let kafka = listeners::BROKER.bind(kafka, wire.users.is_some()).await?;
        if wire.tls.is_none() && !listeners::is_loopback(kafka.1) {
            warn!(
                "Kafka clients' records cross the network unencrypted, and SASL PLAIN is not offered; \
                 give --broker-tls-cert and --broker-tls-key"
            );
        }
        let closing = CancellationToken::new();
        let _close_at_the_end = closing.clone().drop_guard();
        work(Node { broker, data_dir, closing, stop, api, kafka, wire }).await
    }
}

impl Node {
    pub fn greet(&self) {
        info!("Acequia {}, with its data in {}", env!("CARGO_PKG_VERSION"), self.data_dir.display());
    }

    /// Starts to serve both ports, and gives the token that a signal cancels.
    pub fn listen(self, protected: Vec<String>) -> CancellationToken {
        let Self { broker, closing, stop, api: (api, api_address), kafka: (kafka, kafka_address), mut wire, .. } = self;
        wire.protected = protected.into();
        let checked = broker.clone();
        tokio::spawn(acequia_api::serve_api(api, Arc::new(move || checked.health().problems), closing.clone()));
        info!("API on http://{api_address}");
        info!("Kafka on {kafka_address}");
        tokio::spawn(acequia_wire::serve(kafka, broker, closing, wire));
        stop
    }
}
