//! The reconciler's loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::journal::{Journal, Sites};
use super::plan::{Owners, Wanted};
use super::rules::Rules;
use super::site::{Pass, Site};
use super::survey::Survey;
use super::{Desired, Report};
use crate::store::{Changes, Connection, LinkWatch, Mode, Session, without_sequence};

const SITES_AT_ONCE: usize = 64;

struct Reconciler {
    desired: watch::Receiver<Desired>,
    reports: watch::Sender<Arc<Report>>,
    sites: BTreeMap<String, Site>,
    journal: Journal,
}

pub async fn run(
    desired: watch::Receiver<Desired>,
    mut link: LinkWatch,
    reports: watch::Sender<Arc<Report>>,
    mut journal: Journal,
) {
    let inherited = journal.inherit_at_start().await;
    let mut reconciler = Reconciler { desired, reports, sites: BTreeMap::new(), journal };
    reconciler.inherit(inherited);
    loop {
        let connection = link.borrow_and_update().connection().cloned();
        tokio::select! {
            biased;
            changed = link.changed() => if changed.is_err() { return },
            Some(()) = async { reconciler.serve(connection.as_ref()?).await } => {}
        }
        reconciler.sites.values_mut().for_each(Site::disconnected);
        reconciler.report(0, 0);
    }
}

impl Reconciler {
    async fn serve(&mut self, connection: &Connection) -> Option<()> {
        let changes = Arc::new(Changes::default());
        let survey = Survey::default();
        let (session, mut rules) = (&*connection.session, Rules::default());
        let mut revision = self.adopt_desired(&mut rules, session).await;
        loop {
            self.settle(connection, &changes, &survey).await;
            survey.end_pass();
            self.report(connection.number, revision);
            let retry = self.sites.values().filter_map(|site| site.due).min();
            tokio::select! {
                biased;
                Ok(()) = self.desired.changed() => revision = self.adopt_desired(&mut rules, session).await,
                paths = rules.changes.take() => {
                    rules.refresh(paths, session).await;
                    revision = self.adopt_desired(&mut rules, session).await;
                }
                paths = changes.take() => for path in &paths {
                    let site = if self.sites.contains_key(path) { Some(&**path) } else { without_sequence(path) };
                    site.and_then(|site| self.sites.get_mut(site)).map(Site::touched);
                },
                sites = self.journal.inherit() => self.inherit(sites),
                () = crate::sleep_until(retry) => {}
            }
        }
    }

    /// Looks at each place where a predecessor may have left a node.
    fn inherit(&mut self, sites: Sites) {
        for (path, sequential) in sites {
            self.sites.entry(path.clone()).or_insert_with(|| Site::new(path, sequential)).touched();
        }
    }

    /// Rules are read first, so that a provider which an operator has disabled never shows as enabled.
    async fn adopt_desired(&mut self, rules: &mut Rules, session: &dyn Session) -> u64 {
        let desired = self.desired.borrow_and_update().clone();
        let ruled = desired.claims.values().flat_map(|claim| &claim.ruled);
        rules.follow(ruled.flat_map(|publication| publication.rule_trees()).collect(), session).await;
        let mut by_path: BTreeMap<String, Vec<Wanted>> = BTreeMap::new();
        for (id, claim) in &desired.claims {
            let ruled = claim.ruled.as_ref().filter(|_| !rules.nodes.is_empty());
            for node in ruled.map_or_else(|| claim.nodes.clone(), |publication| publication.nodes(&rules.nodes)).iter()
            {
                if !self.sites.contains_key(&node.path) {
                    self.sites.insert(node.path.clone(), Site::new(node.path.clone(), node.mode == Mode::Sequential));
                }
                by_path.entry(node.path.clone()).or_default().push(Wanted {
                    id: id.clone(),
                    node: node.clone(),
                    provisional: claim.provisional,
                });
            }
        }
        for (path, site) in &mut self.sites {
            site.want(by_path.remove(&**path).unwrap_or_default());
        }
        desired.revision
    }

    async fn settle(&mut self, connection: &Connection, changes: &Arc<Changes>, survey: &Survey) {
        let session = &*connection.session;
        let paths = self.sites.iter().map(|(path, site)| (path.clone(), site.sequential)).collect();
        self.journal.record(session.id(), paths).await;

        let pass =
            Pass { session, owners: Owners { live: session.id(), earlier: self.journal.sessions() }, changes, survey };
        let now = Instant::now();
        let is_due = |site: &Site| site.due.is_some_and(|due| due <= now);
        for stage in self.sites.values().filter(|site| is_due(site)).map(Site::stage).collect::<BTreeSet<_>>() {
            let due: Vec<&mut Site> =
                self.sites.values_mut().filter(|site| is_due(site) && site.stage() == stage).collect();
            futures_util::stream::iter(due).for_each_concurrent(SITES_AT_ONCE, |site| site.settle(&pass)).await;
        }
        self.sites.retain(|_, site| !site.is_finished());
    }

    fn report(&self, connection: u64, revision: u64) {
        let mut instances = BTreeMap::new();
        self.sites.values().for_each(|site| site.report(&mut instances));
        self.reports.send_replace(Arc::new(Report { connection, revision, instances }));
    }
}
