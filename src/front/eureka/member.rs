//! An application's instances, each with the little that is needed without decoding it again.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::info::Info;
use super::status::Status;
use crate::model::Instance;
use crate::node::{Filter, List, Listed};

/// One instance of an application. Its whole record is worked out again for each reply that is rendered.
pub struct Member {
    service: Arc<str>,
    listed: Arc<Listed>,
    pub summary: Summary,
    /// When its record last changed, by its own agent's clock.
    pub updated: i64,
}

/// Eureka gives an instance virtual host names (VIPs) for its plain port, and others for its secure port.
#[derive(Clone, Copy)]
pub enum VipKind {
    Plain,
    Secure,
}

/// Enough of an instance to tell whether it has changed. The disk keeps one of each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub identity: Identity,
    pub status: Status,
    /// It changes with anything that a reply shows of the instance.
    pub fingerprint: u64,
}

/// All that some client files an instance under: Java and Python use the id, Node the host, port and VIP,
/// and Steeltoe both VIPs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub app: Arc<str>,
    pub id: Box<str>,
    host: Box<str>,
    port: u16,
    pub vip: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "SecureVip::is_same")]
    secure_vip: SecureVip,
}

/// Most instances have one name for both of their ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum SecureVip {
    #[default]
    Same,
    Absent,
    Other(Arc<str>),
}

impl SecureVip {
    fn of(info: &Info) -> Self {
        match &info.secure_vip {
            secure if *secure == info.vip => Self::Same,
            None => Self::Absent,
            Some(name) => Self::Other(name.as_str().into()),
        }
    }

    fn is_same(&self) -> bool {
        *self == Self::Same
    }
}

impl Member {
    fn new(app: &Arc<str>, service: &Arc<str>, listed: &Arc<Listed>) -> Self {
        let info = Info::of(service, &listed.instance);
        // Most VIPs are the service's name, and share its memory.
        let share = |vip: String| if *vip == **service { service.clone() } else { vip.into() };
        let identity = Identity {
            app: app.clone(),
            secure_vip: SecureVip::of(&info),
            id: info.id.into(),
            host: info.host_name.into(),
            port: info.port.number,
            vip: info.vip.map(share),
        };
        let seed = xxh3_64(service.as_bytes());
        let fingerprint = xxh3_64_with_seed(listed.json.text().as_bytes(), seed);
        Self {
            service: service.clone(),
            listed: listed.clone(),
            summary: Summary { identity, status: info.status, fingerprint },
            updated: info.updated,
        }
    }

    pub fn id(&self) -> &str {
        &self.summary.identity.id
    }

    pub fn info(&self) -> Info {
        Info::of(&self.service, &self.listed.instance)
    }

    pub fn has_vip(&self, kind: VipKind, wanted: &str) -> bool {
        let vips = self.summary.identity.vips(kind);
        vips.is_some_and(|vips| vips.split(',').any(|vip| vip == wanted))
    }
}

impl Identity {
    /// Release 0.1 stored no secure VIP. Without this, an instance that has its own would seem to have been replaced.
    pub fn complete_from(&mut self, present: &Self) {
        let completed = Self { secure_vip: present.secure_vip.clone(), ..self.clone() };
        if self.secure_vip.is_same() && completed == *present {
            *self = completed;
        }
    }

    /// The names of this kind, with commas between them.
    fn vips(&self, kind: VipKind) -> Option<&str> {
        match (kind, &self.secure_vip) {
            (VipKind::Plain, _) | (VipKind::Secure, SecureVip::Same) => self.vip.as_deref(),
            (VipKind::Secure, SecureVip::Absent) => None,
            (VipKind::Secure, SecureVip::Other(names)) => Some(names),
        }
    }

    /// Enough of a record for every client to find the one to delete.
    pub fn info(&self) -> Info {
        let instance = Instance { enabled: false, ..Instance::new(&*self.id, &*self.host, Some(self.port)) };
        Info {
            status: Status::Down,
            vip: self.vips(VipKind::Plain).map(String::from),
            secure_vip: self.vips(VipKind::Secure).map(String::from),
            health_check_url: None,
            metadata: Default::default(),
            ..Info::of(&self.app, &instance)
        }
    }
}

/// An application's members, sorted by id and unique in it. Those in `known` that have not changed are used again.
///
/// There are several lists where services differ in letter case alone. Of two members with one id, one that is up wins.
pub fn members(app: &Arc<str>, lists: &[Arc<List>], known: &[Arc<Member>]) -> Vec<Arc<Member>> {
    let known: HashMap<_, _> = known.iter().map(|member| (Arc::as_ptr(&member.listed), member)).collect();
    let count = lists.iter().map(|list| list.instances.len()).sum();
    let mut members = Vec::with_capacity(count);
    // Eureka's clients cannot ask for a tag.
    let everyone = Filter::default();
    for list in lists {
        for listed in list.instances.iter().filter(|listed| everyone.meets_reservation(&listed.instance)) {
            let member = match known.get(&Arc::as_ptr(listed)) {
                Some(&member) => member.clone(),
                None => Arc::new(Member::new(app, &list.name, listed)),
            };
            members.push(member);
        }
    }
    let rank = |member: &Member| (member.summary.status != Status::Up, member.summary.fingerprint);
    members.sort_by(|a, b| (a.id(), rank(a)).cmp(&(b.id(), rank(b))));
    members.dedup_by(|a, b| a.id() == b.id());
    members
}

pub fn find<'a>(members: &'a [Arc<Member>], id: &str) -> Option<&'a Arc<Member>> {
    let position = members.binary_search_by(|member| member.id().cmp(id)).ok()?;
    Some(&members[position])
}
