//! Decides where a sink goes on in a partition, from what its destination and its consumer group hold.

use std::collections::BTreeMap;

use acequia_log::{GroupOffset, Log};
use acequia_sdk::{Error, Offset, Position, Result, TopicId, TopicPartition};

/// Starts the metadata of a group offset that a worker wrote. The 1 is the format, and the topic's id follows.
const MARK: &str = "acequia:1:";

/// The same for the offset at which `start` made a sink begin. Nothing was delivered before it.
const START_MARK: &str = "acequia-start:1:";

pub(crate) fn marked_as_start(position: Position) -> GroupOffset {
    GroupOffset { next: position.next, metadata: format!("{START_MARK}{}", position.topic_id.0) }
}

pub(crate) fn marked(position: Position) -> GroupOffset {
    GroupOffset { next: position.next, metadata: format!("{MARK}{}", position.topic_id.0) }
}

/// What is known of one partition when it is assigned.
pub(crate) struct Known<'a> {
    pub partition: &'a TopicPartition,
    pub topic_id: TopicId,
    pub stores_positions: bool,
    pub in_destination: Option<Position>,
    pub in_group: Option<&'a GroupOffset>,
}

/// The offset to resume at, or `None` if this sink has not begun the partition.
pub(crate) fn resume_offset(known: &Known<'_>) -> Result<Option<Offset>> {
    let partition = known.partition;
    let (next, is_same_topic) = match (known.in_destination, known.in_group) {
        (None, None) => return Ok(None),
        (Some(position), _) => (position.next, position.topic_id == known.topic_id),
        (None, Some(offset)) if offset.metadata.starts_with(START_MARK) => {
            let in_this_topic = marked_as_start(Position { topic_id: known.topic_id, next: offset.next });
            return Ok((*offset == in_this_topic).then_some(offset.next));
        }
        // Another consumer left this offset, and the sink takes over from it.
        (None, Some(offset)) if !offset.metadata.starts_with(MARK) => (offset.next, true),
        (None, Some(offset)) if known.stores_positions => {
            let cause = format!(
                "{partition} was delivered up to offset {}, but the destination has no trace of it",
                offset.next
            );
            return Err(Error::needs_operator(cause)
                .hint("restore the destination, or give the sink a new `name` to deliver everything again"));
        }
        (None, Some(offset)) => {
            (offset.next, *offset == marked(Position { topic_id: known.topic_id, next: offset.next }))
        }
    };
    if !is_same_topic {
        let cause = format!(
            "the sink's position in {partition} belongs to an earlier topic of that name, or to another data directory"
        );
        return Err(Error::needs_operator(cause)
            .hint("give the sink a new `name` or an empty destination to deliver this topic from its start"));
    }
    Ok(Some(next))
}

/// Where a `read_committed` reader finds the end of each partition of the chosen topics.
pub(crate) async fn ends(log: &dyn Log, is_chosen: impl Fn(&str) -> bool) -> Result<BTreeMap<TopicPartition, Offset>> {
    let mut ends = BTreeMap::new();
    for topic in log.topics().await? {
        for index in (0..topic.partitions).filter(|_| is_chosen(&topic.name)) {
            let partition = TopicPartition::new(topic.name.clone(), index);
            let end = log.offset_at(&partition, i64::MAX).await?;
            ends.insert(partition, end);
        }
    }
    Ok(ends)
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const TOPIC: TopicId = TopicId(Uuid::from_u128(1));
    const EARLIER_TOPIC: TopicId = TopicId(Uuid::from_u128(2));

    fn at(topic_id: TopicId, next: i64) -> Position {
        Position { topic_id, next: Offset(next) }
    }

    fn resume(
        stores_positions: bool,
        in_destination: Option<Position>,
        in_group: Option<GroupOffset>,
    ) -> Result<Option<i64>> {
        let partition = &TopicPartition::new("t", 0);
        let known = Known { partition, topic_id: TOPIC, stores_positions, in_destination, in_group: in_group.as_ref() };
        resume_offset(&known).map(|offset| offset.map(|offset| offset.0))
    }

    #[test]
    fn the_destination_wins_over_the_group_in_both_directions() {
        assert_eq!(resume(true, Some(at(TOPIC, 9)), Some(marked(at(TOPIC, 5)))), Ok(Some(9)));
        assert_eq!(resume(true, Some(at(TOPIC, 3)), Some(marked(at(TOPIC, 5)))), Ok(Some(3)));
        assert_eq!(resume(true, None, None), Ok(None));
    }

    #[test]
    fn an_unmarked_offset_is_taken_over_and_a_marked_one_needs_its_destination() {
        assert_eq!(resume(true, None, Some(GroupOffset { next: Offset(7), metadata: String::new() })), Ok(Some(7)));
        assert!(resume(true, None, Some(marked(at(TOPIC, 7)))).unwrap_err().cause().contains("no trace"));
        assert_eq!(resume(false, None, Some(marked(at(TOPIC, 7)))), Ok(Some(7)));
    }

    #[test]
    fn a_start_holds_only_in_its_own_topic() {
        assert_eq!(resume(true, None, Some(marked_as_start(at(TOPIC, 7)))), Ok(Some(7)));
        assert_eq!(resume(true, None, Some(marked_as_start(at(EARLIER_TOPIC, 7)))), Ok(None));
    }

    #[test]
    fn a_position_in_an_earlier_topic_stops_the_sink() {
        let earlier = at(EARLIER_TOPIC, 7);
        for outcome in [resume(true, Some(earlier), None), resume(false, None, Some(marked(earlier)))] {
            assert!(outcome.unwrap_err().cause().contains("earlier topic"));
        }
    }
}
