use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::source::containers::client::Listed;
use crate::source::containers::labels::Labels;

const ID: &str = "a";

/// An inventory with a clock that moves by a millisecond at each reading.
struct Fixture {
    inventory: Inventory,
    clock: Instant,
}

impl Fixture {
    /// The container is known to run.
    fn new() -> Self {
        let mut fixture = Self { inventory: Inventory::default(), clock: Instant::now() };
        fixture.list(true);
        fixture.settle(true);
        fixture
    }

    fn now(&mut self) -> Instant {
        self.clock += Duration::from_millis(1);
        self.clock
    }

    fn event(&mut self, has_stopped: bool) {
        let now = self.now();
        let status = Some(if has_stopped { Status::Stopped } else { Status::Running });
        self.inventory.take_event(Event { id: ID.into(), status }, now);
    }

    fn list(&mut self, is_running: bool) -> bool {
        let asked = self.now();
        self.answer_list(is_running, asked)
    }

    fn answer_list(&mut self, is_running: bool, asked: Instant) -> bool {
        let now = self.now();
        self.inventory.take_list(&List::from_iter(is_running.then(|| listed(ID, Status::Running))), asked, now)
    }

    fn ask(&mut self) -> Option<Instant> {
        let now = self.now();
        self.inventory.start_inspection(now).map(|_| now)
    }

    fn answer(&mut self, reply: Result<Inspection, Error>, asked: Instant) {
        let now = self.now();
        self.inventory.take_inspection(ID, reply, asked, now);
    }

    /// Answers every inspection that is wanted, now or later.
    fn settle(&mut self, is_running: bool) {
        while let Some(due) = self.inventory.next_due() {
            self.clock = self.clock.max(due);
            let asked = self.ask().unwrap();
            self.answer(Ok(inspection(is_running)), asked);
        }
    }

    fn state(&self) -> Option<ContainerState> {
        self.inventory.believed().get(ID).map(|container| container.state)
    }
}

fn listed(id: &str, status: Status) -> (String, Listed) {
    (id.into(), Listed { status, is_labelled: false })
}

fn container(state: ContainerState) -> Container {
    Container {
        name: "web".into(),
        state,
        labels: Labels::Kept(BTreeMap::new()),
        uses_host_network: false,
        tcp_ports: BTreeMap::new(),
        udp_ports: BTreeSet::new(),
        addresses: BTreeMap::new(),
    }
}

fn inspection(is_running: bool) -> Inspection {
    if is_running { Inspection::Labelled(Box::new(container(ContainerState::Running))) } else { Inspection::Stopped }
}

#[test]
fn a_late_inspection_does_not_revive_a_dead_container() {
    let mut fixture = Fixture::new();
    fixture.event(false);
    let asked = fixture.ask().unwrap();
    fixture.event(true);
    fixture.answer(Ok(inspection(true)), asked);
    assert_eq!(fixture.state(), Some(ContainerState::Stopped));
}

#[test]
fn a_late_list_does_not_remove_a_new_container() {
    let mut fixture = Fixture::new();
    let asked = fixture.now();
    fixture.event(false);
    fixture.settle(true);
    assert!(!fixture.answer_list(false, asked));
    assert_eq!(fixture.state(), Some(ContainerState::Running));
    assert!(fixture.list(false));
    assert_eq!(fixture.state(), Some(ContainerState::Stopped));
}

#[test]
fn a_failed_inspection_is_shown_and_tried_again_while_the_container_runs() {
    let mut fixture = Fixture::new();
    fixture.list(true);
    let asked = fixture.ask().unwrap();
    fixture.answer(Err(Error::Stalled), asked);
    assert_eq!((fixture.state(), fixture.inventory.failures().count()), (Some(ContainerState::Unconfirmed), 1));
    assert!(fixture.inventory.next_due().is_some());

    fixture.event(true);
    let asked = fixture.ask().unwrap();
    fixture.answer(Err(Error::Unreadable), asked);
    assert_eq!((fixture.inventory.failures().count(), fixture.inventory.next_due()), (0, None));
}

