//! A server in this process, and a client that sends any version of any request.

use std::net::SocketAddr;
use std::time::Duration;

use acequia_broker::Broker;
use acequia_log::batch::{BatchWriter, Compression, batches};
use acequia_log::{Retention, TopicSpec};
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, ProduceRequest, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Shorter than the longest wait of a fetch, so that a fetch which should have returned early fails its test.
const DEADLINE: Duration = Duration::from_secs(25);

/// Has the topics `plain`, `compacted` and `protected`, with three partitions each.
pub struct Server {
    pub broker: Broker,
    pub address: SocketAddr,
    pub stop: CancellationToken,
    _folder: TempDir,
}

impl Server {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let broker = Broker::open(folder.path()).unwrap();
        for name in ["plain", "compacted", "protected"] {
            let retention = if name == "compacted" { Retention::Compact } else { Retention::Forever };
            broker.ensure_topic(&TopicSpec { partitions: 3, retention, ..TopicSpec::new(name) }).await.unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, stop) = (listener.local_addr().unwrap(), CancellationToken::new());
        let options = acequia_wire::Options { protected: ["protected".into()].into(), ..Default::default() };
        tokio::spawn(acequia_wire::serve(listener, broker.clone(), stop.clone(), options));
        Self { broker, address, stop, _folder: folder }
    }

    /// With another listener in front of the same topics.
    pub async fn listening(options: acequia_wire::Options) -> Self {
        let (server, listener) = (Self::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap();
        tokio::spawn(acequia_wire::serve(listener, server.broker.clone(), server.stop.clone(), options));
        Self { address, ..server }
    }

    pub async fn connect(&self) -> Client {
        let socket = TcpStream::connect(self.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Client { socket, sent: 0 }
    }

    pub fn id(&self, topic: &str) -> Uuid {
        self.broker.topic(topic).map_or(Uuid::max(), |topic| topic.id.0)
    }

    pub fn end(&self, topic: &str, partition: i32) -> i64 {
        self.broker.topic(topic).unwrap().partition(partition).unwrap().bounds().end.0
    }

    /// One batch for each partition from 0.
    pub fn produce(&self, topic: &'static str, batches: &[&[u8]]) -> ProduceRequest {
        let data = batches.iter().zip(0..).map(|(batch, index)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch.to_vec().into()))
        });
        let topic = TopicProduceData::default().with_name(name(topic)).with_topic_id(self.id(topic));
        ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic.with_partition_data(data.collect())])
    }

    /// One offset for each partition from 0. It waits as long as it may for one byte.
    pub fn fetch(&self, topic: &'static str, offsets: &[i64]) -> FetchRequest {
        let partitions = offsets.iter().zip(0..).map(|(offset, index)| {
            FetchPartition::default().with_partition(index).with_fetch_offset(*offset).with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default().with_topic(name(topic)).with_topic_id(self.id(topic));
        let topics = vec![topic.with_partitions(partitions.collect())];
        FetchRequest::default().with_min_bytes(1).with_max_wait_ms(i32::MAX).with_topics(topics)
    }
}

pub struct Client {
    pub socket: TcpStream,
    sent: i32,
}

impl Client {
    /// Gives the correlation id.
    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> i32 {
        self.sent += 1;
        self.socket.write_all(&frame(request, version, self.sent)).await.unwrap();
        self.sent
    }

    pub async fn receive<R: Request>(&mut self, id: i32, version: i16) -> R::Response {
        let mut body = self.next_frame().await.expect("the connection is open");
        let header = ResponseHeader::decode(&mut body, R::Response::header_version(version)).unwrap();
        let response = R::Response::decode(&mut body, version).unwrap();
        assert_eq!((header.correlation_id, body.len()), (id, 0));
        response
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        let id = self.send(request, version).await;
        self.receive::<R>(id, version).await
    }

    pub async fn produce(&mut self, request: &ProduceRequest, version: i16) -> Vec<PartitionProduceResponse> {
        self.call(request, version).await.responses.remove(0).partition_responses
    }

    pub async fn fetch(&mut self, request: &FetchRequest, version: i16) -> Vec<PartitionData> {
        self.call(request, version).await.responses.remove(0).partitions
    }

    /// Gives `None` once the server has closed the connection.
    pub async fn next_frame(&mut self) -> Option<Bytes> {
        let read = async {
            let mut body = vec![0; self.socket.read_u32().await.ok()? as usize];
            self.socket.read_exact(&mut body).await.ok()?;
            Some(body.into())
        };
        tokio::time::timeout(DEADLINE, read).await.expect("the server answers or hangs up")
    }
}

pub fn frame<R: Request>(request: &R, version: i16, id: i32) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut bytes = Vec::new();
    header.with_correlation_id(id).encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

pub fn name(topic: &'static str) -> TopicName {
    TopicName(topic.into())
}

/// Records without keys, whose timestamps are their positions in `values`.
pub fn batch(values: &[&str], compression: Compression) -> Vec<u8> {
    let mut writer = BatchWriter::default();
    values.iter().zip(0..).for_each(|(value, timestamp_ms)| writer.push(timestamp_ms, None, Some(value.as_bytes())));
    writer.seal(compression)
}

pub fn plain(values: &[&str]) -> Vec<u8> {
    batch(values, Compression::None)
}

pub fn values(data: &PartitionData) -> Vec<String> {
    let mut values = Vec::new();
    for batch in batches(data.records.as_ref().unwrap()).map(Result::unwrap) {
        batch.verify_checksum().unwrap();
        for record in batch.records(&mut Vec::new(), 1 << 30).unwrap() {
            values.push(String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap());
        }
    }
    values
}
