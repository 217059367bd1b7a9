//! The only wiring: it binds, starts each part, and stops them in order.
//!
//! Checks and ZooKeeper run on the calling thread, HTTP on a second and DNS over UDP on a third, so that no load
//! of lookups can make a check late or cost the session.

pub mod file_watch;
pub mod listeners;
pub mod reload;
mod systemd;
pub mod validate;

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::file_watch::FileWatch;
use self::listeners::Listeners;
use crate::config::Config;
use crate::front::template::Templates;
use crate::front::{App, Door, Eureka, Limits, dns};
use crate::net::{owed, resolver};
use crate::node::{Addresses, Engine, Node};
use crate::state_dir::StateDir;
use crate::store::Link;
use crate::store::memory::Memory;
use crate::telemetry::logging;
use crate::{blocking, discovery, front, local, process, reconcile, zk};

/// The start waits this long for the control socket, and goes on without it until the state directory answers.
const CONTROL_WITHIN: Duration = Duration::from_secs(1);
/// Each step of a stop that depends on ZooKeeper or the disk gets this long.
const STOP_STEP: Duration = Duration::from_secs(2);
/// For the requests under way at the exit.
const LAST_REPLIES: Duration = Duration::from_millis(50);
/// For a client that has connected and has yet to ask.
const FIRST_REPLIES: Duration = Duration::from_secs(1);

