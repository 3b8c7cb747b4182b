use tidegate_core::SECOND;
use tidegate_core::surge::{Arrival, Bounds, Claimant, Concurrency, QueueTerms, Shed, Slot, Turnstile};

use crate::world::Demand::{Connections, Rate};
use crate::world::Work::{Constant, Exponential, Mix};
use crate::world::{Crowd, MS, World};

/// How much more of the upstream's time the first crowd gets than the second.
fn ratio(workers: usize, concurrency: Concurrency, crowds: [Crowd; 2]) -> f64 {
    let mut world = World::new(1, workers, concurrency);
    crowds.into_iter().for_each(|crowd| _ = world.add(crowd));
    world.run(20);
    let span = world.run(60);
    world.goodput(Some(0), &span, 60 * SECOND) / world.goodput(Some(1), &span, 60 * SECOND)
}

#[test]
fn equal_clients_get_equal_shares_whatever_their_connections() {
    for work in [Constant(20 * MS), Exponential(20 * MS)] {
        let crowds = [500, 5].map(|count| Crowd::new(Connections(count), work));
        for (workers, concurrency) in [4, 8, 10]
            .map(|slots| (slots, Concurrency::Fixed(slots)))
            .into_iter()
            .chain([3, 6].map(|workers| (workers, Concurrency::Adaptive(Bounds::default()))))
        {
            let ratio = ratio(workers, concurrency, crowds);
            assert!((0.9..1.1).contains(&ratio), "{work:?} {concurrency:?} {ratio}");
        }
        assert!(ratio(8, Concurrency::Unlimited, crowds) > 50.0);
    }
}

#[test]
fn slow_requests_win_nothing() {
    let crowds = [Exponential(300 * MS), Exponential(5 * MS)].map(|work| Crowd::new(Connections(50), work));
    let shared = ratio(8, Concurrency::Fixed(8), crowds);
    assert!((0.9..1.1).contains(&shared), "{shared}");
    assert!(ratio(8, Concurrency::Unlimited, crowds) > 20.0);
}

#[test]
fn priorities_weigh_and_no_crowd_dilutes_a_higher_one() {
    let flood =
        |priority, clients| Crowd { priority, clients, ..Crowd::new(Rate(1000.0, 1), Exponential(20 * MS)) };
    for (paying, free, expected) in [(1, 1, 4.0), (1, 100_000, 4.0), (3, 1, 12.0)] {
        let ratio = ratio(8, Concurrency::Fixed(8), [flood(4, paying), flood(1, free)]);
        assert!((0.85..1.15).contains(&(ratio / expected)), "{paying} {free} {ratio}");
    }
}

#[test]
fn a_light_client_is_served_beside_a_stream_of_strangers_of_its_own_priority() {
    let mut world = World::new(1, 8, Concurrency::Fixed(8));
    world.add(Crowd::new(Connections(1), Constant(20 * MS)));
    world.add(Crowd { clients: u32::MAX.into(), ..Crowd::new(Connections(100), Constant(20 * MS)) });
    let span = world.run(60);
    assert!(world.experience(0, &span).0 > 0.98 && world.experience(0, &span).1 < SECOND);
}

#[test]
fn after_a_hundred_thousand_disorderly_requests_every_slot_and_place_is_free() {
    for concurrency in [Concurrency::Fixed(16), Concurrency::Adaptive(Bounds { min: 2, max: 64 })] {
        let mut world = World::new(7, 16, concurrency);
        world.turnstile.configure(0, concurrency, QueueTerms { size: Some(100), wait: Some(200 * MS) });
        (world.timeout, world.resets) = (Some(150 * MS), 0.05);
        for priority in [0, 1, 10] {
            let crowd = Crowd::new(Rate(400.0, 40), Mix(5 * MS, 200 * MS, 0.1));
            world.add(Crowd { priority, clients: 30, patience: Some(600 * MS), ..crowd });
        }
        while world.arrivals() < 100_000 {
            world.run(1);
        }
        world.crowds.iter_mut().for_each(|crowd| crowd.demand = Connections(0));
        world.run(60);
        let occupancy = world.turnstile.occupancy();
        assert_eq!((occupancy.in_flight, occupancy.queued), (0, 0));
        assert!(occupancy.shed.iter().all(|count| *count > 0), "{occupancy:?}");
    }
}

