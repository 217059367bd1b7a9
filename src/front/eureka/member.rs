//! An application's instance, with the little that is needed without decoding it again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::info::Info;
use super::status::Status;
use crate::model::{Instance, Json};
use crate::node::Listed;

/// One instance of an application. Its whole record is worked out again for each reply that is rendered.
pub struct Member {
    app: Arc<str>,
    service: Arc<str>,
    listed: Arc<Listed>,
    /// It is `None` where the instance implies it, as most do.
    identity: Option<Box<Identity>>,
    pub status: Status,
    /// It changes with anything that a reply shows of the instance.
    pub fingerprint: u64,
    /// When its record last changed, by its own agent's clock.
    pub updated: i64,
}

/// Eureka gives an instance virtual host names (VIPs) for its plain port, and others for its secure port.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum VipKind {
    Plain,
    Secure,
}

/// Enough of an instance to tell whether it has changed. The disk keeps one of each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub identity: Identity,
    pub status: Status,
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
    pub fn new(app: &Arc<str>, service: &Arc<str>, listed: &Arc<Listed>) -> Self {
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
        let fingerprint = xxh3_64_with_seed(Json::of(&listed.instance).text().as_bytes(), seed);
        let is_implied = identity == Identity::implied(app, service, &listed.instance);
        Self {
            app: app.clone(),
            service: service.clone(),
            listed: listed.clone(),
            identity: (!is_implied).then(|| Box::new(identity)),
            status: info.status,
            fingerprint,
            updated: info.updated,
        }
    }

    pub fn app(&self) -> &str {
        &self.app
    }

    pub fn id(&self) -> &str {
        self.identity.as_ref().map_or(&self.listed.instance.id, |identity| &identity.id)
    }

    /// What it was made from. Two members have the same source only if they are the same in every way.
    pub fn source(&self) -> (&str, *const Listed) {
        (&self.service, Arc::as_ptr(&self.listed))
    }

    pub fn identity(&self) -> Identity {
        let stored = self.identity.as_deref().cloned();
        stored.unwrap_or_else(|| Identity::implied(&self.app, &self.service, &self.listed.instance))
    }

    pub fn summary(&self) -> Summary {
        Summary { identity: self.identity(), status: self.status, fingerprint: self.fingerprint }
    }

    pub fn info(&self) -> Info {
        Info::of(&self.service, &self.listed.instance)
    }

    pub fn has_vip(&self, kind: VipKind, wanted: &str) -> bool {
        let vips = self.identity.as_ref().map_or(Some(&*self.service), |identity| identity.vips(kind));
        vips.is_some_and(|vips| vips.split(',').any(|vip| vip == wanted))
    }
}

impl Identity {
    fn implied(app: &Arc<str>, service: &Arc<str>, instance: &Instance) -> Self {
        Self {
            app: app.clone(),
            id: instance.id.as_str().into(),
            host: instance.address.as_str().into(),
            port: instance.port.unwrap_or(0),
            vip: Some(service.clone()),
            secure_vip: SecureVip::Same,
        }
    }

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
