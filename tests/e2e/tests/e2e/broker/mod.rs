//! `acequia broker` and `acequia repair`, and the Kafka listener's settings.

mod full_disk;
mod security;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use acequia_rig::{Acequia, DEADLINE, Outcome, Process, Site, run};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    ApiVersionsRequest, FetchRequest, MetadataRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

const ARGS: [&str; 7] = ["broker", "--data-dir", "data", "--api", "127.0.0.1:0", "--broker", "127.0.0.1:0"];

fn ready(process: Process) -> Acequia {
    process.wait_for_log("Kafka on ");
    Acequia(process)
}

fn start(site: &Site, args: &[&str]) -> Acequia {
    ready(Process::spawn(site.command().args(ARGS).args(args)))
}

/// The log of a start that ends as a mistake in the settings does.
fn refusal(site: &Site, args: &[&str]) -> String {
    let Outcome { status, log, .. } = run(site.command().args(ARGS).args(args), "");
    assert!(status.code() == Some(2) && !site.path("data").exists(), "{status}: {log}");
    log
}

fn connect(acequia: &Acequia) -> TcpStream {
    let socket = TcpStream::connect(acequia.broker()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket
}

fn frame<R: Request>(request: &R, version: i16) -> Vec<u8> {
    let (header, mut frame) = (RequestHeader::default().with_request_api_key(R::KEY), Vec::new());
    header.with_request_api_version(version).encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
}

/// For what `kcat` cannot ask.
fn call<R: Request>(mut socket: &TcpStream, request: &R, version: i16) -> R::Response {
    socket.write_all(&frame(request, version)).unwrap();
    let mut length = [0; 4];
    socket.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut reply).unwrap();
    let mut reply = &reply[..];
    ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
    R::Response::decode(&mut reply, version).unwrap()
}

fn values(acequia: &Acequia, topic: &str) -> Vec<(i64, String)> {
    acequia.kcat().read(topic).into_iter().map(|record| (record.offset, record.value.unwrap())).collect()
}

#[test]
fn the_broker_serves_a_standalone_directory_and_protects_only_its_own_topic() {
    let site = Site::new();
    site.write("lines.yaml", "{ name: lines, source: { file: { paths: [in/*.jsonl] } } }");
    site.write("in/first.jsonl", "1\n");
    site.once(&["lines.yaml"]).success();

    let broker = start(&site, &[]);
    assert_eq!(values(&broker, "lines"), [(0, "1".into())]);
    broker.kcat().run(&["-P", "-t", "acequia-status", "-k", "key"], "2\n").success();
    assert!(broker.stop().contains("stopped"));
}

#[test]
fn properties_come_from_the_file_and_a_flag_or_variable_overrides_each_by_itself() {
    let site = Site::new();
    site.write("worker.yaml", "once: true\nbroker-set:\n  num.partitions: 2\n  connections.max.idle.ms: 3000\n");
    let partitions = |broker: &Acequia, topic: &str| {
        broker.kcat().run(&["-P", "-t", topic], "v\n").success();
        let metadata = broker.kcat().metadata();
        let topic = metadata["topics"].as_array().unwrap().iter().find(|listed| listed["topic"] == topic).unwrap();
        topic["partitions"].as_array().unwrap().len()
    };
    assert_eq!(partitions(&start(&site, &[]), "from-file"), 2);
    let site = site.env("ACEQUIA_BROKER_SET", "delete.topic.enable=false,num.partitions=3");
    assert_eq!(partitions(&start(&site, &[]), "from-variable"), 3);
    let broker = start(&site, &["--broker-set", "num.partitions=1", "--broker-set", "num.partitions=4"]);
    assert_eq!(partitions(&broker, "from-flag"), 4);
    assert_eq!(connect(&broker).read(&mut [0]).unwrap(), 0, "an idle connection is closed");
}

#[test]
fn clients_are_told_the_advertised_address() {
    let site = Site::new();
    let broker = start(&site, &["--advertise", "kafka.example:19092"]);
    let node = call(&connect(&broker), &MetadataRequest::default(), 9).brokers.remove(0);
    assert_eq!((&*node.host, node.port), ("kafka.example", 19092));
}

