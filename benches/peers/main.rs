//! Measures the release binary beside its peers. `scripts/bench` prepares and runs it; docs/reference/performance.md has the
//! method and the figures.

#[path = "../../tests/support/mod.rs"]
pub mod support;

// These are the xDS clients of the tests.
#[path = "../../tests/xds/backend.rs"]
pub mod backend;
#[path = "../../tests/xds/callers.rs"]
pub mod callers;
#[path = "../../tests/xds/envoy.rs"]
pub mod envoy;
#[path = "../../tests/xds/traffic.rs"]
pub mod traffic;

mod baseline;
mod changes;
mod commands;
mod costs;
mod eureka;
mod fleet;
mod fleet_view;
mod heavy_callers;
mod layouts;
mod load;
mod local_costs;
mod lookups;
mod names;
mod removal;
mod rivals;
mod scale;
mod seed;
mod shapes;
mod soak;
mod table;
mod usage;
mod wire;
mod xds;
mod xds_drain;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

/// A part of the benchmark, with the name that chooses it.
type Section = (&'static str, fn() -> LocalBoxFuture<'static, ()>);

const SECTIONS: &[Section] = &[
    ("http", || lookups::http().boxed_local()),
    ("dns", || lookups::dns().boxed_local()),
    ("paths", || lookups::other_paths().boxed_local()),
    ("eureka", || eureka::fetches().boxed_local()),
    ("xds", || xds::run().boxed_local()),
    ("xds-drain", || xds_drain::run().boxed_local()),
    ("latency", || changes::latency().boxed_local()),
    ("failover", || changes::failover().boxed_local()),
    ("busy", || changes::busy().boxed_local()),
    ("changes", || costs::changes().boxed_local()),
    ("shapes", || shapes::run().boxed_local()),
    ("disk", || costs::disk().boxed_local()),
    ("names", || names::run().boxed_local()),
    ("callers", || heavy_callers::run().boxed_local()),
    ("commands", || commands::run().boxed_local()),
    ("removal", || removal::run().boxed_local()),
    ("cache", || scale::cache().boxed_local()),
    ("layouts", || layouts::run().boxed_local()),
    ("local", || scale::local().boxed_local()),
    ("local-costs", || local_costs::run().boxed_local()),
    ("fleet", || fleet::run().boxed_local()),
    ("baseline", || baseline::run().boxed_local()),
    ("soak", || soak::run().boxed_local()),
];

#[tokio::main]
async fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, port] = &names[..]
        && mode == removal::VICTIM
    {
        return removal::listen_until_killed(port);
    }
    assert!(!names.is_empty(), "scripts/bench runs this program, and names the sections");
    // A wrong name is refused before any section has run.
    let sections: Vec<_> = names.iter().map(|name| section(name)).collect();
    for (_, run) in sections {
        run().await;
    }
}

fn section(name: &str) -> &'static Section {
    let Some(section) = SECTIONS.iter().find(|(known, _)| *known == name) else {
        let names: Vec<_> = SECTIONS.iter().map(|(known, _)| known).collect();
        panic!("no section {name}; there are {names:?}");
    };
    section
}
