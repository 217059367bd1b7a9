//! Keeping a session: reconnecting, starting anew after an expiry, and moving to new settings.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::adoption::{Adoption, NotAdopted};
use super::dial::{Dial, Dialer};
use super::line::Line;
use super::retiring::{Retiring, close_soon};
use super::{membership, read_only};
use crate::config::Live;
use crate::config::ensembles::Ensemble;
use crate::config::zookeeper::Zookeeper;
use crate::locked;
use crate::model::registry::{EnsembleId, MAIN_ENSEMBLE};
use crate::store::{Connection, Link, PacedSession, ReadHistory, Session, SettledWatch};
use crate::telemetry::faults::{Affected, Indicator, Kind};
use crate::telemetry::history::{self, Note};

/// Only a connection that lasted this long resets the backoff, so a flapping link stays slow.
const STABLE: Duration = Duration::from_secs(5);

/// Runs until `close`, and then ends the session. Dropping the future instead leaves the session open.
pub async fn maintain(
    ensemble: Ensemble,
    config: Live,
    link: watch::Sender<Link>,
    adoption: watch::Sender<Adoption>,
    settled: SettledWatch,
    close: CancellationToken,
) {
    let state = LinkState::new(Box::new(Dialer::new), ensemble, config.clone(), link.clone(), adoption, settled);
    let accompanying = accompany(state.ensemble_in_use.subscribe(), config, link);
    tokio::select! {
        () = state.run(close) => {}
        () = accompanying => {}
    }
}

/// Runs the work that makes connections of its own, and starts it afresh when other settings come into use.
async fn accompany(mut in_use: watch::Receiver<Ensemble>, config: Live, link: watch::Sender<Link>) {
    loop {
        let ensemble = in_use.borrow_and_update().clone();
        tokio::select! {
            never = read_only::offer(ensemble.settings.clone(), link.clone()) => match never {},
            never = membership::watch_over(ensemble, config.clone(), link.subscribe()) => match never {},
            changed = in_use.changed() => if changed.is_err() { return },
        }
    }
}

/// The state of the link. Settings from a reload replace those in use only once they give a session, so a mistyped
/// server costs nothing, even if the connection breaks meanwhile.
struct LinkState<D: Dial> {
    new_dialer: Box<dyn Fn(Zookeeper) -> D + Send + Sync>,
    ensemble: EnsembleId,
    config: Live,
    settled: SettledWatch,
    /// The dialer of the last settings that gave a session, or of the latest if none has.
    in_use: D,
    /// The present name, with the settings of `in_use`.
    ensemble_in_use: watch::Sender<Ensemble>,
    /// The dialer of newer settings, until they give a session.
    candidate: Option<D>,
    /// The connection that `in_use` made, and when.
    current: Option<(D::Line, Instant)>,
    retiring: Retiring,
    /// See [`Connection::number`] and [`Connection::losses`].
    connections: u64,
    losses: u64,
    history: Arc<ReadHistory>,
    status: Status,
}

/// What moves the link from one state to the next. `L` is a connection that a dialer has made.
enum Event<L> {
    Close,
    Lost,
    NewSettings(Box<Ensemble>),
    TakenOver,
    Reconnected(L),
    Moved(L),
}

impl<D: Dial> LinkState<D> {
    fn new(
        new_dialer: Box<dyn Fn(Zookeeper) -> D + Send + Sync>,
        ensemble: Ensemble,
        config: Live,
        link: watch::Sender<Link>,
        adoption: watch::Sender<Adoption>,
        settled: SettledWatch,
    ) -> Self {
        let ensemble_in_use = watch::Sender::new(ensemble.clone());
        let in_use = new_dialer(ensemble.settings);
        let status = Status {
            link,
            adoption,
            causes: Mutex::default(),
            indicator: Indicator::new(Kind::Zookeeper, &ensemble.name),
            ensemble: ensemble.name,
        };
        Self {
            new_dialer,
            ensemble: ensemble.id,
            config,
            settled,
            ensemble_in_use,
            in_use,
            candidate: None,
            current: None,
            retiring: Retiring::default(),
            connections: 0,
            losses: 0,
            history: Arc::default(),
            status,
        }
    }

