//! `zoocar inspect`: what an ensemble holds, and an agent.yaml for it.

mod document;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod report;
mod rivals;
mod settings;
mod yaml;

use std::time::Duration;

use tokio::time::Instant;

use self::document::Document;
use super::Exit;
use super::output::{print, remark, say};
use crate::config::value::FromText;
use crate::inspect::{self, Gap, Inspection, Limits};
use crate::store::{Session, StoreError};
use crate::zk::{self, Visit};

/// The limits on bytes and on a directory's children grow with that on requests.
const BYTES_PER_REQUEST: usize = 640;
const REQUESTS_PER_CHILD: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: settings::Args,
    /// Print an agent.yaml for the registries that are found
    #[arg(long, conflicts_with = "json")]
    yaml: bool,
    /// Print the report as JSON, with every service
    #[arg(long)]
    json: bool,
    /// Send at most this many requests. The limits on bytes and on a directory's size grow in proportion
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(100..=5_000_000))]
    max_requests: u32,
    /// Stop after this long, including the time to connect
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = Duration::from_text)]
    timeout: Duration,
}

pub async fn run(arguments: Args) -> anyhow::Result<()> {
    let (settings, section) = arguments.connection.resolve()?;
    let requests = arguments.max_requests as usize;
    let limits = Limits {
        requests,
        bytes: requests * BYTES_PER_REQUEST,
        children: requests / REQUESTS_PER_CHILD,
        time: arguments.timeout,
    };

    zk::threads::start_reactor();
    let began = Instant::now();
    let visit = Visit::begin(&settings, limits.time / 2).await.map_err(|error| Exit::CannotKnow.because(error))?;
    let time_left = limits.time.saturating_sub(began.elapsed());
    let outcome = look(&*visit.session(), &settings.chroot, Limits { time: time_left, ..limits }).await;
    let server = visit.server().to_string();
    visit.end().await;

    let mut inspection = outcome?;
    yaml::name_registries(&mut inspection.registries);
    let document = Document::new(&inspection, server, &settings.chroot, limits, began.elapsed());
    if arguments.yaml {
        print(yaml::render(&section, &document))?;
        let warnings = [section.warnings(), report::shortcomings(&document), Vec::from_iter(yaml::warning(&document))];
        for warning in warnings.concat() {
            remark(format!("warning: {warning}"));
        }
    } else if arguments.json {
        say!("{}", serde_json::to_string_pretty(&document)?)?;
    } else {
        print(report::render(&document))?;
    }
    Ok(())
}

/// Fails if there is nothing to report, since the chroot is missing or ZooKeeper has shown nothing at all.
async fn look(session: &dyn Session, chroot: &str, limits: Limits) -> anyhow::Result<Inspection> {
    let broke_off = |error: StoreError| Exit::CannotKnow.because(format!("the inspection broke off: {error}"));
    let began = Instant::now();
    let inspection = inspect::inspect(session, limits).await.map_err(broke_off)?;
    match inspection.gaps.get("") {
        Some(Gap::Missing) => {
            let limits = Limits { time: limits.time.saturating_sub(began.elapsed()), ..limits.for_search() };
            Err(Exit::Missing.because(explain_missing_chroot(session, chroot, limits).await))
        }
        Some(Gap::Refused) if inspection.registries.is_empty() => Err(Exit::CannotKnow.because(
            "an ACL hides the top of the tree; give credentials that may read it, or a chroot that is readable",
        )),
        Some(Gap::Bound(inspect::Bound::Time)) => Err(Exit::CannotKnow.because("ZooKeeper did not answer in time")),
        _ => Ok(inspection),
    }
}

async fn explain_missing_chroot(session: &dyn Session, chroot: &str, limits: Limits) -> String {
    let mut message = format!("the chroot {chroot} does not exist");
    let likely_names = Vec::from_iter(chroot.split('/').skip(1));
    if let Some(whole_tree) = session.without_chroot()
        && let Ok(found) = inspect::locate(&*whole_tree, limits, &likely_names).await
        && let Some(whereabouts) = inspect::whereabouts(&found)
    {
        message += &format!("; {whereabouts}");
    }
    message
}
