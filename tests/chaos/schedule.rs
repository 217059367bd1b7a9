//! From a seed to rounds of faults.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::host::{AGENTS, PATIENT_AGENTS};
use crate::layouts::SERVICES;
use crate::support::ms;

pub const FAULTS_PER_ROUND: usize = 40;
/// The styles of the rounds, which repeat.
pub const CYCLE: [Style; 3] = [Style::Mixed, Style::HostFaultsOnly, Style::Mixed];
/// No fault starts in a round's last seconds, so that its effect is seen.
const TAIL_MS: u64 = 2000;
/// This many places are tried for a fault before it gets one at which another has its resource.
const PLACES_TRIED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Faults of every kind overlap.
    Mixed,
    /// The first ensemble, its connections and the processes stay up, so nearly every service has to be unaffected.
    HostFaultsOnly,
}

impl Style {
    pub fn length(self) -> Duration {
        match self {
            Self::Mixed => ms(13_000),
            Self::HostFaultsOnly => ms(22_000),
        }
    }

    pub fn deck(self) -> &'static [Cards] {
        match self {
            Self::Mixed => MIXED_DECK,
            Self::HostFaultsOnly => HOST_DECK,
        }
    }
}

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
    CutFarLink,
    BlackHoleFarLink,
    KillFarServer,
    PauseFarServer,
    WipeFarServer,
    RenameFarEnsemble,
    DeleteNode,
    OverwriteNode,
    DeleteService,
    DeleteRoot,
    ReloadWeight,
    ReloadId,
    ReloadServices,
    ReloadZookeeper,
    FlipHealth,
    FlipPort,
    StallDisk,
    FillDisk,
    BlockLog,
    SilenceResolver,
    LimitDescriptors,
    StepClockForward,
    StepClockBack,
    SlowLinks,
    ThrottleReads,
    RefuseReads,
    RefuseWrites,
    LargeNodes,
    ChurnNames,
}

/// A kind, its number of cards in a deck, and how many milliseconds it lasts.
pub type Cards = (Kind, usize, Range<u64>);

const INSTANT: Range<u64> = 0..1;
/// A fault of this length outlasts the time for which a list may be wrong and still say that it is fresh.
const LONG: Range<u64> = 9500..12_000;
const MEDIUM: Range<u64> = 2000..9000;
/// A fault of this length outlasts the time within which a change has to show.
const LASTING: Range<u64> = 7000..13_000;

/// Starting a JVM is costly, so the kinds that do are rare.
const MIXED_DECK: &[Cards] = &[
    (Kind::KillAgent, 10, 0..5000),
    (Kind::RestartAgent, 10, 0..500),
    (Kind::StopAgent, 3, 0..2000),
    (Kind::PauseAgent, 4, 200..6000),
    (Kind::PauseAgent, 2, LONG),
    (Kind::LoseState, 2, 0..1000),
    (Kind::CutLinks, 11, 0..6000),
    (Kind::BlackHoleLinks, 9, 200..6000),
    (Kind::BlackHoleLinks, 2, LONG),
    (Kind::LoseReply, 3, INSTANT),
    (Kind::KillServer, 2, 0..3000),
    (Kind::PauseServer, 2, 200..4000),
    (Kind::IsolateServer, 2, 200..4000),
    (Kind::KillLeader, 2, 0..2000),
    (Kind::PauseLeader, 2, 2000..5000),
    (Kind::IsolateLeader, 1, 2000..5000),
    (Kind::KillEnsemble, 1, 0..5000),
    (Kind::WipeEnsemble, 1, 0..2000),
    (Kind::CutFarLink, 4, 0..6000),
    (Kind::BlackHoleFarLink, 3, 200..9000),
    (Kind::KillFarServer, 1, 0..4000),
    (Kind::PauseFarServer, 1, 200..6000),
    (Kind::WipeFarServer, 1, 0..2000),
    (Kind::DeleteNode, 5, INSTANT),
    (Kind::OverwriteNode, 4, INSTANT),
    (Kind::DeleteService, 2, INSTANT),
    (Kind::DeleteRoot, 1, INSTANT),
    (Kind::ReloadWeight, 7, INSTANT),
    (Kind::ReloadId, 3, INSTANT),
    (Kind::ReloadServices, 7, INSTANT),
    (Kind::ReloadZookeeper, 7, INSTANT),
    (Kind::FlipHealth, 10, INSTANT),
    (Kind::FlipPort, 6, INSTANT),
    (Kind::StallDisk, 3, MEDIUM),
    (Kind::FillDisk, 3, MEDIUM),
    (Kind::BlockLog, 3, MEDIUM),
    (Kind::SilenceResolver, 2, MEDIUM),
    (Kind::LimitDescriptors, 2, MEDIUM),
    (Kind::StepClockForward, 2, MEDIUM),
    (Kind::StepClockBack, 2, MEDIUM),
    (Kind::SlowLinks, 3, MEDIUM),
    (Kind::ThrottleReads, 3, MEDIUM),
    (Kind::RefuseReads, 3, MEDIUM),
    (Kind::RefuseWrites, 2, MEDIUM),
    (Kind::LargeNodes, 1, MEDIUM),
    (Kind::ChurnNames, 1, MEDIUM),
];