pub struct Options {
    pub config: Config,
    /// `None` when the settings come from no file.
    pub file: Option<FileWatch>,
    pub in_memory: bool,
    /// Whether SIGTERM is a restart, where no other signal can be sent.
    pub keep_registrations: bool,
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Runs until a signal ends it. `started` hears the addresses once they are bound.
pub async fn run(options: Options, started: impl FnOnce(&Addresses)) -> anyhow::Result<()> {
    let Options { config, file, in_memory, keep_registrations } = options;
    let mut signals = Signals::new(keep_registrations)?;
    logging::start(config.log).context("cannot start a thread")?;
    start_threads().context("cannot start a thread")?;
    let limits = Limits::claim();
    let directory = StateDir::lock(&config.state_dir).await?;
    let (listeners, control) = Listeners::bind(&config, &directory)?;
    let control = tokio::spawn(control.bind());
    let control_deadline = Instant::now() + CONTROL_WITHIN;
    let addresses = listeners.addresses()?;
    info!(version = env!("CARGO_PKG_VERSION"), http = %addresses.http, dns = %addresses.dns, state_dir = %config.state_dir.display(), "started");
    tokio::spawn(process::reap_orphans());
    tokio::spawn(resolver::remember(directory.clone()));

    let (reloader, config) = reload::start(config, file)?;
    let (set_link, link) = watch::channel(Link::Connecting);
    let progress = reconcile::Progress::default();
    let close_session = CancellationToken::new();
    let session = if in_memory {
        set_link.send_replace(Link::Up(Arc::new(Memory::default()).connect()));
        None
    } else {
        Some(tokio::spawn(zk::maintain(config.clone(), set_link.clone(), progress.settled(), close_session.clone())))
    };
    let journal = reconcile::Journal::open(directory.clone());
    let (inheritance, discovery) = tokio::join!(
        local::Inheritance::load(directory.clone()),
        discovery::start(config.clone(), link.clone(), progress.settled(), directory.clone()),
    );
    let (local, desired) = local::start(config.clone(), progress.reports(), inheritance);
    tokio::spawn(reconcile::run(desired, link.clone(), progress, journal));

    let engine = Engine {
        config: config.clone(),
        discovery: discovery.clone(),
        local: local.clone(),
        link: link.clone(),
        reloader,
    };
    let node = Node::start(engine, addresses.clone());
    let app = Arc::new(App {
        templates: Templates::start(config.clone(), node.catalog().clone(), directory.clone()),
        eureka: Eureka::new(node.clone(), directory.clone()),
        node,
        limits,
        closing: CancellationToken::new(),
    });
    let http_thread = serve(listeners, &app).context("cannot start serving")?;
    _ = timeout_at(control_deadline, serve_control(control, &http_thread, app.clone())).await;
    systemd::ready();
    tokio::spawn(systemd::show_link(link));
    tokio::spawn(systemd::feed_watchdog(http_thread.clone()));
    started(&addresses);

    let ending = signals.next().await;
    let grace = config.borrow().shutdown_grace;
    systemd::stopping(grace + 4 * STOP_STEP);
    let stop = async {
        if ending == Ending::Stop {
            info!("stopping: deregistering");
            if let Err(cause) = local.withdraw(STOP_STEP).await {
                warn!(%cause, "ZooKeeper has not confirmed the deregistration; the nodes go with the session");
            }
            sleep(grace).await;
        } else {
            info!("restarting: leaving the nodes for the next process");
        }
        app.closing.cancel();
        let last_writes = timeout(STOP_STEP, async {
            tokio::join!(discovery.write_to_disk(), record_local_services(&local));
            directory.flush().await;
        });
        _ = tokio::join!(last_writes, http_thread.spawn(last_replies()));
        if let (Ending::Stop, Some(session)) = (ending, session) {
            close_session.cancel();
            _ = timeout(STOP_STEP, session).await;
        }
    };
    tokio::select! {
        () = stop => info!("stopped"),
        _ = signals.next() => warn!("a second signal; exiting at once"),
    }
    Ok(())
}

/// Starts every thread that the agent cannot do without, since the host may refuse them later.
fn start_threads() -> std::io::Result<()> {
    blocking::start()?;
    resolver::start_threads()?;
    process::start_thread()?;
    zk::threads::start_reactor();
    Ok(())
}

async fn record_local_services(local: &local::Local) {
    let Ok(accepted) = local.caught_up().await else { return };
    if let Err(cause) = accepted.recorded(STOP_STEP / 2).await {
        warn!(%cause, "the next process may lack the latest drains and run-time registrations");
    }
}

async fn last_replies() {
    sleep(LAST_REPLIES).await;
    _ = timeout(FIRST_REPLIES, owed::until_none()).await;
}

/// Gives the HTTP thread's runtime.
fn serve(listeners: Listeners, app: &Arc<App>) -> std::io::Result<Handle> {
    let runtime = runtime()?;
    let (handle, closing) = (runtime.handle().clone(), app.closing.clone());
    let entered = runtime.enter();
    let dns = dns::Server::new(app.node.config().clone(), app.node.catalog().clone());
    tokio::spawn(front::serve_tcp(listeners.http.try_into()?, Door::Main, app.clone()));
    tokio::spawn(closing.clone().run_until_cancelled_owned(dns::serve_tcp(listeners.dns_tcp.try_into()?, dns.clone())));
    if let Some(metrics) = listeners.metrics {
        tokio::spawn(front::serve_tcp(metrics.try_into()?, Door::Metrics, app.clone()));
    }
    drop(entered);
    let thread = |name: &str| std::thread::Builder::new().name(name.into());
    thread("http").spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    let for_waiting = handle.clone();
    thread("dns").spawn(move || dns::serve_udp(listeners.dns_udp, &dns, &for_waiting, &closing))?;
    Ok(handle)
}

/// Serves the control socket once it is bound. The handle ends then, and need not be waited for.
fn serve_control(binding: JoinHandle<Option<UnixListener>>, http_thread: &Handle, app: Arc<App>) -> JoinHandle<()> {
    http_thread.spawn(async move {
        let Ok(Some(listener)) = binding.await else { return };
        match listener.try_into() {
            Ok(listener) => _ = tokio::spawn(front::serve_control(listener, app)),
            Err(error) => warn!(%error, "cannot serve the control socket"),
        }
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Stop,
    Restart,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    restart: Signal,
    on_terminate: Ending,
}

impl Signals {
    fn new(keep_registrations: bool) -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            restart: signal(SignalKind::user_defined2())?,
            on_terminate: if keep_registrations { Ending::Restart } else { Ending::Stop },
        })
    }

    async fn next(&mut self) -> Ending {
        tokio::select! {
            _ = self.terminate.recv() => self.on_terminate,
            _ = self.interrupt.recv() => Ending::Stop,
            _ = self.restart.recv() => Ending::Restart,
        }
    }
}
