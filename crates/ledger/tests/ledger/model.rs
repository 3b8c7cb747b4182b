//! Random calls, refunds, purchases and crashes, compared with plain sums of what callers were told.

use std::sync::Arc;

use fastrand::Rng;
use tidegate_ledger::{Denied, GroupBy, Labels, Ledger, Receipt, Reservation, Terms, UsageQuery};

use crate::site::*;

on_both!(the_ledger_matches_what_callers_were_told);

const INCLUDED: u64 = 150;
const CAP: u64 = 60;
const KEYS: [&str; 2] = ["k0", "k1"];

struct Account {
    id: String,
    terms: Arc<Terms>,
    cap: u64,
    bought: u64,
    /// By key.
    served: [u64; 2],
}

impl Account {
    fn left(&self) -> u64 {
        let spent = self.served.iter().sum();
        (INCLUDED + self.bought + self.cap).checked_sub(spent).expect("nothing is overspent")
    }
}

struct Node {
    ledger: Ledger,
    /// With the account.
    in_flight: Vec<(usize, Reservation)>,
    /// With the account, key and cost.
    estimates: Vec<(usize, usize, u64, Receipt)>,
}

struct World<'a> {
    site: &'a Site,
    random: Rng,
    nodes: Vec<Node>,
    accounts: Vec<Account>,
    /// Seconds until no dead node has a block.
    mourning: u64,
}

impl Node {
    async fn start(site: &Site) -> Self {
        Self { ledger: site.open().await, in_flight: Vec::new(), estimates: Vec::new() }
    }
}

/// A call that waits for a recall would otherwise take real ticks, and twenty of them if the holder is dead.
async fn hurried<T>(ledgers: &[Ledger], call: impl Future<Output = T>) -> T {
    let chores = async {
        for ledger in ledgers.iter().cycle() {
            ledger.maintain().await.unwrap();
        }
    };
    tokio::select! {
        biased;
        answer = call => answer,
        () = chores => unreachable!("a world has a node"),
    }
}

impl World<'_> {
    async fn step(&mut self, step: usize) {
        let Self { site, random, nodes, accounts, mourning } = self;
        let (is_alone, place, of) =
            (nodes.len() == 1, random.usize(..nodes.len()), random.usize(..accounts.len()));
        let ledgers = Vec::from_iter(nodes.iter().map(|node| node.ledger.clone()));
        let (node, key) = (&mut nodes[place], random.usize(..2));
        match random.u32(..100) {
            0..45 => {
                let (account, cost) = (&accounts[of], random.u64(1..6));
                let reserved: u64 =
                    node.in_flight.iter().filter(|held| held.0 == of).map(|held| held.1.cost()).sum();
                let answer =
                    hurried(&ledgers, node.ledger.reserve((&*account.id).into(), &account.terms, cost)).await;
                if is_alone {
                    let remaining = answer.as_ref().ok().and_then(|held| held.standing().remaining);
                    assert_eq!(remaining, (account.left() - reserved).checked_sub(cost));
                }
                match answer {
                    Ok(reservation) => node.in_flight.push((of, reservation)),
                    Err(denied) => assert!(matches!(denied, Denied::UsedUp { .. }), "{denied}"),
                }
            }
            45..85 if !node.in_flight.is_empty() => {
                let (of, reservation) = node.in_flight.swap_remove(random.usize(..node.in_flight.len()));
                let cost = reservation.cost();
                if random.u32(..8) > 0 {
                    let receipt =
                        node.ledger.record([reservation], Labels { key: KEYS[key], route: "" }).await;
                    node.estimates.push((of, key, cost, receipt.unwrap()));
                    accounts[of].served[key] += cost;
                }
            }
            85..90 if !node.estimates.is_empty() => {
                let (of, key, cost, receipt) =
                    node.estimates.swap_remove(random.usize(..node.estimates.len()));
                let actual = random.u64(..=cost);
                node.ledger.adjust(&receipt, |_| Some(actual)).await.unwrap();
                accounts[of].served[key] -= cost - actual;
            }
            90..92 => {
                node.ledger.add_credits(&accounts[of].id, "calls", 7, &step.to_string()).await.unwrap();
                accounts[of].bought += 7;
            }
            92 => {
                if random.bool() {
                    *mourning = 7;
                    node.ledger.crash().await
                } else {
                    node.ledger.close().await.unwrap()
                }
                *node = Node::start(site).await;
            }
            93..96 => {
                site.pass(2, &nodes.iter().map(|node| &node.ledger).collect::<Vec<_>>()).await;
                *mourning = mourning.saturating_sub(2);
                // Whatever sits idle on any node can now be had on this one, and no more.
                let in_flight = nodes.iter().flat_map(|node| &node.in_flight).filter(|held| held.0 == of);
                let (account, ledger) = (&accounts[of], &nodes[place].ledger);
                let rest = account.left() - in_flight.map(|held| held.1.cost()).sum::<u64>();
                let reserve =
                    |cost| hurried(&ledgers, ledger.reserve((&*account.id).into(), &account.terms, cost));
                if *mourning == 0 {
                    drop(reserve(rest).await.unwrap());
                    assert!(reserve(rest + 1).await.is_err());
                }
            }
            _ => {}
        }
        accounts.iter().for_each(|account| _ = account.left());
    }

    /// Once the dust settles, any one node can spend exactly what is left, and the books agree.
    async fn settle(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.in_flight.clear());
        let ledgers: Vec<_> = self.nodes.iter().map(|node| &node.ledger).collect();
        self.site.pass(7, &ledgers).await;
        for account in &mut self.accounts {
            let (ledger, labels) =
                (self.random.choice(&ledgers).unwrap(), Labels { key: KEYS[0], route: "" });
            spend_as(ledger, &account.id, labels, &account.terms, account.left()).await.unwrap();
            account.served[0] += account.left();
            assert!(spend_as(ledger, &account.id, labels, &account.terms, 1).await.is_err());

            let query = UsageQuery { account: Some(account.id.clone()), ..UsageQuery::default() };
            let total = summary(&ledgers[0].usage(query.clone()).await.unwrap().rows[0]);
            assert_eq!(total, format!("{INCLUDED}+{}+{}={}", account.bought, account.cap, account.cap / 4));
            let by_key = UsageQuery { group_by: GroupBy { key: true, ..GroupBy::default() }, ..query };
            let rows = ledgers[0].usage(by_key).await.unwrap().rows;
            let units = rows.iter().map(|row| row.included.strict_add(row.credits).strict_add(row.billed));
            assert_eq!(units.collect::<Vec<_>>(), account.served);
        }
    }
}

async fn the_ledger_matches_what_callers_were_told(site: Site) {
    for seed in 0..4 {
        println!("seed {seed}");
        let rate = format!("{INCLUDED}/month");
        let plans = [(denying(&rate), 0), (billing(&rate, "0.25", Some(CAP)), CAP)];
        let account =
            |(terms, cap)| Account { id: format!("{seed} {cap}"), terms, cap, bought: 0, served: [0; 2] };
        let (random, accounts) = (Rng::with_seed(seed), plans.map(account).into());
        let mut world = World { site: &site, random, nodes: Vec::new(), accounts, mourning: 0 };
        for _ in 0..if site.server.is_some() { 3 } else { 1 } {
            world.nodes.push(Node::start(&site).await);
        }
        for step in 0..300 + 200 * seed as usize {
            world.step(step).await;
        }
        world.settle().await;
        for node in world.nodes {
            node.ledger.close().await.unwrap();
        }
    }
}
