//! The only wiring: it binds the sockets and starts each part. `stop` has the order in which they end.
//!
//! Checks and ZooKeeper run on the calling thread, HTTP on a second and DNS over UDP on a third, so that no load
//! of lookups can make a check late or cost the session.

pub mod file_watch;
pub mod listeners;
pub mod reload;
mod signals;
mod stop;
mod systemd;
pub mod validate;

use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::{Handle, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::file_watch::FileWatch;
use self::listeners::Listeners;
use self::signals::Signals;
use self::stop::{Running, Sessions};
use crate::config::Config;
use crate::ensembles::{Identities, Supervisor};
use crate::front::template::Templates;
use crate::front::{HttpServer, Limits, ListenerKind, dns};
use crate::net::resolver;
use crate::node::{Addresses, Engine, Node};
use crate::source::containers::ContainerSource;
use crate::source::files::{self, ServiceFiles};
use crate::state_dir::StateDir;
use crate::telemetry::history::{Kind, Note};
use crate::telemetry::logging;
use crate::{blocking, discovery, fleet, front, heap, local, process, reconcile, zk};

/// The start waits this long for the control socket, and goes on without it until the state directory answers.
const CONTROL_WITHIN: Duration = Duration::from_secs(1);

/// What the command line decides about a run of the agent.
pub struct Options {
    pub config: Config,
    /// There is none when the settings come from no file.
    pub file: Option<FileWatch>,
    /// Whether a store in memory stands in for ZooKeeper.
    pub in_memory: bool,
    /// Whether SIGTERM is a restart, where no other signal can be sent.
    pub keep_registrations: bool,
}

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Runs until a signal ends it. `started` hears the addresses once they are served.
pub async fn run(options: Options, started: impl FnOnce(&Addresses)) -> anyhow::Result<()> {
    let mut signals = Signals::new(options.keep_registrations)?;
    let (running, addresses) = start(options).await?;
    started(&addresses);

    let ending = signals.next().await;
    tokio::select! {
        () = running.stop(ending) => info!("stopped"),
        _ = signals.next() => warn!("a second signal; exiting at once"),
    }
    Ok(())
}

async fn start(options: Options) -> anyhow::Result<(Running, Addresses)> {
    // The process claims its threads, its state directory and its sockets.
    let mut config = options.config;
    logging::start(config.log).context("cannot start a thread")?;
    start_threads().context("cannot start a thread")?;
    let limits = Limits::claim();
    let directory = tokio::select! {
        locked = StateDir::lock(&config.state_dir) => locked?,
        never = process::kill_stalled_orphans(&config.state_dir) => never,
    };
    let (listeners, control) = Listeners::bind(&config, &directory)?;
    let control_binding = tokio::spawn(control.bind());
    let control_deadline = Instant::now() + CONTROL_WITHIN;
    let addresses = listeners.addresses()?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        http = %addresses.http,
        dns = %addresses.dns,
        state_dir = %config.state_dir.display(),
        "started"
    );
    Note::new(Kind::Started, concat!("zoocar ", env!("CARGO_PKG_VERSION"), " started")).record();
    tokio::spawn(process::reap_orphans());
    tokio::spawn(heap::keep_trimmed());
    tokio::spawn(directory.clone().keep_whole());
    tokio::spawn(resolver::remember(directory.clone()));

    // The engine starts on this thread.
    let config_path = options.file.as_ref().map(|file| file.path().to_owned());
    let identities = Identities::recall(&mut config, directory.clone()).await;
    let (files_handle, files_channels) = files::channels();
    let (reloader, config) = reload::start(config, options.file, files_handle)?;
    let supervisor = Supervisor::connect(config.clone(), identities, options.in_memory);
    let ensembles = supervisor.ensembles();
    let link = supervisor.main_link();
    let journal = reconcile::JournalFile::open(directory.clone(), config.clone());
    let (inheritance, (containers, container_sets), discovery, mut service_files) = tokio::join!(
        local::Inheritance::load(directory.clone()),
        ContainerSource::open(config.clone(), directory.clone()),
        discovery::start(ensembles.clone(), directory.clone()),
        ServiceFiles::open(config_path, config.clone(), directory.clone(), files_channels),
    );
    let mut first_sets = vec![local::Declaration::of_config(&config.borrow()), container_sets];
    first_sets.extend(service_files.as_mut().map(ServiceFiles::take_changes));
    let (local, desired) = local::start(config.clone(), first_sets, supervisor.reports(), inheritance);
    let fleet = fleet::start(config.clone(), ensembles.clone(), local.clone(), directory.clone());
    let close = CancellationToken::new();
    let sessions = Sessions { task: tokio::spawn(supervisor.run(desired, journal, close.clone())), close };

    // The sources and the front ends get only the facade.
    let engine = Engine {
        config: config.clone(),
        discovery: discovery.clone(),
        local: local.clone(),
        fleet,
        ensembles,
        reloader,
    };
    let node = Node::start(engine, addresses.clone());
    if let Some(service_files) = service_files {
        tokio::spawn(service_files.follow(node.clone()));
    }
    tokio::spawn(containers.follow(node.clone()));
    let closing = CancellationToken::new();
    let templates = Templates::start(config.clone(), node.catalog().clone(), directory.clone());
    let http = front::http_server(node.clone(), templates, directory.clone(), limits, closing.clone());
    let http_thread = serve(listeners, &node, &http, closing.clone()).context("cannot start serving")?;
    let control_served = http_thread.spawn(serve_control_once_bound(control_binding, directory.clone(), http));
    _ = timeout_at(control_deadline, control_served).await;

    systemd::ready();
    tokio::spawn(systemd::show_link(link));
    tokio::spawn(systemd::feed_watchdog(http_thread.clone()));
    let running = Running { config, local, discovery, directory, sessions, http_thread, closing };
    Ok((running, addresses))
}

