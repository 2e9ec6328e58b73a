//! The broker on a small file system that really fills up. It is a tmpfs in the broker's own mount namespace.

use std::fs;
use std::process::Command;

use acequia_rig::{Acequia, Process, Site, acequia_bin, wait_until};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{DeleteTopicsRequest, GroupId, OffsetCommitRequest, TopicName};

use super::{ARGS, call, connect, ready, values};

const MOUNT: &str = r#"mkdir data && mount -t tmpfs -o size=64m tmpfs data && exec "$@""#;

fn is_stored(broker: &Acequia, topic: &str, value: &str) -> bool {
    broker.kcat().run(&["-P", "-t", topic, "-X", "retries=0"], value).status.success()
}

fn commit(broker: &Acequia, offset: i64) -> i16 {
    let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)];
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName("kept".into())).with_partitions(partitions);
    let request = OffsetCommitRequest::default().with_group_id(GroupId("g".into())).with_topics(vec![topic]);
    call(&connect(broker), &request, 8).topics[0].partitions[0].error_code
}

fn delete(broker: &Acequia, topic: &'static str) -> i16 {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![TopicName(topic.into())]);
    call(&connect(broker), &request, 4).responses[0].error_code
}

#[test]
#[ignore = "long: mounts a file system, for which Linux must allow user namespaces"]
fn a_full_disk_refuses_data_serves_the_rest_and_resumes() {
    let site = Site::new();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]).arg(acequia_bin()).args(ARGS);
    let broker = ready(Process::spawn(command.current_dir(site.path("."))));
    assert!(is_stored(&broker, "kept", "before"));

    // The broker fills the disk itself, and a deletion is the way out.
    let large = "v".repeat(900_000);
    let accepted = (0..100).take_while(|_| is_stored(&broker, "bulk", &large)).count();
    assert!((10..70).contains(&accepted), "{accepted} records");
    assert!(!is_stored(&broker, "kept", "refused"));
    assert_eq!((values(&broker, "bulk").len(), commit(&broker, 1), delete(&broker, "bulk")), (accepted, 0, 0));
    wait_until("writing to resume", || is_stored(&broker, "kept", "between"));

    // Another program takes every last byte, the reserve included.
    let ballast = format!("/proc/{}/cwd/data/ballast", broker.id());
    assert_eq!(fs::write(&ballast, vec![0; 64 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    assert!(!is_stored(&broker, "kept", "refused"));
    assert_eq!((values(&broker, "kept").len(), commit(&broker, 2)), (2, 0));
    fs::remove_file(ballast).unwrap();
    assert!(is_stored(&broker, "kept", "after"));
    assert_eq!(values(&broker, "kept"), [(0, "before".into()), (1, "between".into()), (2, "after".into())]);
    broker.stop();
}
