//! `zoocar exec`: running a program as a registered service.
//!
//! It takes two processes, so that either can clean up after a SIGKILL of the other. The one that the user starts only
//! relays signals. Its child, the supervisor, starts the program and keeps the registration.

mod children;
mod port;
mod registration;
mod relay;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context;
use nix::unistd::Pid;

use self::port::Wanted;
use self::registration::{LEASE, Registration};
use self::signals::Signals;
use self::supervisor::Job;
use super::locate::{AgentArgs, Purpose};
use super::service_args::{Lifetime, ServiceArgs};
use crate::config::service::ServiceName;
use crate::config::value::FromText;

/// This variable tells a process that it is the supervisor, and holds the relay's pid.
const RELAY_PID: &str = "ZOOCAR_EXEC_RELAY";

#[derive(clap::Args)]
pub struct Args {
    /// The name that callers look up
    #[arg(long)]
    name: String,
    /// The port that the program listens on, or `auto` for a free one. The program gets it in $PORT
    #[arg(long, value_name = "PORT|auto", value_parser = Wanted::from_text)]
    port: Option<Wanted>,
    /// On SIGTERM, deregister and then wait this long before passing the signal on
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text, default_value = "5s")]
    wait: Duration,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    agent: AgentArgs,
}

/// Gives the status to exit with. Call it before any thread has started, since it blocks the signals.
pub async fn run(arguments: Args) -> anyhow::Result<u8> {
    let signals = Signals::catch_all().context("cannot catch signals")?;
    nix::sys::prctl::set_child_subreaper(true).context("cannot adopt the program's orphans")?;
    match std::env::var(RELAY_PID).ok().and_then(|pid| pid.parse().ok()) {
        Some(pid) => supervise(arguments, Pid::from_raw(pid), signals).await,
        None => relay::run(signals).await,
    }
}

async fn supervise(arguments: Args, relay: Pid, signals: Signals) -> anyhow::Result<u8> {
    let Args { name, port, wait, command, service, agent } = arguments;
    // The port stays claimed until this function returns.
    let port = port.map(Wanted::choose).transpose().context("cannot find a free port")?;
    let port_number = port.as_ref().map(|port| port.number);
    let request = service.body(&name, port_number, Lifetime { lease: Some(LEASE), forgets_on_exit: true })?;
    let id = match service.id {
        Some(id) => id,
        None => random_id(&name)?,
    };
    let mut variables = vec![("ZOOCAR_ID", id.clone())];
    variables.extend(port_number.map(|port| ("PORT", port.to_string())));
    let registration = Registration::new(agent.search(Purpose::Register)?, id, request);
    supervisor::run(Job { command, variables, wait, relay }, registration, signals).await
}

/// Neither a port nor a pid would do: a job may have no port, and in containers all jobs have one pid.
fn random_id(name: &str) -> anyhow::Result<String> {
    let ServiceName(name) = ServiceName::from_text(name)?;
    let mut bytes = [0; 6];
    getrandom::fill(&mut bytes)?;
    Ok(format!("{}-{}", name.replace('/', "~"), hex::encode(bytes)))
}
