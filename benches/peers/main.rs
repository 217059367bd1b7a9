//! Measures the release binary beside its peers. `scripts/bench` prepares and runs it; docs/performance.md has the
//! method and the figures.

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod changes;
mod crash;
mod eureka;
mod fleet;
mod load;
mod lookups;
mod rivals;
mod scale;
mod seed;
mod soak;
mod table;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

type Section = (&'static str, fn() -> LocalBoxFuture<'static, ()>);

const USUAL: &[Section] = &[
    ("http", || lookups::http().boxed_local()),
    ("dns", || lookups::dns().boxed_local()),
    ("paths", || lookups::other_paths().boxed_local()),
    ("eureka", || eureka::fetches().boxed_local()),
    ("latency", || changes::latency().boxed_local()),
    ("busy", || changes::busy().boxed_local()),
    ("crash", || crash::removal().boxed_local()),
    ("cache", || scale::cache().boxed_local()),
    ("local", || scale::local().boxed_local()),
    ("fleet", || fleet::run().boxed_local()),
];
const ON_REQUEST: &[Section] =
    &[("soak", || soak::run(false).boxed_local()), ("soak-eureka", || soak::run(true).boxed_local())];

#[tokio::main]
async fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, port] = &names[..]
        && mode == crash::VICTIM
    {
        return crash::be_the_victim(port);
    }
    let all = || USUAL.iter().chain(ON_REQUEST);
    let named = |name: &String| {
        all().find(|section| section.0 == name).unwrap_or_else(|| {
            panic!("no section {name}; there are {:?}", all().map(|section| section.0).collect::<Vec<_>>())
        })
    };
    for (_, run) in if names.is_empty() { Vec::from_iter(USUAL) } else { names.iter().map(named).collect() } {
        run().await;
    }
}
