//! What a request locks and reports, and whether it is admitted.

use ovn_lb_testkit::id;

use crate::stage::*;

/// The provisioning statuses in order. Objects go by the numbers in their ids.
pub fn summary(records: &[Record]) -> String {
    let number = |record: &Record| record.object.uuid().to_string()[33..].to_owned();
    let parts = records.iter().filter_map(|record| Some(format!("{}={}", number(record), record.provisioning?)));
    parts.collect::<Vec<_>>().join(" ").replace("=ACTIVE", "")
}

#[test]
fn a_report_releases_every_lock_and_names_every_deleted_child() {
    let (listener, pool, monitor) = (ListenerId(id(202)), PoolId(id(301)), tcp_monitor(MONITOR, Timing::default()));
    let all_deleted = "411=DELETED 412=DELETED 413=DELETED 500=DELETED 300=DELETED";
    let cases = [
        (
            Change::CreateLoadBalancer(Box::new(web())),
            "411 412 300 200 100",
            "411=ERROR 412=ERROR 300=ERROR 200=ERROR 100=ERROR",
        ),
        (Change::UpdateLoadBalancer { enabled: Some(false) }, "100", "100=ERROR"),
        (Change::Failover, "100", "100=ERROR"),
        (
            Change::DeleteLoadBalancer([Object::Member(THIRD)].into()),
            &format!("{all_deleted} 200=DELETED 201=DELETED 100=DELETED"),
            "411=ERROR 412=ERROR 413=ERROR 500=ERROR 300=ERROR 200=ERROR 201=ERROR 100=ERROR",
        ),
        (Change::CreateListener(listener, Listener::new(Protocol::Tcp, 82, Some(POOL))), "202 100", "202=ERROR 100"),
        (Change::UpdateListener(LISTENER, ListenerUpdate::default()), "200 100", "200=ERROR 100"),
        (Change::DeleteListener(LISTENER), "200=DELETED 100", "200=ERROR 100"),
        (Change::CreatePool(pool, Pool::new(Protocol::Tcp), None), "301 100", "301=ERROR 100"),
        (Change::CreatePool(pool, Pool::new(Protocol::Tcp), Some(LISTENER)), "301 200 100", "301=ERROR 200 100"),
        (Change::UpdatePool(POOL, PoolUpdate::default()), "300 200 201 100", "300=ERROR 200 201 100"),
        (
            Change::DeletePool(POOL, [Object::Member(THIRD)].into()),
            &format!("{all_deleted} 200 201 100"),
            "411=ERROR 412=ERROR 413=ERROR 500=ERROR 300=ERROR 200 201 100",
        ),
        (Change::CreateMember(POOL, THIRD, member(BACK, 13)), "413 300 200 201 100", "413=ERROR 300 200 201 100"),
        (
            Change::UpdateMember(POOL, FIRST, MemberUpdate::default()),
            "411 300 200 201 100",
            "411=ERROR 300 200 201 100",
        ),
        (Change::DeleteMember(POOL, FIRST), "411=DELETED 300 200 201 100", "411=ERROR 300 200 201 100"),
        (
            replace_members(POOL, [(SECOND, member(BACK, 12)), (THIRD, member(BACK, 13))].into()),
            "411=DELETED 412 413 300 200 201 100",
            "411=ERROR 412=ERROR 413=ERROR 300 200 201 100",
        ),
        (Change::SetMonitor(POOL, monitor), "500 300 200 201 100", "500=ERROR 300 200 201 100"),
        (Change::DeleteMonitor(POOL, MONITOR), "500=DELETED 300 200 201 100", "500=ERROR 300 200 201 100"),
    ];
    let mut base = monitored();
    base.listeners.insert(ListenerId(id(201)), Listener::new(Protocol::Tcp, 81, Some(POOL)));
    let mut world = Stage::new();
    let shown = world.render(&base).statuses;
    for (change, success, failure) in cases {
        let Applied { spec, locks, .. } = change.apply(LB, Some(base.clone())).unwrap();
        let now = spec.map(|spec| world.render(&spec).statuses).unwrap_or_default();
        let report = locks.success(&shown, &now, &[].into());
        assert_eq!((&*summary(&report), &*summary(&locks.failure())), (success, failure), "{change:?}");
        let mut told = shown.clone();
        told.extend(report.iter().filter_map(|record| Some((record.object, record.operating?))));
        assert_eq!(changed_statuses(&told, &now), [], "{change:?}");
    }
}

#[test]
fn only_what_the_request_changed_fails_for_want_of_a_probe_port() {
    let change = Change::CreateMember(POOL, THIRD, member(SIDE, 13));
    let impaired = [Object::Member(THIRD), Object::Monitor(MONITOR)].into();
    let report = change.apply(LB, Some(monitored())).unwrap().locks.success(&[].into(), &[].into(), &impaired);
    assert_eq!(summary(&report), "413=ERROR 300 200 100");
}

#[test]
fn a_second_attempt_still_reports_what_the_first_deleted() {
    let change = Change::DeletePool(POOL, [].into());
    let first = change.apply(LB, Some(web())).unwrap();
    let mut locks = change.apply(LB, first.spec).unwrap().locks;
    locks.merge(first.locks);
    assert_eq!(
        summary(&locks.success(&[].into(), &[].into(), &[].into())),
        "411=DELETED 412=DELETED 300=DELETED 200 100"
    );
}

