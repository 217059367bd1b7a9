//! What is known of the revisions of applications' members: the exports of each, from ZooKeeper or from a member.

use std::collections::{BTreeMap, BTreeSet};

use super::application::{Export, REMOTE, REVISION, STORAGE};
use super::provider::ProviderNode;
use super::{APPLICATION, metadata_service};
use crate::layout::{Answer, Notice, Question};
use crate::model::{Endpoint, check_node_name};

/// Members of further revisions are not asked.
const MAX_ASKED: usize = 256;
/// A question names this many members, so that one which is down does not leave it open.
const MAX_CANDIDATES: usize = 16;

/// An application's name and one of its revisions.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RevisionId {
    pub application: String,
    pub revision: String,
}

impl RevisionId {
    /// Gives `None` for a URL, and for a member that provides nothing.
    pub fn of(node: &ProviderNode) -> Option<Self> {
        let revision = node.get(REVISION);
        if node.member.is_none() || revision == "0" || check_node_name(revision).is_err() {
            return None;
        }
        Some(Self { application: node.get(APPLICATION).into(), revision: revision.into() })
    }
}

/// What a revision provides of the interface.
pub enum Knowledge<'a> {
    Exports(&'a [Export]),
    /// The revision is new, and its members get no calls until the first attempt to ask one has ended.
    Awaited,
    Unknown,
}

/// The revisions that have members.
#[derive(Default)]
pub struct Revisions(BTreeMap<RevisionId, Revision>);

struct Revision {
    /// The hashes of the members' paths.
    members: BTreeSet<u64>,
    state: State,
}

enum State {
    /// The document is in ZooKeeper.
    Stored,
    CannotAsk(&'static str),
    /// A revision is new if it appeared after the service was loaded.
    Asking {
        is_new: bool,
    },
    Failed(String),
    Answered(Vec<Export>),
}

impl Revisions {
    pub fn add_member(&mut self, hash: u64, node: &ProviderNode, is_new: bool) {
        let Some(id) = RevisionId::of(node) else { return };
        let state = if node.get(STORAGE) == REMOTE {
            State::Stored
        } else if node.member.as_ref().is_none_or(|member| member.metadata_service.is_none()) {
            State::CannotAsk("only its providers know, and they do not tell it over Triple")
        } else if self.0.len() >= MAX_ASKED {
            State::CannotAsk("the service has too many revisions to ask about each")
        } else {
            State::Asking { is_new }
        };
        let revision = self.0.entry(id).or_insert(Revision { members: BTreeSet::new(), state });
        revision.members.insert(hash);
    }

    /// The revision stays until [`Self::drop_unused`], so that a node which is only rewritten loses nothing.
    pub fn remove_member(&mut self, hash: u64, node: &ProviderNode) {
        if let Some(revision) = RevisionId::of(node).and_then(|id| self.0.get_mut(&id)) {
            revision.members.remove(&hash);
        }
    }

    pub fn drop_unused(&mut self) {
        self.0.retain(|_, revision| !revision.members.is_empty());
    }

    pub fn members(&self, id: &RevisionId) -> impl Iterator<Item = u64> {
        self.0.get(id).into_iter().flat_map(|revision| &revision.members).copied()
    }

    /// What members have told of a revision.
    pub fn knowledge(&self, id: &RevisionId) -> Knowledge<'_> {
        match self.0.get(id).map(|revision| &revision.state) {
            Some(State::Answered(exports)) => Knowledge::Exports(exports),
            Some(State::Asking { is_new: true }) => Knowledge::Awaited,
            _ => Knowledge::Unknown,
        }
    }

    /// The open questions about the revisions of these applications.
    pub fn questions<'a>(
        &self,
        applications: &BTreeSet<String>,
        node: impl Fn(u64) -> Option<&'a ProviderNode>,
    ) -> Vec<Question> {
        let mut questions = Vec::new();
        for (id, revision) in &self.0 {
            let is_open = matches!(revision.state, State::Asking { .. } | State::Failed(_));
            if !is_open || !applications.contains(&id.application) {
                continue;
            }
            let mut service = None;
            let mut endpoints = Vec::new();
            for node in revision.members.iter().take(MAX_CANDIDATES).filter_map(|hash| node(*hash)) {
                if let Some(offered) = node.member.as_ref().and_then(|member| member.metadata_service) {
                    endpoints.push(Endpoint { host: node.host.to_string(), port: offered.port });
                    service = Some(offered);
                }
            }
            if let Some(service) = service {
                questions.push(metadata_service::question(&id.application, &id.revision, service, endpoints));
            }
        }
        questions
    }

    /// Takes the outcome of a question. Gives its revision if that changes what is known of it.
    pub fn answer(&mut self, key: &str, answer: Answer, interface: &str) -> Option<RevisionId> {
        let (application, revision) = key.split_once('/')?;
        let id = RevisionId { application: application.into(), revision: revision.into() };
        let state = &mut self.0.get_mut(&id)?.state;
        let had_failed = matches!(state, State::Failed(_));
        *state = match answer.map(|reply| metadata_service::document(reply)?.exports(interface)) {
            Ok(Ok(exports)) => State::Answered(exports),
            Ok(Err(_)) => State::CannotAsk("its document is over the limits"),
            Err(error) => State::Failed(error.to_string()),
        };
        let is_no_news = had_failed && matches!(state, State::Failed(_));
        Some(id).filter(|_| !is_no_news)
    }

    /// Says which revisions are unknown, of those for which `path_if_unknown` gives the application's directory.
    pub fn notices(&self, path_if_unknown: impl Fn(&RevisionId) -> Option<String>, are_listed: bool) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (id, revision) in &self.0 {
            let reason = match &revision.state {
                State::Answered(_) => continue,
                State::Stored => "its document is not in ZooKeeper".into(),
                State::CannotAsk(reason) => (*reason).into(),
                State::Asking { .. } => "a provider is being asked".into(),
                State::Failed(error) => format!("asking a provider failed: {error}"),
            };
            let Some(path) = path_if_unknown(id) else { continue };
            let is_listed = are_listed && !matches!(revision.state, State::Asking { is_new: true });
            let effect = if is_listed { "are listed without them" } else { "are listed only if they register a URL" };
            let text = format!(
                "the interfaces, groups, versions and tags of revision {} are unknown ({reason}); its instances {effect}",
                id.revision
            );
            let is_provisional = is_listed && matches!(revision.state, State::Asking { .. });
            notices.push(Notice { path, text, is_provisional });
        }
        notices
    }
}
