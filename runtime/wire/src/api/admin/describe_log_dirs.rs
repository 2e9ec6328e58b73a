//! DescribeLogDirs: the one data directory, and the size of each partition in it.

use std::collections::{HashMap, HashSet};

use acequia_broker::Topic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{ApiKey, DescribeLogDirsRequest, DescribeLogDirsResponse};

use crate::api::{Api, Context, Handler, REQUEST_MAX_BYTES, topic_name};
use crate::frame::{Hangup, Reply, Request};

pub(in crate::api) const DESCRIBE_LOG_DIRS: Api = Api {
    key: ApiKey::DescribeLogDirs,
    versions: 1..=4,
    request_max_bytes: REQUEST_MAX_BYTES,
    differences: &[],
    handler: Handler::Alone(|context, request| Box::pin(async { answer(context, request) })),
};

fn answer(context: &Context, mut request: Request) -> Result<Reply, Hangup> {
    let asked = request.decode::<DescribeLogDirsRequest>()?.topics;
    let mut wanted = HashMap::<_, HashSet<i32>>::new();
    for topic in asked.iter().flatten() {
        wanted.entry(topic.topic.as_str()).or_default().extend(&topic.partitions);
    }
    let topics = context.broker.topics().into_iter().filter_map(|topic| match asked {
        None => describe(&topic, |_| true),
        Some(_) => wanted.get(&*topic.name).and_then(|indexes| describe(&topic, |index| indexes.contains(&index))),
    });
    let (path, space) = context.broker.disk();
    let folder = DescribeLogDirsResult::default()
        .with_log_dir(path.display().to_string().into())
        .with_total_bytes(space.map_or(-1, |space| space.total_bytes as i64))
        .with_usable_bytes(space.map_or(-1, |space| space.free_bytes as i64))
        .with_topics(topics.collect());
    Ok(request.reply(&DescribeLogDirsResponse::default().with_results(vec![folder])))
}

fn describe(topic: &Topic, is_wanted: impl Fn(i32) -> bool) -> Option<DescribeLogDirsTopic> {
    let partitions = topic.partitions.iter().filter(|partition| is_wanted(partition.name.partition)).map(|partition| {
        DescribeLogDirsPartition::default()
            .with_partition_index(partition.name.partition)
            .with_partition_size(partition.size_bytes() as i64)
    });
    let described = DescribeLogDirsTopic::default().with_name(topic_name(topic)).with_partitions(partitions.collect());
    (!described.partitions.is_empty()).then_some(described)
}