#[test]
fn a_change_to_an_unknown_object_names_it() {
    let (pool, listener) = (PoolId(id(399)), ListenerId(id(299)));
    let cases = [
        (Change::CreateMember(pool, THIRD, member(BACK, 13)), Object::Pool(pool)),
        (Change::CreateListener(listener, Listener::new(Protocol::Tcp, 81, Some(pool))), Object::Pool(pool)),
        (Change::CreatePool(pool, Pool::new(Protocol::Tcp), Some(listener)), Object::Listener(listener)),
        (Change::UpdateMember(POOL, THIRD, MemberUpdate::default()), Object::Member(THIRD)),
    ];
    for (change, object) in cases {
        assert_eq!(change.apply(LB, Some(web())), Err(UnknownObject(object)));
    }
}

fn bare(mut member: Member) -> Member {
    member.subnet = None;
    member
}

#[test]
fn a_batch_that_names_no_subnet_keeps_the_members_own() {
    let change = replace_members(POOL, [(FIRST, bare(member(BACK, 11))), (SECOND, member(BACK, 12))].into());
    assert_eq!(change.apply(LB, Some(web())).unwrap().spec, Some(web()));
}

#[test]
fn members_are_admitted_if_they_can_be_reached() {
    let create = |member| Change::CreateMember(POOL, THIRD, member);
    let batch = |id, member| replace_members(POOL, [(id, member)].into());
    let nulled = Change::ReplaceMembers {
        pool: POOL,
        members: [(FIRST, bare(member(BACK, 11)))].into(),
        without_subnet: [FIRST].into(),
    };
    let to_check = |networks: &[u64]| Ok(networks.iter().copied().map(subnet).collect());
    let cases = [
        ("Octavia has checked the subnet", create(member(SIDE, 13)), to_check(&[])),
        ("nested", Change::CreateLoadBalancer(Box::new(web())), to_check(&[BACK])),
        ("new in a batch", batch(THIRD, member(SIDE, 13)), to_check(&[SIDE])),
        ("moved by a batch", batch(FIRST, member(SIDE, 11)), to_check(&[SIDE])),
        ("kept by a batch", batch(FIRST, bare(member(BACK, 11))), to_check(&[])),
        ("on the VIP's subnet", batch(THIRD, member(FRONT, 13)), to_check(&[])),
        ("in the VIP's range", create(bare(member(FRONT, 13))), to_check(&[])),
        ("made null by a batch", nulled, to_check(&[])),
        ("behind the VIP's router", create(bare(member(BACK, 13))), to_check(&[])),
        ("on no subnet of that router", create(bare(member(ISLAND, 13))), Err("subnet_id")),
        ("of another family", create(member6(BACK, 13)), Err("IP version")),
    ];
    let mut world = Stage::new();
    for (name, change, expected) in cases {
        match (admit(&change, Base::Rows(Some(&web())), &world.context()), expected) {
            (Admission::Refused(refusal), Err(word)) => assert!(refusal.to_string().contains(word), "{refusal}"),
            (found, expected) => assert_eq!(Ok(found), expected.map(Admission::Accepted), "{name}"),
        }
    }

    let change = create(bare(member(FRONT, 13)));
    assert_eq!(admit(&change, Base::Rows(None), &world.context()), Admission::ASK_OCTAVIA);
    let unmarked = edited(web(), |spec| spec.vip.subnet = None);
    assert_eq!(admit(&change, Base::Rows(Some(&unmarked)), &world.context()), Admission::ASK_OCTAVIA);
    assert!(matches!(admit(&change, Base::Octavia(&unmarked), &world.context()), Admission::Refused(_)));
    assert_eq!(admit(&Change::Failover, Base::Rows(None), &world.context()), Admission::Accepted([].into()));
    world.cloud.remove_subnet(subnet(FRONT).0);
    assert_eq!(
        admit(&change, Base::Rows(Some(&web())), &world.context()),
        Admission::Ask(Question::Subnet(subnet(FRONT)))
    );
}

#[test]
fn a_new_pool_must_fit_its_listener() {
    let mut world = Stage::new();
    for (protocol, listener, objection) in [
        (Protocol::Tcp, LISTENER, None),
        (Protocol::Udp, LISTENER, Some("a udp pool behind the tcp listener")),
        (Protocol::Tcp, ListenerId(id(299)), Some("another load balancer's")),
    ] {
        let change = Change::CreatePool(PoolId(id(301)), Pool::new(protocol), Some(listener));
        let verdicts = [Base::Rows(Some(&web())), Base::Octavia(&web())].map(|it| admit(&change, it, &world.context()));
        match (verdicts, objection) {
            ([Admission::Accepted(_), Admission::Accepted(_)], None) => {}
            ([Admission::Ask(Question::Octavia(Source::GetSocket)), Admission::Refused(why)], Some(text))
                if why.to_string().contains(text) => {}
            other => panic!("{other:?}"),
        }
    }
}