/// One slot, which is taken, and a mean response time of a second.
fn busy(size: usize, wait: u64) -> (Turnstile<&'static str>, Slot) {
    let mut turnstile = Turnstile::default();
    let terms = QueueTerms { size: Some(size), wait: Some(wait * SECOND) };
    turnstile.configure(0, Concurrency::Fixed(1), terms);
    let Arrival::Admitted(first) = arrive(&mut turnstile, "z", 0) else { panic!() };
    turnstile.release(SECOND, first);
    let Arrival::Admitted(slot) = turnstile.arrive(SECOND, Claimant::default(), || "") else { panic!() };
    (turnstile, slot)
}

/// The first letter of `name` is the client.
fn arrive(turnstile: &mut Turnstile<&'static str>, name: &'static str, priority: u32) -> Arrival {
    turnstile.arrive(0, Claimant { client: name.as_bytes()[0].into(), priority }, || name)
}

fn order(mut turnstile: Turnstile<&'static str>, slot: Slot) -> Vec<&'static str> {
    let (mut slot, mut now, mut served) = (Some(slot), SECOND, Vec::new());
    while let Some(done) = slot.take() {
        now += SECOND;
        turnstile.release(now, done);
        if let Some((name, turn)) = turnstile.next_turn(now) {
            served.push(name);
            slot = turn.ok();
        }
    }
    served
}

#[test]
fn each_client_is_served_in_order_and_those_who_leave_are_forgotten() {
    let (mut turnstile, slot) = busy(10, 100);
    let arrivals = ["a1", "a2", "a3", "a4", "b1", "b2"].map(|name| arrive(&mut turnstile, name, 1));
    let Arrival::Queued { ticket, .. } = arrivals[1] else { panic!() };
    assert_eq!([turnstile.leave(ticket), turnstile.leave(ticket)], [Some("a2"), None]);
    assert_eq!(order(turnstile, slot), ["a1", "b1", "a3", "b2", "a4"]);
}

#[test]
fn a_full_queue_sheds_the_lowest_priority_and_its_heaviest_client_first() {
    let (mut turnstile, _slot) = busy(5, 100);
    for (name, priority) in [("p1", 5), ("a1", 1), ("a2", 1), ("a3", 1), ("b1", 1)] {
        arrive(&mut turnstile, name, priority);
    }
    let mut loser = |name, priority| match arrive(&mut turnstile, name, priority) {
        Arrival::Shed(reason) => (name, Some(reason)),
        _ => turnstile.next_turn(0).map(|(name, turn)| (name, turn.err())).unwrap(),
    };
    assert_eq!(loser("a4", 1), ("a4", Some(Shed::QueueFull)));
    assert_eq!(loser("n1", 0), ("n1", Some(Shed::QueueFull)));
    assert_eq!(loser("c1", 1), ("a3", Some(Shed::Displaced)));
    assert_eq!(loser("p2", 5), ("a2", Some(Shed::Displaced)));
}

#[test]
fn a_wait_that_cannot_be_met_is_judged_by_the_clients_own_place() {
    let (mut turnstile, _slot) = busy(100, 5);
    let mut is_refused =
        |name, priority| matches!(arrive(&mut turnstile, name, priority), Arrival::Shed(Shed::WaitTooLong));
    assert_eq!((0..20).filter(|_| !is_refused("a", 1)).count(), 6);
    assert!(!is_refused("b", 1) && !is_refused("p", 10) && !is_refused("p", 10) && is_refused("a", 1));
}

#[test]
fn a_changed_limit_still_counts_the_requests_in_flight() {
    let mut turnstile = Turnstile::default();
    let slots = [(); 3].map(|()| arrive(&mut turnstile, "a", 1));
    turnstile.configure(0, Concurrency::Fixed(2), QueueTerms::default());
    arrive(&mut turnstile, "b", 1);
    let turns = slots.map(|arrival| {
        let Arrival::Admitted(slot) = arrival else { panic!() };
        turnstile.release(1, slot);
        turnstile.next_turn(1).map(|(name, _)| name)
    });
    assert_eq!(turns, [None, Some("b"), None]);
}