/// Starts every thread that the agent cannot do without, since the host may refuse them later.
fn start_threads() -> io::Result<()> {
    blocking::start()?;
    resolver::start_threads()?;
    process::start_thread()?;
    zk::threads::start_reactor();
    Ok(())
}

/// Starts the HTTP and DNS threads, and gives the HTTP thread's runtime. That thread also serves DNS over TCP.
fn serve(listeners: Listeners, node: &Node, http: &HttpServer, closing: CancellationToken) -> io::Result<Handle> {
    let runtime = runtime()?;
    let http_thread = runtime.handle().clone();

    // Sockets and tasks that are made while this is held belong to the new runtime.
    let entered = runtime.enter();
    let dns = dns::Server::new(node.config().clone(), node.catalog().clone());
    let main_listener = listeners.http.try_into()?;
    tokio::spawn(http.clone().serve_tcp(main_listener, ListenerKind::Main));
    let dns_over_tcp = dns::serve_tcp(listeners.dns_tcp.try_into()?, dns.clone());
    tokio::spawn(closing.clone().run_until_cancelled_owned(dns_over_tcp));
    if let Some(metrics) = listeners.metrics {
        tokio::spawn(http.clone().serve_tcp(metrics.try_into()?, ListenerKind::Metrics));
    }
    drop(entered);

    spawn_thread("http", move || runtime.block_on(std::future::pending()))?;
    let for_waiting = http_thread.clone();
    spawn_thread("dns", move || dns::serve_udp(listeners.dns_udp, &dns, &for_waiting, &closing))?;
    Ok(http_thread)
}

fn spawn_thread(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(run)?;
    Ok(())
}

/// Returns once the control socket is served, or never will be.
async fn serve_control_once_bound(binding: JoinHandle<Option<UnixListener>>, directory: StateDir, http: HttpServer) {
    if let Ok(Some(listener)) = binding.await {
        tokio::spawn(keep_serving_control(listener, directory, http));
    }
}

/// Moves to a new socket whenever the state directory has lost the present one.
async fn keep_serving_control(mut listener: UnixListener, directory: StateDir, http: HttpServer) {
    loop {
        let serving = match listener.try_into() {
            Ok(listener) => tokio::spawn(http.clone().serve_control(listener)),
            Err(error) => return warn!(%error, "cannot serve the control socket"),
        };
        listener = listeners::next_control(&directory).await;
        serving.abort();
    }
}
