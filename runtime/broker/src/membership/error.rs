//! Why a request about a group is refused. Each case carries Kafka's error code as its value.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(i16)]
pub enum GroupError {
    /// `UNKNOWN_SERVER_ERROR`, which is Kafka's answer to an assignment that it cannot store.
    #[error("the group's assignment is too large to store")]
    AssignmentTooLarge = -1,
    #[error("the offset's metadata is too long")]
    OffsetMetadataTooLarge = 12,
    /// Storage did not take the write, or may not have. Clients try again.
    #[error("the group's state cannot be stored")]
    CoordinatorNotAvailable = 15,
    #[error("the group is in another generation")]
    IllegalGeneration = 22,
    #[error("the group's members use other protocols")]
    InconsistentGroupProtocol = 23,
    #[error("a group id has 1 to 32767 bytes")]
    InvalidGroupId = 24,
    #[error("the group has no such member")]
    UnknownMemberId = 25,
    #[error("the session timeout is outside the broker's bounds")]
    InvalidSessionTimeout = 26,
    #[error("the group is rebalancing")]
    RebalanceInProgress = 27,
    #[error("the commit is too large")]
    InvalidCommitOffsetSize = 28,
    #[error("a name is too long, or there are too many protocols")]
    InvalidRequest = 42,
    /// `POLICY_VIOLATION`.
    #[error("the broker holds as many groups or offsets as it can; delete the groups that are not used")]
    BrokerFull = 44,
    #[error("the group is in use")]
    NonEmptyGroup = 68,
    #[error("the group does not exist")]
    GroupIdNotFound = 69,
    #[error("the member has to join again, with the id that it was given")]
    MemberIdRequired = 79,
    #[error("the group is full")]
    GroupMaxSizeReached = 81,
    #[error("a newer member has taken over this instance id")]
    FencedInstanceId = 82,
    #[error("the group is subscribed to the topic")]
    GroupSubscribedToTopic = 86,
    #[error("an open transaction has an offset for this partition")]
    UnstableOffsetCommit = 88,
}

impl GroupError {
    pub fn code(self) -> i16 {
        self as i16
    }
}