    async fn run(mut self, close: CancellationToken) {
        loop {
            match self.next_event(&close).await {
                Event::Close => break,
                Event::Lost => self.lose(),
                Event::NewSettings(ensemble) => self.follow(*ensemble),
                Event::TakenOver => self.end_earlier_sessions(),
                Event::Reconnected(line) => self.reconnect(line),
                Event::Moved(line) => self.move_to(line),
            }
        }
        let close_current = async {
            if let Some((line, _)) = self.current {
                close_soon(line).await;
            }
        };
        tokio::join!(close_current, self.retiring.close());
    }

    async fn next_event(&mut self, close: &CancellationToken) -> Event<D::Line> {
        let latest = self.latest_settings().clone();
        let is_connected = self.current.is_some();
        let lost = async {
            self.current.as_mut()?.0.lost().await;
            Some(())
        };
        let new_settings = async {
            let differs = |ensemble: &Ensemble| ensemble.settings != latest || ensemble.name != self.status.ensemble;
            let config =
                self.config.wait_for(|config| config.ensemble(self.ensemble).is_some_and(differs)).await.ok()?;
            config.ensemble(self.ensemble).cloned()
        };
        let taken_over =
            async { self.settled.wait_for(|settled| self.retiring.may_go(*settled, self.connections)).await.is_ok() };
        let status = &self.status;
        let moved = async { Some(self.candidate.as_mut()?.dial(&|cause| status.candidate_failed(cause)).await) };
        let reconnected = async { self.in_use.dial(&|cause| status.failed(cause)).await };
        tokio::select! {
            biased;
            () = close.cancelled() => Event::Close,
            Some(()) = lost => Event::Lost,
            Some(settings) = new_settings => Event::NewSettings(Box::new(settings)),
            true = taken_over => Event::TakenOver,
            Some(line) = moved => Event::Moved(line),
            line = reconnected, if !is_connected => Event::Reconnected(line),
        }
    }

    fn latest_settings(&self) -> &Zookeeper {
        self.candidate.as_ref().unwrap_or(&self.in_use).settings()
    }

    fn follow(&mut self, Ensemble { name, settings, .. }: Ensemble) {
        if name != self.status.ensemble {
            info!(
                ensemble = &*name,
                earlier = &*self.status.ensemble,
                "an ensemble has a new name, and keeps its session"
            );
            self.status.indicator = Indicator::new(Kind::Zookeeper, &name);
            self.ensemble_in_use.send_modify(|ensemble| ensemble.name = name.clone());
            self.status.ensemble = name;
        }
        if settings != *self.latest_settings() {
            self.change_settings(settings.clone());
            let outcome = if self.candidate.is_some() { None } else { Some(Ok(())) };
            self.status.adoption.send_replace(Adoption { settings, outcome });
        }
    }

    fn lose(&mut self) {
        warn!(ensemble = self.status.logged_name(), "lost the connection to ZooKeeper");
        Note::new(history::Kind::Disconnected, "the connection was lost").about(&self.status.ensemble).record();
        let was_stable = self.current.as_ref().is_some_and(|(_, since)| since.elapsed() >= STABLE);
        self.current = None;
        self.status.lost();
        self.in_use.restart(was_stable);
    }

    fn change_settings(&mut self, settings: Zookeeper) {
        self.status.forget_candidate();
        if settings == *self.in_use.settings() {
            self.candidate = None;
            return;
        }
        info!(ensemble = self.status.logged_name(), "the ZooKeeper settings changed; moving to a new session");
        let dialer = (self.new_dialer)(settings);
        if self.connections > 0 {
            self.candidate = Some(dialer);
        } else {
            self.in_use = dialer;
            self.ensemble_in_use.send_modify(|ensemble| ensemble.settings = self.in_use.settings().clone());
            // The agent started in an outage, as far as it can tell.
            self.losses = 1;
        }
    }

    fn end_earlier_sessions(&mut self) {
        let retiring = std::mem::take(&mut self.retiring);
        tokio::spawn(retiring.close());
    }

    fn reconnect(&mut self, line: D::Line) {
        let has_lost_session = self.in_use.take_session_loss();
        if has_lost_session {
            self.losses += 1;
        }
        let occasion = match (self.connections, has_lost_session) {
            (0, _) => "the first of this process",
            (_, true) => "a new one, since the last has expired",
            (_, false) => "the same as before",
        };
        self.use_line(line, occasion);
    }