#[test]
fn a_container_that_is_not_found_is_gone_only_if_a_list_agrees() {
    let mut fixture = Fixture::new();
    fixture.list(true);
    let asked = fixture.ask().unwrap();
    fixture.answer(Err(Error::Missing), asked);
    assert_eq!((fixture.state(), fixture.inventory.failures().count()), (Some(ContainerState::Unconfirmed), 0));
    assert!(fixture.inventory.wants_list());

    fixture.list(false);
    let asked = fixture.ask().unwrap();
    fixture.answer(Err(Error::Missing), asked);
    assert_eq!((fixture.state(), fixture.inventory.wants_list()), (None, false));
}

#[test]
fn every_pause_that_a_list_shows_is_inspected_at_once() {
    let mut inventory = Inventory::default();
    let mut now = Instant::now();
    for (status, expected) in [(Status::Running, 200), (Status::Running, AUDITED_PER_LIST), (Status::Paused, 200)] {
        now += Duration::from_secs(10);
        inventory.take_list(&(0..200).map(|n| listed(&n.to_string(), status)).collect(), now, now);
        let mut inspections = 0;
        while let Some(id) = inventory.start_inspection(now) {
            inventory.take_inspection(&id, Ok(inspection(true)), now, now);
            inspections += 1;
        }
        assert_eq!(inspections, expected);
    }
}

#[test]
fn only_a_container_that_was_fit_to_serve_is_left_to_its_checks() {
    use ContainerState::{Awaited, Paused, Running, Unconfirmed, Unhealthy};
    for (last, at_start, without_engine) in
        [(Running, Awaited, Unconfirmed), (Paused, Paused, Paused), (Unhealthy, Unhealthy, Unhealthy)]
    {
        let mut inventory = Inventory::remembering([(ID.into(), container(last))].into());
        assert_eq!(inventory.believed()[ID].state, at_start);
        inventory.lose_engine();
        assert_eq!(inventory.believed()[ID].state, without_engine);
    }
}

#[test]
fn a_container_that_is_gone_leaves_no_record() {
    let mut fixture = Fixture::new();
    fixture.event(true);
    fixture.inventory.release(ID);
    fixture.settle(false);
    fixture.list(false);
    assert!(fixture.inventory.records.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn one_list_mends_any_run_of_lost_events_and_late_replies(steps in proptest::collection::vec(0..7, 0..40)) {
        let mut fixture = Fixture::new();
        let mut is_running = true;
        let mut inspection_under_way = None;
        let mut list_under_way = None;
        for step in steps {
            match step {
                0 => is_running = !is_running,
                1 => {
                    is_running = !is_running;
                    fixture.event(!is_running);
                }
                2 => match inspection_under_way.take() {
                    None => inspection_under_way = fixture.ask().map(|asked| (is_running, asked)),
                    Some((was_running, asked)) => fixture.answer(Ok(inspection(was_running)), asked),
                },
                3 => match list_under_way.take() {
                    None => list_under_way = Some((is_running, fixture.now())),
                    Some((was_running, asked)) => _ = fixture.answer_list(was_running, asked),
                },
                4 => {
                    if let Some((_, asked)) = inspection_under_way.take() {
                        fixture.answer(Err(Error::Stalled), asked);
                    }
                }
                5 => fixture.inventory.lose_engine(),
                _ if fixture.state() == Some(ContainerState::Stopped) => fixture.inventory.release(ID),
                _ => {}
            }
        }
        if let Some((was_running, asked)) = inspection_under_way {
            fixture.answer(Ok(inspection(was_running)), asked);
        }
        fixture.list(is_running);
        fixture.settle(is_running);
        match fixture.state() {
            Some(ContainerState::Running) => prop_assert!(is_running),
            state => prop_assert!(!is_running && matches!(state, None | Some(ContainerState::Stopped))),
        }
    }
}
