//! What happened during a run, in order. The checker sees nothing else.

use std::cell::{Ref, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// As much of an instance as HTTP and DNS both show. Each has its own port, and each reload gives a new weight.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    pub service: &'static str,
    pub address: String,
    pub port: u16,
    pub weight: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    DnsOverUdp,
    DnsOverTcp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// Sorted.
    pub instances: Vec<Instance>,
    /// DNS cannot say, so it is false there.
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub agent: usize,
    pub service: &'static str,
    pub protocol: Protocol,
    pub answer: Result<Answer, String>,
}

/// A node that should exist.
#[derive(Clone, Debug)]
pub struct Desired {
    /// A sequential node has a number after this.
    pub path: String,
    pub instance: Instance,
    /// Its owner's position in [`Observation::sessions`], or `None` for a persistent node that the test wrote.
    pub agent: Option<usize>,
}

impl Desired {
    /// Whether the node is this instance's, whatever else may be wrong with it.
    pub fn is(&self, node: &Node) -> bool {
        let sequence = node.path.strip_prefix(&self.path);
        sequence.is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()))
            && node.instance.as_ref().is_some_and(|instance| instance.port == self.instance.port)
    }
}

/// A node that exists.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub path: String,
    /// `None` if its data describes none.
    pub instance: Option<Instance>,
    pub owner: Option<String>,
}

/// The whole system at one moment, beside what it should be.
#[derive(Clone, Debug)]
pub struct Observation {
    pub truth: Vec<Desired>,
    pub nodes: Vec<Node>,
    /// By agent: the session that it is connected with. Those of the second ensemble follow in the same order.
    pub sessions: Vec<Option<String>>,
    pub views: Vec<Lookup>,
    /// Each entry of `faults` in an agent's status, with that agent's number.
    pub faults: Vec<(usize, String)>,
}

/// Identifies one write to ZooKeeper. The time is part of it because a wiped ensemble uses its zxids again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revision {
    pub zxid: i64,
    pub time: i64,
}

/// An instance's node in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub instance: Instance,
    pub created: Revision,
    pub modified: Revision,
}

/// What ZooKeeper held of one service.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub service: &'static str,
    /// The creation of the service's directory, if it has one.
    pub directory: Option<Revision>,
    /// How many nodes have come to that directory or gone from it.
    pub changes: i32,
    pub nodes: Vec<Stored>,
}

/// Something that a host fault may rightly cost. An instance that is listed and healthy is never part of it.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// These lists may be stale or late. `None` stands for all agents, or for all services.
    Lists { agent: Option<usize>, service: Option<&'static str> },
    /// Lookups over TCP may fail at this agent.
    Connections { agent: usize },
    /// Changes to this service's instances may be late.
    ChangesOfService(&'static str),
    /// Changes to this agent's instances may be late.
    ChangesOnAgent(usize),
}

#[derive(Clone, Debug)]
pub enum Event {
    /// From now on this instance may be listed.
    Offered(Instance),
    /// Something is about to happen that may rightly take the instance on this port off the lists.
    AtRisk { port: u16 },
    /// A new process of the agent listens.
    Started { agent: usize, with_state: bool },
    /// The agent was asked to exit, and did not give status 0.
    BadExit { agent: usize, status: String },
    /// Lookups go only to agents that run, and one at a time to each.
    Lookup { began: Duration, lookup: Lookup },
    /// No fault is in force, and the system has had its time to recover.
    Healed(Observation),
    /// Every cache has had time to reach the disk. No session of the `steady` instances can expire before `until`.
    Rested { steady: Vec<Instance>, until: Duration },
    /// The instance is about to become so. It has no agent if the test writes its node.
    Changed { agent: Option<usize>, instance: Instance, serving: bool },
    /// ZooKeeper held this at some time between `began` and now.
    Witnessed { began: Duration, snapshot: Snapshot },
    /// During this time, which has just ended, there were only host faults and changes to services.
    HostFaultsOnly(Range<Duration>),
    /// A host fault that has just ended had this reach.
    Touched { during: Range<Duration>, reach: Reach },
}

/// Each event has its time since the start.
#[derive(Clone)]
pub struct History {
    start: Instant,
    events: Rc<RefCell<Vec<(Duration, Event)>>>,
}

impl History {
    pub fn new() -> Self {
        Self { start: Instant::now(), events: Rc::default() }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn record(&self, event: Event) {
        self.events.borrow_mut().push((self.now(), event));
    }

    pub fn events(&self) -> Ref<'_, Vec<(Duration, Event)>> {
        self.events.borrow()
    }
}

/// Parts of histories, for the tests of the rules.
pub mod examples {
    use super::*;

    pub fn instance(port: u16) -> Instance {
        Instance { service: "orders", address: "127.0.0.1".into(), port, weight: 100 }
    }

    /// A lookup of `orders` at agent 0, over HTTP, that takes no time.
    pub fn answered(second: u64, answer: Result<Answer, String>) -> (Duration, Event) {
        let at = Duration::from_secs(second);
        let lookup = Lookup { agent: 0, service: "orders", protocol: Protocol::Http, answer };
        (at, Event::Lookup { began: at, lookup })
    }
}
