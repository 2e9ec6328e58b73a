//! Static members.

use GroupError::*;
use GroupState::*;

use super::*;

fn instance(instance_id: &str, member_id: &str) -> Join {
    let mut join = Join { can_rejoin_with_id: true, ..request(member_id, &["range", "sticky"]) };
    join.profile.instance_id = Some(instance_id.into());
    join
}

#[test]
fn a_successor_takes_over_without_a_rebalance_and_fences_its_predecessor() {
    let mut rig = Rig::new();
    let [_, old] = rig.settle([instance("a", ""), instance("b", "")]);
    let mut reply = rig.join(instance("b", ""));
    assert!(reply.is_empty());
    rig.flush();
    let (new, joined) = joined(&mut reply);
    assert_eq!((joined.generation, joined.skip_assignment, new.starts_with("b-")), (2, false, true));
    rig.restart();
    assert_eq!(rig.sync(&new, 2, &[]).try_recv().unwrap().unwrap().assignment, *old);

    let zombie = Caller { instance_id: Some("b"), ..member(&old, 2) };
    assert_eq!(rig.coordinator.heartbeat(zombie, rig.now), Err(FencedInstanceId));
    assert_eq!(
        (rig.commit(zombie, "t", 1), rig.refusal(instance("b", &old))),
        (Err(FencedInstanceId), FencedInstanceId)
    );
    assert_eq!((rig.refusal(instance("c", &new)), rig.state()), (UnknownMemberId, (Stable, 2, 2)));
}

#[test]
fn a_leaders_successor_skips_the_assignment_or_is_not_told_that_it_leads() {
    for can_skip in [true, false] {
        let mut rig = Rig::new();
        let [old] = rig.settle([instance("a", "")]);
        let mut reply = rig.join(Join { can_skip_assignment: can_skip, ..instance("a", "") });
        rig.flush();
        let (new, joined) = joined(&mut reply);
        let expected = if can_skip { (new, true, 1) } else { (old, false, 0) };
        assert_eq!((joined.leader, joined.skip_assignment, joined.members.len()), expected);
    }
}

#[test]
fn a_successor_causes_a_rebalance_if_the_protocol_changes_or_an_assignment_is_due() {
    let mut rig = Rig::new();
    rig.settle([instance("a", "")]);
    let mut reversed = instance("a", "");
    reversed.profile.protocols.reverse();
    let (second, outcome) = joined(&mut rig.join(reversed.clone()));
    assert_eq!((outcome.generation, &*outcome.protocol), (2, "sticky"));
    let mut waiting = rig.sync(&second, 2, &[]);
    assert_eq!(joined(&mut rig.join(reversed)).1.generation, 3);
    assert_eq!(waiting.try_recv().unwrap(), Err(FencedInstanceId));
}

#[test]
fn a_takeover_that_cannot_be_stored_is_refused() {
    let mut rig = Rig::new();
    rig.settle([instance("a", "")]);
    let mut reply = rig.join(instance("a", ""));
    rig.fail_writes();
    assert_eq!(reply.try_recv().unwrap().outcome, Err(CoordinatorNotAvailable));
    assert_eq!(joined(&mut rig.join(instance("a", ""))).1.generation, 2);
}

#[test]
fn a_static_member_that_misses_a_rebalance_stays_but_does_not_lead() {
    let mut rig = Rig::new();
    let [absent] = rig.settle([instance("a", "")]);
    let mut reply = rig.join(plain(""));
    rig.wait_alive(REBALANCE_MS, &[&absent], 1);
    let (id, joined) = joined(&mut reply);
    assert_eq!((joined.leader, joined.members.len()), (id, 2));
}

#[test]
fn a_batch_leaves_in_one_rebalance_with_an_outcome_each() {
    let mut rig = Rig::new();
    let [a, b, c] = rig.settle([instance("a", ""), instance("b", ""), plain("")]);
    let members = [("", Some("a")), (&*a, Some("b")), ("", Some("z")), ("", None), (&*c, None), (&*c, None)];
    let unknown = Err(UnknownMemberId);
    let expected = vec![Ok(()), Err(FencedInstanceId), unknown, unknown, Ok(()), unknown];
    assert_eq!(rig.coordinator.leave(GROUP, &members, rig.now), Ok(expected));
    assert_eq!(joined(&mut rig.join(instance("b", &b))).1.generation, 4);
}