    fn move_to(&mut self, line: D::Line) {
        let Some(mut candidate) = self.candidate.take() else { return };
        candidate.take_session_loss();
        let old_line = self.current.take().map(|(line, _)| line);
        // Other servers may be another ensemble, which the other providers have yet to move to.
        let is_seamless = old_line.as_ref().is_some_and(|old| candidate.settings().servers.contains(old.server()));
        if !is_seamless {
            self.losses += 1;
        }
        let old_dialer = std::mem::replace(&mut self.in_use, candidate);
        self.ensemble_in_use.send_modify(|ensemble| ensemble.settings = self.in_use.settings().clone());
        self.status.forget_candidate();
        self.use_line(line, "a new one, since the settings changed");
        self.status.adoption.send_modify(|adoption| adoption.outcome = Some(Ok(())));
        self.retiring.add(old_dialer, old_line, self.status.link.subscribe(), *self.settled.borrow());
    }

    /// `occasion` tells the history which session this is.
    fn use_line(&mut self, line: D::Line, occasion: &str) {
        self.connections += 1;
        let session = PacedSession::new(line.session(), self.history.clone());
        info!(
            ensemble = self.status.logged_name(),
            server = %line.server(),
            session = format!("{:#x}", session.id()),
            session_timeout = %humantime::format_duration(line.granted_timeout()),
            emulated_watches = session.emulates_watches(),
            "connected to ZooKeeper"
        );
        let cause = format!("{} gives the session {:#x}, {occasion}", line.server(), session.id());
        Note::new(history::Kind::Connected, cause).about(&self.status.ensemble).record();
        self.status.connected(Connection {
            session,
            audit: Arc::default(),
            number: self.connections,
            losses: self.losses,
            server: line.server().to_string(),
            chroot: self.in_use.settings().chroot.clone(),
            move_error: None,
        });
        self.current = Some((line, Instant::now()));
    }
}

/// Tells the rest of the agent how the link stands.
struct Status {
    /// The name that the ensemble has now.
    ensemble: Arc<str>,
    link: watch::Sender<Link>,
    adoption: watch::Sender<Adoption>,
    causes: Mutex<Causes>,
    indicator: Indicator,
}

/// Why each dialer gets no session.
#[derive(Default)]
struct Causes {
    in_use: Option<String>,
    candidate: Option<String>,
}

impl Status {
    /// Most agents have only the main ensemble, so its lines name none.
    fn logged_name(&self) -> Option<&str> {
        Some(&*self.ensemble).filter(|name| *name != MAIN_ENSEMBLE)
    }

    fn connected(&self, mut connection: Connection) {
        let mut causes = locked(&self.causes);
        causes.in_use = None;
        connection.move_error = causes.candidate.clone();
        self.link.send_replace(Link::Up(connection));
    }

    fn lost(&self) {
        locked(&self.causes).in_use = Some("the connection was lost".into());
        self.show();
    }

    fn failed(&self, cause: String) {
        warn!(ensemble = self.logged_name(), error = %cause, "cannot reach ZooKeeper");
        locked(&self.causes).in_use = Some(cause);
        self.show();
    }

    fn candidate_failed(&self, cause: String) {
        let summary = "cannot reach ZooKeeper with the new settings, so the earlier ones stay in use";
        self.indicator.raise(summary, &cause, Affected::NO_SERVICE);
        locked(&self.causes).candidate = Some(cause.clone());
        self.show();
        self.adoption.send_modify(|adoption| adoption.outcome = Some(Err(NotAdopted::Failed(cause))));
    }

    fn forget_candidate(&self) {
        self.indicator.clear();
        locked(&self.causes).candidate = None;
        self.show();
    }

    fn show(&self) {
        let causes = locked(&self.causes);
        let error = match (&causes.in_use, &causes.candidate) {
            (Some(in_use), Some(candidate)) => format!("{candidate}; with the earlier settings: {in_use}"),
            (Some(in_use), None) => in_use.clone(),
            (None, candidate) => return self.show_move_error(candidate.clone()),
        };
        let read_only = self.link.borrow().read_only().cloned();
        self.link.send_replace(Link::Down { error, read_only });
    }

    /// Only `/v1/status` shows this. Announcing it would look like a new connection.
    fn show_move_error(&self, error: Option<String>) {
        self.link.send_if_modified(|link| {
            if let Link::Up(connection) = link {
                connection.move_error = error;
            }
            false
        });
    }
}

#[cfg(test)]
mod tests;
