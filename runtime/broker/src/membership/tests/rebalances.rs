//! Joining, syncing, leaving and timing out.

use GroupError::*;
use GroupState::*;

use super::*;
use crate::membership::settings::{GROUP_MAX_BYTES, PROTOCOLS_MAX};

#[test]
fn assignments_are_handed_out_only_once_they_are_durable() {
    let mut rig = Rig::new();
    let [a] = rig.settle([plain("")]);
    let mut second = rig.join(plain(""));
    assert_eq!(rig.heartbeat(&a, 1), Err(RebalanceInProgress));
    assert_eq!(rig.sync(&a, 1, &[]).try_recv().unwrap(), Err(RebalanceInProgress));
    let ((_, led), (b, followed)) = (joined(&mut rig.join(plain(&a))), joined(&mut second));
    assert_eq!((led.generation, &led.leader, led.members.len(), followed.members.len()), (2, &a, 2, 0));

    let mut replies = [rig.sync(&b, 2, &[]), rig.sync(&a, 2, std::slice::from_ref(&b))];
    assert!(replies.iter().all(Receiver::is_empty) && rig.heartbeat(&b, 2).is_ok());
    rig.flush();
    assert_eq!(replies.each_mut().map(|reply| reply.try_recv().unwrap().unwrap().assignment), [&*b, ""]);
    assert_eq!((rig.heartbeat(&a, 1), rig.heartbeat("other", 2)), (Err(IllegalGeneration), Err(UnknownMemberId)));
}

#[test]
fn an_assignment_that_cannot_be_stored_starts_another_rebalance() {
    let mut rig = Rig::new();
    let (a, _) = joined(&mut rig.join(plain("")));
    let mut reply = rig.sync(&a, 1, &[]);
    rig.fail_writes();
    assert_eq!((reply.try_recv().unwrap(), rig.state()), (Err(CoordinatorNotAvailable), (PreparingRebalance, 1, 1)));
}

#[test]
fn an_earlier_generations_write_does_not_release_a_later_assignment() {
    let mut rig = Rig::new();
    let (a, _) = joined(&mut rig.join(plain("")));
    let mut overtaken = rig.sync(&a, 1, &[]);
    let earlier = rig.coordinator.take_writes().remove(0);
    rig.join(request(&a, &["range", "sticky"]));
    let reply = rig.sync(&a, 2, &[]);
    rig.coordinator.handle_written(&earlier.ticket, Ok(()), rig.now);
    assert_eq!((overtaken.try_recv().unwrap(), reply.is_empty()), (Err(RebalanceInProgress), true));
    rig.flush();
    assert_eq!(rig.state(), (Stable, 2, 1));
}

#[test]
fn a_rebalance_waits_for_an_invited_member_until_its_session_would_end() {
    for comes_back in [true, false] {
        let mut rig = Rig::new();
        let [a] = rig.settle([plain("")]);
        let invited = rig.join(Join { can_rejoin_with_id: true, ..plain("") }).try_recv().unwrap();
        assert_eq!((invited.outcome, rig.state()), (Err(MemberIdRequired), (Stable, 1, 1)));
        let mut reply = rig.join(plain(&a));
        rig.wait(SESSION_MS - 1);
        assert!(reply.is_empty());
        if comes_back {
            rig.join(plain(&invited.member_id));
        }
        rig.wait(1);
        assert_eq!(joined(&mut reply).1.members.len(), 1 + usize::from(comes_back));
    }
}

#[test]
fn a_silent_member_goes_at_its_deadline_and_another_leads() {
    let mut rig = Rig::new();
    let [silent, live] = rig.settle([plain(""), plain("")]);
    rig.wait_alive(SESSION_MS - 1, &[&live], 2);
    assert_eq!(rig.state(), (Stable, 2, 2));
    rig.wait(1);
    assert_eq!((rig.heartbeat(&silent, 2), rig.heartbeat(&live, 2)), (Err(UnknownMemberId), Err(RebalanceInProgress)));
    assert_eq!(joined(&mut rig.join(plain(&live))).1.leader, live);
}

#[test]
fn a_member_that_beats_but_does_not_join_goes_at_the_rebalance_timeout() {
    let mut rig = Rig::new();
    let [a, slow] = rig.settle([plain(""), plain("")]);
    let mut reply = rig.join(plain(&a));
    rig.wait_alive(REBALANCE_MS - 1, &[&slow], 2);
    assert!(reply.is_empty());
    rig.wait(1);
    assert_eq!((joined(&mut reply).1.members.len(), rig.heartbeat(&slow, 2)), (1, Err(UnknownMemberId)));
}

#[test]
fn a_member_that_joins_but_never_syncs_goes_at_the_rebalance_timeout() {
    for leader_syncs in [true, false] {
        let mut rig = Rig::new();
        let [a, b] = rig.settle([plain(""), plain("")]);
        rig.join(plain(&a));
        rig.join(plain(&b));
        let (syncs, idles) = if leader_syncs { (&a, &b) } else { (&b, &a) };
        let mut reply = rig.sync(syncs, 3, &[]);
        rig.wait_alive(REBALANCE_MS, &[&a, &b], 3);
        assert_eq!((rig.state(), rig.heartbeat(idles, 3)), ((PreparingRebalance, 3, 1), Err(UnknownMemberId)));
        assert_eq!(reply.try_recv().unwrap().is_ok(), leader_syncs);
    }
}

