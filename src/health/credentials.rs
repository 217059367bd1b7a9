//! Sharing loaded certificates between checks, since the system's CAs are many.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::ProbeError;
use crate::blocking::DISK;
use crate::locked;
use crate::model::check::{Identity, Tls, Trust};
use crate::net::tls::{Credentials, Unusable};
use crate::resources::Use;

/// Rotated files would otherwise pile up.
const MAX_ENTRIES: usize = 64;

/// The credentials that checks have used. Its clones share them.
#[derive(Clone, Default)]
pub struct CredentialCache(Arc<Mutex<HashMap<Source, Loading>>>);

type Source = (Trust, Option<Identity>);
/// Credentials, or the work of loading them. That goes on when its callers give up, so a stalled disk costs one thread.
type Loading = Shared<BoxFuture<'static, Result<Arc<Credentials>, Unusable>>>;

impl CredentialCache {
    pub async fn get(&self, tls: &Tls) -> Result<Arc<Credentials>, ProbeError> {
        let source = (tls.trust.clone(), tls.identity.clone());
        let error = match self.loading(&source).await {
            Ok(credentials) => return Ok(credentials),
            Err(error) => error,
        };
        locked(&self.0).remove(&source);
        // With no descriptor to read them, the system seems to have no CAs.
        Use::Check.check_room()?;
        Err(ProbeError::failed(error))
    }

    fn loading(&self, source: &Source) -> Loading {
        let mut entries = locked(&self.0);
        if let Some(loading) = entries.get(source) {
            return loading.clone();
        }
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        let loading = load(source.clone()).boxed().shared();
        entries.insert(source.clone(), loading.clone());
        loading
    }
}

async fn load((trust, identity): Source) -> Result<Arc<Credentials>, Unusable> {
    let reads_the_disk = trust == Trust::System;
    let work = move || Credentials::load(&trust, identity.as_ref()).map(Arc::new);
    if reads_the_disk { DISK.run(work).await } else { work() }
}