/// One round uses up this deck. Its changes to services are what the host faults must not hold up.
const HOST_DECK: &[Cards] = &[
    (Kind::StallDisk, 3, LASTING),
    (Kind::FillDisk, 2, LASTING),
    (Kind::BlockLog, 2, LASTING),
    (Kind::PauseFarServer, 1, 5000..8000),
    (Kind::SilenceResolver, 1, LASTING),
    (Kind::LimitDescriptors, 2, 3000..6000),
    (Kind::StepClockForward, 2, LASTING),
    (Kind::StepClockBack, 2, LASTING),
    (Kind::SlowLinks, 2, LASTING),
    (Kind::BlackHoleFarLink, 1, 5000..8000),
    (Kind::ThrottleReads, 1, 1000..3000),
    (Kind::ThrottleReads, 1, LONG),
    (Kind::RefuseReads, 1, 2000..5000),
    (Kind::RefuseWrites, 1, 2000..5000),
    (Kind::LargeNodes, 1, LASTING),
    (Kind::ChurnNames, 1, LASTING),
    (Kind::FlipHealth, 4, INSTANT),
    (Kind::RenameFarEnsemble, 1, INSTANT),
    (Kind::FlipPort, 4, INSTANT),
    (Kind::ReloadWeight, 2, INSTANT),
    (Kind::ReloadId, 3, INSTANT),
    (Kind::ReloadServices, 2, INSTANT),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// The time from the start of the round.
    pub at: Duration,
    pub lasts: Duration,
    pub agent: usize,
    /// This picks the server, links, instance or service, whichever the kind needs.
    pub choice: usize,
}

/// What a fault occupies while it lasts. Another fault that needs the same has to wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Process(usize),
    Links(usize),
    FarLink(usize),
    FarServer,
    Disk(usize),
    Log(usize),
    Descriptors(usize),
    Clock(usize),
    LinkSpeed(usize),
    Throttle(usize),
    Acl(&'static str),
    Resolver,
    LargeNodes,
    ChurningNames,
}

impl Fault {
    pub fn service(&self) -> &'static str {
        SERVICES[self.choice % SERVICES.len()]
    }

    pub fn resource(&self) -> Option<Resource> {
        use Kind::*;
        let resource = match self.kind {
            KillAgent | RestartAgent | StopAgent | PauseAgent | LoseState => Resource::Process(self.agent),
            CutLinks | BlackHoleLinks => Resource::Links(self.agent),
            CutFarLink | BlackHoleFarLink => Resource::FarLink(self.agent),
            KillFarServer | PauseFarServer | WipeFarServer => Resource::FarServer,
            StallDisk | FillDisk => Resource::Disk(self.agent),
            BlockLog => Resource::Log(self.agent),
            LimitDescriptors => Resource::Descriptors(self.agent),
            StepClockForward | StepClockBack => Resource::Clock(self.agent),
            SlowLinks => Resource::LinkSpeed(self.agent),
            ThrottleReads => Resource::Throttle(self.agent),
            RefuseReads | RefuseWrites => Resource::Acl(self.service()),
            SilenceResolver => Resource::Resolver,
            LargeNodes => Resource::LargeNodes,
            ChurnNames => Resource::ChurningNames,
            _ => return None,
        };
        Some(resource)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.at < other.at + other.lasts && other.at < self.at + self.lasts
    }

    fn waits_for(&self, other: &Self) -> bool {
        self.overlaps(other) && self.resource().is_some() && self.resource() == other.resource()
    }
}

#[derive(Debug, PartialEq)]
pub struct Round {
    pub style: Style,
    /// These are in order of their starts.
    pub faults: Vec<Fault>,
}

