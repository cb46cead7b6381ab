//! What holds for every series of requests, and for any content of the rows.

use std::time::Duration;

use ovn_lb_testkit::{Columns, row};
use ovsdb_proto::{Datum, Updates};

use crate::generate::{Dice, check, render_with_ports, steps};
use crate::stage::*;

fn dual_stack() -> LoadBalancer {
    edited(monitored(), |spec| spec.additional_vips.extend([vip6(10)]))
}

fn request(world: &mut Stage, spec: &mut LoadBalancer, dice: &mut Dice) {
    let Some(change) = dice.change(spec) else { return };
    *spec = change.apply(LB, Some(spec.clone())).unwrap().spec.unwrap();
    assert_eq!(change.apply(LB, Some(spec.clone())).unwrap().spec.as_ref(), Some(&*spec), "{change:?} twice");
    render_with_ports(world, spec);
    world.converge(spec);
}

#[test]
fn each_request_takes_one_plan_and_decodes_to_its_spec() {
    let start = Stage::with(&dual_stack());
    check(24, steps(30), |steps| {
        let (mut world, mut spec) = (start.clone(), dual_stack());
        for mut dice in steps {
            request(&mut world, &mut spec, &mut dice);
            assert_eq!(world.decode(), Stored::Marked(spec.clone()));
        }
    });
}

#[test]
fn a_series_of_requests_gives_the_rows_of_its_last_spec() {
    let start = Stage::with(&dual_stack());
    check(24, steps(30), |steps| {
        let (mut world, mut spec) = (start.clone(), dual_stack());
        steps.into_iter().for_each(|mut dice| request(&mut world, &mut spec, &mut dice));
        let shares = world.shares();
        world.forget_history();
        world.converge(&spec);
        let gradual = world.picture();
        world.commit(&diff_deletion(&world.nb, LB));
        assert_eq!(world.picture(), [].into());
        world.converge(&spec);
        assert_eq!((gradual, shares), (world.picture(), world.shares()));
    });
}

#[test]
fn maintained_indexes_equal_rebuilt_ones() {
    let start = Stage::with(&dual_stack());
    check(24, steps(40), |steps| {
        let (mut world, mut spec) = (start.clone(), dual_stack());
        world.seen = (steps.len() % 2 == 0).then(|| world.cloud.clone());
        for mut dice in steps {
            match dice.below(8) {
                0 | 1 => request(&mut world, &mut spec, &mut dice),
                2 => world.probe(&[]),
                3 => drop(world.cloud.probe("10.0.2.11", true)),
                _ => dice.disturb(&mut world),
            }
        }
        world.sync();
        world.nb.update(Updates::from_json("{}"), Duration::from_secs(600)).unwrap();
        let (north, south) = (world.nb.clone(), world.knowledge.southbound.clone());
        world.reload();
        assert_eq!(north, world.nb);
        assert_eq!(south, world.knowledge.southbound);
    });
}

/// Text that is nearly right gets further into a parser than noise does.
fn garble(text: &str, dice: &mut Dice) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    let at = dice.below(characters.len() as u64 + 1) as usize;
    match dice.below(6) {
        0 => characters.truncate(at),
        1 => drop(characters.drain(at..characters.len().min(at + 1))),
        2 => characters.extend(format!(",{text}").chars()),
        3 => {
            return dice
                .of(["", "null", "[]", "{}", "-1", "99999999999999999999", "[::]:0", ":D", "4294967295"])
                .into();
        }
        _ => characters.insert(at, dice.of([',', ':', '_', '[', '"', '9', 'é', '\n'])),
    }
    characters.into_iter().collect()
}

fn damage(world: &mut Stage, dice: &mut Dice) {
    let (table, column) = dice.of([
        (TABLE, "external_ids"),
        (TABLE, "external_ids"),
        (TABLE, "external_ids"),
        (TABLE, "vips"),
        (TABLE, "ip_port_mappings"),
        (CHECKS, "external_ids"),
        (CHECKS, "options"),
    ]);
    let nb = &mut world.cloud.nb;
    let Some((uuid, found)) = dice.pick(nb.rows(table)).map(|(uuid, row)| (uuid, row.clone())) else { return };
    let Some((key, value)) = dice.pick(found.map(column)) else { return };
    match dice.below(8) {
        0 => nb.set_key(table, uuid, column, key, None),
        1 => nb.set_key(table, uuid, column, &garble(key, dice), Some(value)),
        2 if table == CHECKS => nb.update(table, uuid, row([("vip", garble(found.text("vip"), dice).into())])),
        2 => nb.update(table, uuid, row([("protocol", Datum::set(dice.of([None, Some("tcp"), Some("udp")])))])),
        3 => nb.set_key(table, uuid, column, MARKER, None),
        _ => nb.set_key(table, uuid, column, key, Some(&garble(value, dice))),
    }
}

#[test]
fn any_damage_is_survived_and_one_repair_undoes_it() {
    let spec = edited(dual_stack(), |spec| {
        add_dns(spec);
        server(spec, FIRST).weight = 3;
        listener(spec).allowed_cidrs.insert("10.0.0.0/8".parse().unwrap());
    });
    let start = Stage::with(&spec);
    check(200, steps(5), |steps| {
        let mut world = start.clone();
        steps.into_iter().for_each(|mut dice| damage(&mut world, &mut dice));
        let stored = world.decode();
        if let Stored::Marked(decoded) = &stored {
            assert_eq!(*decoded, spec, "the digest missed an edit");
        }
        world.mandate.authority = Authority::DerivedOnly;
        if let Some(spec) = stored.unverified_spec()
            && let Ok(wanted) = world.try_render(spec)
        {
            let plans = [diff(&world.nb, &wanted), world.plan_attachments(spec), bracket_mappings(&world.nb, LB)];
            for plan in plans {
                assert!(plan.findings().iter().all(|finding| !finding.to_string().contains('\n')));
                world.cloud.nb.clone().transact(&transaction([&plan])).unwrap();
            }
        }
        world.mandate.authority = Authority::Repair;
        world.converge(&spec);
        assert_eq!(world.decode(), Stored::Marked(spec.clone()));
        assert_eq!(world.shares(), start.shares());
        assert!(world.row().map("vips").keys().eq(start.row().map("vips").keys()));
    });
}
