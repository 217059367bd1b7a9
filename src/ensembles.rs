//! Running a session and a reconciler for each ensemble in the settings. They share nothing that one could wait for.

mod identities;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

pub use self::identities::Identities;
use crate::config::ensembles::Ensemble;
use crate::config::{Config, Live};
use crate::model::registry::EnsembleId;
use crate::reconcile::{self, Desired, JournalFile, Progress, ReportWatch, Reports};
use crate::store::memory::Memory;
use crate::store::{Link, LinkWatch, SettledWatch};
use crate::zk::{self, Adoption};

/// Some settings, with a member for each of their ensembles, in the same order.
pub struct Ensembles {
    pub config: Arc<Config>,
    pub members: Vec<Member>,
}

pub type EnsemblesWatch = watch::Receiver<Arc<Ensembles>>;

/// What the other parts can see of one running ensemble.
#[derive(Clone)]
pub struct Member {
    pub id: EnsembleId,
    pub link: LinkWatch,
    pub settled: SettledWatch,
    pub adoption: watch::Receiver<Adoption>,
}

impl Member {
    /// Returns once this host's nodes have been tried in the ensemble, or that has turned out to be out of reach.
    pub async fn until_tried(&self) {
        let Self { mut link, mut settled, .. } = self.clone();
        tokio::select! {
            _ = link.wait_for(|link| matches!(link, Link::Down { .. })) => {}
            _ = settled.wait_for(Option::is_some) => {}
        }
    }
}

impl Ensembles {
    pub fn member(&self, id: EnsembleId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The member for the `zookeeper` section.
    pub fn main(&self) -> &Member {
        &self.members[0]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Ensemble, &Member)> {
        self.config.ensembles.iter().zip(&self.members)
    }
}

/// Starts and ends the members as the settings change. Dropping it leaves the sessions open.
pub struct Supervisor {
    config: Live,
    /// Whether stores in memory stand in for ZooKeeper.
    in_memory: bool,
    identities: Identities,
    running: BTreeMap<EnsembleId, Running>,
    published: watch::Sender<Arc<Ensembles>>,
    reports: watch::Sender<Reports>,
    main_link: watch::Sender<Link>,
}

struct Running {
    member: Member,
    /// Cancelling `close` makes this task close the session and end.
    session: JoinHandle<()>,
    close: CancellationToken,
    /// The reconciler takes it once this host's services are known.
    progress: Option<Progress>,
    reconciler: Option<AbortOnDropHandle<()>>,
}

impl Supervisor {
    /// Starts to connect. Nothing is written before [`Self::run`].
    pub fn connect(mut config: Live, identities: Identities, in_memory: bool) -> Self {
        let first = config.borrow_and_update().clone();
        let mut supervisor = Self {
            config,
            in_memory,
            identities,
            running: BTreeMap::new(),
            published: watch::Sender::new(Arc::new(Ensembles { config: first.clone(), members: Vec::new() })),
            reports: watch::Sender::default(),
            main_link: watch::Sender::new(Link::Connecting),
        };
        supervisor.follow(first);
        supervisor
    }

    pub fn ensembles(&self) -> EnsemblesWatch {
        self.published.subscribe()
    }

    pub fn reports(&self) -> ReportWatch {
        self.reports.subscribe()
    }

    /// The link of whichever ensemble the `zookeeper` section describes. Its numbers start anew when that changes.
    pub fn main_link(&self) -> LinkWatch {
        self.main_link.subscribe()
    }

    /// Keeps this host's nodes in each ensemble until `close`, and then ends the sessions.
    pub async fn run(mut self, desired: watch::Receiver<Desired>, journal: JournalFile, close: CancellationToken) {
        let mut main = self.published.borrow().main().clone();
        main.link.mark_changed();
        loop {
            for running in self.running.values_mut() {
                running.reconcile(&desired, &journal);
            }
            tokio::select! {
                () = close.cancelled() => break,
                Ok(()) = main.link.changed() => {
                    self.main_link.send_replace(main.link.borrow_and_update().clone());
                }
                Ok(()) = self.config.changed() => {
                    let config = self.config.borrow_and_update().clone();
                    self.follow(config);
                }
            }
            if main.id != self.published.borrow().main().id {
                main = self.published.borrow().main().clone();
                main.link.mark_changed();
            }
        }
        join_all(std::mem::take(&mut self.running).into_values().map(Running::end)).await;
    }

    fn follow(&mut self, config: Arc<Config>) {
        self.identities.record(&config);
        let earlier = self.published.borrow().config.clone();
        for ensemble in earlier.ensembles.iter().filter(|ensemble| config.ensemble(ensemble.id).is_none()) {
            info!(ensemble = &*ensemble.name, "leaving an ensemble that is no longer in the settings");
            self.running.remove(&ensemble.id).map(Running::end);
        }
        let mut members = Vec::new();
        for ensemble in &config.ensembles {
            if !self.running.contains_key(&ensemble.id) {
                self.running.insert(ensemble.id, self.start(ensemble));
            }
            members.push(self.running[&ensemble.id].member.clone());
        }
        self.published.send_replace(Arc::new(Ensembles { config, members }));
    }

    fn start(&self, ensemble: &Ensemble) -> Running {
        let (set_link, link) = watch::channel(Link::Connecting);
        let (set_adoption, adoption) = watch::channel(Adoption::of_first(ensemble.settings.clone()));
        let progress = Progress::new(ensemble.id, self.reports.clone());
        let close = CancellationToken::new();
        let session = if self.in_memory {
            // A missing root would be reported as a likely mistake.
            let config = self.config.borrow();
            let store = Memory::with_directories(config.registries_in(ensemble.id).map(|registry| &*registry.root));
            set_link.send_replace(Link::Up(store.connect()));
            tokio::spawn(hold_until(set_link, close.clone()))
        } else {
            let config = self.config.clone();
            tokio::spawn(zk::maintain(
                ensemble.clone(),
                config,
                set_link,
                set_adoption,
                progress.settled(),
                close.clone(),
            ))
        };
        let member = Member { id: ensemble.id, link, settled: progress.settled(), adoption };
        Running { member, session, close, progress: Some(progress), reconciler: None }
    }
}

impl Running {
    fn reconcile(&mut self, desired: &watch::Receiver<Desired>, journal: &JournalFile) {
        if let Some(progress) = self.progress.take() {
            let task = reconcile::run(desired.clone(), self.member.link.clone(), progress, journal.clone());
            self.reconciler = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        }
    }

    /// The session closes whether or not the result is awaited. That removes our nodes.
    fn end(self) -> JoinHandle<()> {
        self.close.cancel();
        self.session
    }
}

/// A link's readers take the end of its sender for the end of the ensemble.
async fn hold_until(link: watch::Sender<Link>, close: CancellationToken) {
    close.cancelled().await;
    drop(link);
}