/// An endless series of rounds. Kinds are dealt from shuffled decks, so that even the rare ones come regularly.
pub struct Schedule {
    rng: Rng,
    rounds: usize,
    /// The cards that are left in each style's deck.
    decks: [Vec<(Kind, Range<u64>)>; 2],
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), rounds: 0, decks: Default::default() }
    }

    pub fn round(&mut self) -> Round {
        let style = CYCLE[self.rounds % CYCLE.len()];
        self.rounds += 1;
        let mut cards: Vec<_> = (0..FAULTS_PER_ROUND).map(|_| self.deal(style)).collect();
        // A fault that has to wait for another makes the round longer, and long ones are the hardest to fit in.
        cards.sort_by_key(|(_, lasts)| std::cmp::Reverse(lasts.start));
        let mut faults: Vec<Fault> = Vec::new();
        let (changes, others): (Vec<_>, Vec<_>) =
            cards.into_iter().partition(|(_, lasts)| style == Style::HostFaultsOnly && *lasts == INSTANT);
        for (kind, lasts) in others {
            let mut fault = self.place(style, kind, lasts.clone());
            for _ in 1..PLACES_TRIED {
                if faults.iter().any(|other| fault.waits_for(other)) {
                    fault = self.place(style, kind, lasts.clone());
                }
            }
            faults.push(fault);
        }
        if style == Style::HostFaultsOnly {
            load_over_a_slow_link(&mut faults);
        }
        for (kind, lasts) in changes {
            let mut change = self.place(style, kind, lasts);
            self.aim(&mut change, &faults);
            faults.push(change);
        }
        faults.sort_by_key(|fault| fault.at);
        Round { style, faults }
    }

    /// Moves a change to the start of a lasting fault on the same host, so that it falls due before that fault ends.
    fn aim(&mut self, change: &mut Fault, placed: &[Fault]) {
        let is_target = |fault: &&Fault| match change.kind {
            // No other change is sure to need the disk.
            Kind::ReloadId => fault.kind == Kind::StallDisk,
            Kind::ReloadWeight => fault.kind == Kind::LargeNodes,
            _ => fault.lasts >= ms(LASTING.start),
        };
        let targets: Vec<_> = placed.iter().filter(is_target).collect();
        let target = self.rng.choice(targets).unwrap();
        change.agent = target.agent;
        change.at = target.at + ms(self.rng.u64(100..2000));
    }

    fn deal(&mut self, style: Style) -> (Kind, Range<u64>) {
        let deck = &mut self.decks[style as usize];
        if deck.is_empty() {
            for (kind, cards, lasts) in style.deck() {
                deck.extend(vec![(*kind, lasts.clone()); *cards]);
            }
            self.rng.shuffle(deck);
        }
        deck.pop().unwrap()
    }

    fn place(&mut self, style: Style, kind: Kind, lasts: Range<u64>) -> Fault {
        let lasts = self.rng.u64(lasts);
        let at = self.rng.u64(..style.length().as_millis() as u64 - lasts.max(TAIL_MS));
        // An agent that is killed with no record of its session has to wait for that session to expire.
        let loses_record = matches!(kind, Kind::LoseState | Kind::StallDisk | Kind::FillDisk | Kind::LimitDescriptors);
        let first_agent = if loses_record && style == Style::Mixed { PATIENT_AGENTS } else { 0 };
        Fault {
            kind,
            at: ms(at),
            lasts: ms(lasts),
            agent: self.rng.u8(first_agent as u8..AGENTS as u8).into(),
            choice: self.rng.u16(..).into(),
        }
    }
}

/// Large nodes cross loopback too quickly to hold anything up, so they are moved to the longest spell of slow links.
fn load_over_a_slow_link(faults: &mut [Fault]) {
    let slow_spells = faults.iter().filter(|fault| fault.kind == Kind::SlowLinks);
    let longest = slow_spells.max_by_key(|fault| fault.lasts).unwrap().clone();
    for fault in faults.iter_mut().filter(|fault| fault.kind == Kind::LargeNodes) {
        *fault = Fault { kind: Kind::LargeNodes, ..longest };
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
        let mut schedule = Schedule::new(seed);
        for _ in CYCLE {
            let faults = schedule.round().faults;
            let overlaps = |fault: &&Fault| faults.iter().any(|other| other != *fault && fault.overlaps(other));
            assert!(faults.iter().filter(overlaps).count() >= FAULTS_PER_ROUND * 3 / 4, "{faults:?}");
        }
    }
}

#[test]
fn each_round_of_host_faults_has_the_whole_deck() {
    assert_eq!(HOST_DECK.iter().map(|(_, cards, _)| cards).sum::<usize>(), FAULTS_PER_ROUND);
}