#[test]
fn a_first_join_is_given_up_after_five_minutes() {
    let (mut rig, mut patient) = (Rig::new(), plain(""));
    patient.profile.rebalance_timeout_ms = 3_600_000;
    let [a] = rig.settle([patient]);
    let mut reply = rig.join(plain(""));
    rig.wait_alive(300_000, &[&a], 1);
    assert_eq!(reply.try_recv().unwrap(), JoinReply { member_id: "".into(), outcome: Err(UnknownMemberId) });
}

#[test]
fn only_the_leader_or_new_metadata_makes_a_rejoin_a_rebalance() {
    let mut rig = Rig::new();
    let [a, b] = rig.settle([plain(""), plain("")]);
    assert_eq!((joined(&mut rig.join(plain(&b))).1.generation, rig.state()), (2, (Stable, 2, 2)));
    rig.join(plain(&a));
    rig.join(plain(&b));
    assert_eq!((joined(&mut rig.join(plain(&a))).1.members.len(), rig.state()), (2, (CompletingRebalance, 3, 2)));
    let mut changed = plain(&b);
    changed.profile.protocols[0].metadata = "other".into();
    let mut first_try = rig.join(changed.clone());
    let second_try = rig.join(changed);
    assert_eq!((first_try.try_recv().unwrap().outcome, second_try.is_empty()), (Err(RebalanceInProgress), true));
}

#[test]
fn the_protocol_is_the_most_favoured_of_those_that_all_offer() {
    let mut rig = Rig::new();
    let connect = |protocols| Join { protocol_type: "connect".into(), ..request("", protocols) };
    rig.settle([connect(&["x", "a", "b"]), connect(&["x", "b", "a", "b"]), connect(&["y", "b", "a"])]);
    assert_eq!(rig.coordinator.describe(GROUP).unwrap().protocol.as_deref(), Some("b"));
    for join in [connect(&["x"]), connect(&[]), request("", &["a"])] {
        assert_eq!(rig.refusal(join), InconsistentGroupProtocol);
    }
}

#[test]
fn the_initial_delay_is_repeated_while_members_keep_coming() {
    let mut rig = Rig::with(GroupSettings { initial_rebalance_delay_ms: 3000, ..GroupSettings::default() });
    let mut first = rig.join(plain(""));
    rig.wait(2000);
    rig.join(plain(""));
    rig.wait(3999);
    assert!(first.is_empty());
    rig.wait(1);
    assert_eq!(joined(&mut first).1.members.len(), 2);
}

#[test]
fn joins_past_a_limit_are_refused_and_leave_no_group_behind() {
    let mut rig = Rig::with(GroupSettings { members_max: 1, ..GroupSettings::default() });
    let mut refusal = |change: fn(&mut Profile)| {
        let mut join = plain("");
        change(&mut join.profile);
        rig.refusal(join)
    };
    assert_eq!(refusal(|profile| profile.session_timeout_ms = 5999), InvalidSessionTimeout);
    assert_eq!(refusal(|profile| profile.session_timeout_ms = 1_800_001), InvalidSessionTimeout);
    assert_eq!(refusal(|profile| profile.instance_id = Some("i".repeat(1 << 15).into())), InvalidRequest);
    assert_eq!(refusal(|profile| profile.protocols[0].metadata = vec![0; GROUP_MAX_BYTES].into()), GroupMaxSizeReached);
    assert_eq!(rig.refusal(request("", &["p"; PROTOCOLS_MAX + 1])), InvalidRequest);
    assert_eq!((rig.refusal(plain("unknown")), rig.coordinator.list()), (UnknownMemberId, Vec::new()));
    let [a] = rig.settle([plain("")]);
    assert_eq!(rig.refusal(plain("")), GroupMaxSizeReached);

    rig.join(plain(&a));
    let sync = Sync { assignments: vec![(a.clone(), vec![0; GROUP_MAX_BYTES].into())], ..Sync::default() };
    let mut reply = rig.coordinator.sync(member(&a, 2), sync, rig.now).unwrap();
    assert_eq!(reply.try_recv().unwrap(), Err(AssignmentTooLarge));
}

#[test]
fn a_stable_group_outlasts_a_restart_without_a_rebalance() {
    let mut rig = Rig::new();
    let [a, b] = rig.settle([plain(""), plain("")]);
    let before = rig.coordinator.describe(GROUP);
    rig.wait(SESSION_MS - 1);
    rig.restart();
    rig.wait(SESSION_MS - 1);
    assert_eq!((rig.coordinator.describe(GROUP), rig.heartbeat(&a, 2)), (before, Ok(())));
    assert_eq!(rig.sync(&b, 2, &[]).try_recv().unwrap().unwrap().assignment, *b);

    rig.settings.members_max = 1;
    rig.restart();
    let mut reply = rig.join(plain(&b));
    assert_eq!((rig.refusal(plain(&a)), joined(&mut reply).1.members.len()), (GroupMaxSizeReached, 1));
}

#[test]
fn once_the_last_member_has_left_the_group_goes_and_no_timer_is_left() {
    let mut rig = Rig::new();
    let [a] = rig.settle([plain("")]);
    rig.leave(&a);
    rig.restart();
    assert_eq!(rig.state(), (Empty, 2, 0));
    rig.wait(2 * rig.settings.offsets_retention_check_ms);
    assert_eq!((rig.coordinator.list(), rig.coordinator.wake_ms()), (Vec::new(), None));
    rig.restart();
    assert_eq!((rig.coordinator.list(), rig.coordinator.wake_ms()), (Vec::new(), None));
}