#[test]
fn a_wrong_property_or_address_is_named_before_anything_starts() {
    let site = Site::new();
    assert!(refusal(&site, &["--broker-set", "num.partition=2"]).contains("num.partition"));
    assert!(refusal(&site, &["--broker-set", "num.partitions"]).contains("PROPERTY=VALUE"));
    assert!(refusal(&site, &["--advertise", "0.0.0.0:9092"]).contains("HOST:PORT"));
    site.write("worker.yaml", "log_level: info\nbroker_set: { num.partitions: many }\n");
    assert!(refusal(&site, &[]).contains("worker.yaml:2"));
}

#[test]
fn a_repair_lists_the_loss_and_changes_the_directory_only_when_asked() {
    let site = Site::new();
    let broker = start(&site, &[]);
    for value in ["first", "second", "third"] {
        broker.kcat().run(&["-P", "-t", "t"], value).success();
    }
    broker.kill();
    let mut journal = fs::read(site.path("data/journal-0")).unwrap();
    let at = journal.windows(6).position(|bytes| bytes == b"second").unwrap();
    journal[at] ^= 1;
    site.write("data/journal-0", &journal);
    assert!(run(site.command().args(ARGS), "").failure().contains("`acequia repair`"));

    let repair = |args: &[&str]| run(site.command().args(["repair", "--data-dir", "data"]).args(args), "");
    let trial = repair(&[]);
    assert!(trial.stdout.contains("offsets 1 to 2 are lost"), "{}", trial.stdout);
    assert!(trial.failure().contains("--apply") && fs::read(site.path("data/journal-0")).unwrap() == journal);
    assert!(repair(&["--apply"]).success().contains("data/damaged/"));
    assert_eq!(repair(&[]).success(), "No damage found.\n");

    let broker = start(&site, &[]);
    broker.kcat().run(&["-P", "-t", "t"], "fourth").success();
    assert_eq!(values(&broker, "t"), [(0, "first".into()), (3, "fourth".into())]);
}

#[test]
#[ignore = "long: 2,000 connections"]
fn thousands_of_connections_and_partitions_fit_in_300_mb() {
    let site = Site::new();
    let broker = start(&site, &["--broker-set", "num.partitions=5000"]);
    let keyed: String = (0..50_000).map(|key| format!("{key}:value\n")).collect();
    broker.kcat().run(&["-P", "-t", "wide", "-K", ":"], keyed).success();
    let sockets: Vec<_> = (0..2000).map(|_| connect(&broker)).collect();
    for socket in &sockets {
        assert_eq!(call(socket, &ApiVersionsRequest::default(), 3).error_code, 0);
    }
    assert_eq!(broker.kcat().read("wide").len(), 50_000);
    let peak_bytes = broker.peak_rss_bytes();
    println!("peak memory: {} MB", peak_bytes / 1_000_000);
    assert!(peak_bytes < 300_000_000, "{peak_bytes} bytes");
}

#[test]
fn clients_that_never_take_their_replies_hold_little_memory() {
    let site = Site::new();
    let broker = start(&site, &[]);
    broker.kcat().run(&["-P", "-t", "t"], ("v".repeat(9_999) + "\n").repeat(2_000)).success();
    let partitions = vec![FetchPartition::default().with_partition_max_bytes(i32::MAX)];
    let topic = FetchTopic::default().with_topic(TopicName("t".into())).with_partitions(partitions);
    let fetches = frame(&FetchRequest::default().with_topics(vec![topic]), 4).repeat(20);
    let deaf: Vec<_> = (0..60).map(|_| connect(&broker)).collect();
    deaf.iter().for_each(|mut socket| socket.write_all(&fetches).unwrap());
    broker.wait_for_log("while others lacked memory");
    assert_eq!(broker.kcat().read("t").len(), 2_000);
    assert!(broker.peak_rss_bytes() < 400_000_000, "{} bytes", broker.peak_rss_bytes());
}
