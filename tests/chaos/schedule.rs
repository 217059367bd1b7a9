//! From a seed to rounds of faults.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::host::{AGENTS, PATIENT_AGENTS};
use crate::support::ms;

pub const FAULTS_PER_ROUND: usize = 40;
const STARTS_WITHIN_MS: u64 = 11_000;
const ENDS_WITHIN_MS: u64 = 13_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillAgent,
    RestartAgent,
    StopAgent,
    PauseAgent,
    LoseState,
    CutLinks,
    BlackHoleLinks,
    LoseReply,
    KillServer,
    PauseServer,
    IsolateServer,
    KillLeader,
    PauseLeader,
    IsolateLeader,
    KillEnsemble,
    WipeEnsemble,
    DeleteNode,
    OverwriteNode,
    DeleteService,
    DeleteRoot,
    ReloadWeight,
    ReloadServices,
    ReloadZookeeper,
    FlipHealth,
    FlipPort,
}

/// Each kind, its cards in the deck, and how many milliseconds it lasts. Starting a JVM is costly, so the kinds that
/// do are rare.
pub const DECK: [(Kind, usize, Range<u64>); 25] = [
    (Kind::KillAgent, 10, 0..5000),
    (Kind::RestartAgent, 10, 0..500),
    (Kind::StopAgent, 3, 0..2000),
    (Kind::PauseAgent, 6, 200..6000),
    (Kind::LoseState, 2, 0..1000),
    (Kind::CutLinks, 11, 0..6000),
    (Kind::BlackHoleLinks, 11, 200..6000),
    (Kind::LoseReply, 3, 0..1),
    (Kind::KillServer, 2, 0..3000),
    (Kind::PauseServer, 2, 200..4000),
    (Kind::IsolateServer, 2, 200..4000),
    (Kind::KillLeader, 2, 0..2000),
    (Kind::PauseLeader, 2, 2000..5000),
    (Kind::IsolateLeader, 1, 2000..5000),
    (Kind::KillEnsemble, 1, 0..5000),
    (Kind::WipeEnsemble, 1, 0..2000),
    (Kind::DeleteNode, 5, 0..1),
    (Kind::OverwriteNode, 4, 0..1),
    (Kind::DeleteService, 2, 0..1),
    (Kind::DeleteRoot, 1, 0..1),
    (Kind::ReloadWeight, 9, 0..1),
    (Kind::ReloadServices, 7, 0..1),
    (Kind::ReloadZookeeper, 7, 0..1),
    (Kind::FlipHealth, 10, 0..1),
    (Kind::FlipPort, 6, 0..1),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// Since the start of the round.
    pub at: Duration,
    pub lasts: Duration,
    pub agent: usize,
    /// Picks the server, links, instance or service, whichever the kind needs.
    pub choice: usize,
}

/// What a fault occupies while it lasts.
#[derive(PartialEq)]
enum Resource {
    Process(usize),
    Links(usize),
}

impl Fault {
    fn resource(&self) -> Option<Resource> {
        use Kind::*;
        match self.kind {
            KillAgent | RestartAgent | StopAgent | PauseAgent | LoseState => Some(Resource::Process(self.agent)),
            CutLinks | BlackHoleLinks => Some(Resource::Links(self.agent)),
            _ => None,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.at < other.at + other.lasts && other.at < self.at + self.lasts
    }

    fn waits_for(&self, other: &Self) -> bool {
        self.overlaps(other) && self.resource().is_some() && self.resource() == other.resource()
    }
}

/// An endless series of rounds. Kinds are dealt from a shuffled deck, so that even the rare ones come regularly.
pub struct Schedule {
    rng: Rng,
    deck: Vec<(Kind, Range<u64>)>,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), deck: Vec::new() }
    }

    pub fn round(&mut self) -> Vec<Fault> {
        let mut round: Vec<Fault> = Vec::new();
        for _ in 0..FAULTS_PER_ROUND {
            let (kind, lasts) = self.deal();
            // A fault that has to wait for another makes the round longer, so the best of a few places is taken.
            let candidates = (0..10).map(|_| self.place(kind, lasts.clone()));
            round.extend(candidates.min_by_key(|fault| round.iter().any(|other| fault.waits_for(other))));
        }
        round.sort_by_key(|fault| fault.at);
        round
    }

    fn deal(&mut self) -> (Kind, Range<u64>) {
        if self.deck.is_empty() {
            self.deck.extend(DECK.into_iter().flat_map(|(kind, cards, lasts)| vec![(kind, lasts); cards]));
            self.rng.shuffle(&mut self.deck);
        }
        self.deck.pop().unwrap()
    }

    fn place(&mut self, kind: Kind, lasts: Range<u64>) -> Fault {
        let (at, lasts) = (self.rng.u64(..STARTS_WITHIN_MS), self.rng.u64(lasts));
        // Without its state an agent has to wait for its predecessor's session to expire.
        let first_agent = if kind == Kind::LoseState { PATIENT_AGENTS } else { 0 };
        Fault {
            kind,
            at: ms(at),
            lasts: ms(lasts.min(ENDS_WITHIN_MS - at)),
            agent: self.rng.u8(first_agent as u8..AGENTS as u8).into(),
            choice: self.rng.u16(..).into(),
        }
    }
}

#[test]
fn the_seed_decides_the_schedule() {
    assert_eq!(Schedule::new(1).round(), Schedule::new(1).round());
    assert_ne!(Schedule::new(1).round(), Schedule::new(2).round());
}

#[test]
fn nearly_every_fault_overlaps_another() {
    for seed in 0..20 {
        let round = Schedule::new(seed).round();
        let overlapping =
            round.iter().filter(|fault| round.iter().any(|other| other != *fault && fault.overlaps(other)));
        assert!(overlapping.count() >= FAULTS_PER_ROUND * 3 / 4, "{round:?}");
    }
}
