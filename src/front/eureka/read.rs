//! Queries. Whatever grows with the registry runs off the HTTP thread, where it would hold up every lookup.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::HeaderMap;
use hyper::header::{HeaderValue, USER_AGENT};
use xxhash_rust::xxh3::xxh3_64;

use super::application::{Application, MemberChanges};
use super::clients::{Fetch, FetchKind};
use super::document::{self, Frame};
use super::encoding::Encoding;
use super::excerpts::{Excerpt, Subject};
use super::info::Info;
use super::member::VipKind;
use super::rendering::Row;
use super::status::hash_code;
use super::{Eureka, lookup};
use crate::blocking::COMPUTE;
use crate::clock::steady_timestamp;
use crate::front::server::pieces::Pieces;
use crate::front::server::reply::{Error, Reply};
use crate::model::Instance;
use crate::telemetry::metrics::METRICS;

/// Answers with the whole registry, or with its recent changes.
pub async fn registry(eureka: &Eureka, kind: FetchKind, headers: &HeaderMap) -> Reply {
    let encoding = Encoding::negotiate(headers);
    let mut registry = eureka.registry.current(&eureka.node).await?;

    let user_agent = headers.get(USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default();
    let fetch = Fetch { kind, user_agent: xxh3_64(user_agent), heard_older_app: eureka.heard_older_app.load(Relaxed) };
    registry.note_fetch(&fetch);
    if registry.must_repeat_all(&fetch, steady_timestamp()) {
        let repeat_all = move || {
            registry.repeat_all(steady_timestamp());
            registry
        };
        registry = COMPUTE.run(repeat_all).await;
        eureka.registry.save(&mut registry).await;
    }

    let body = match registry.cached(kind, encoding) {
        Some(body) => body,
        None => COMPUTE.run(move || registry.render(kind, encoding)).await,
    };
    let label = match kind {
        FetchKind::Full => "full",
        FetchKind::Delta => "delta",
    };
    METRICS.eureka_fetches.with_label_values(&[label]).inc();
    Ok(encoding.respond(body))
}

pub async fn application(eureka: &Eureka, name: &str, headers: &HeaderMap) -> Reply {
    let lists = lookup::lists_of(eureka.node.catalog(), name).await?;
    let instances = lists.iter().map(|list| list.instances.len()).sum();
    if !lists.iter().flat_map(|list| list.instances.iter()).any(|listed| is_open_to_all(&listed.instance)) {
        return Err(Error::not_found(format!("the application {name:?} has no instance")));
    }
    let name = Arc::<str>::from(name);
    let encoding = Encoding::negotiate(headers);
    let subject = Subject::Application(name.clone());
    let work = move |excerpt: &mut Excerpt| {
        let application = excerpt.application.get_or_insert_with(|| Application::empty(name));
        application.update(&lists, &mut MemberChanges::default());
        let rows = Vec::from_iter(application.members().map(Row::of));
        excerpt.renderings.render(encoding, &Frame::Application, &rows)
    };
    Ok(encoding.respond(render(eureka, subject, instances, work).await))
}

pub async fn instance(eureka: &Eureka, application: &str, id: &str, headers: &HeaderMap) -> Reply {
    let lists = lookup::lists_of(eureka.node.catalog(), application).await?;
    let found = lookup::find(&lists, application, id).filter(|(instance, _)| is_open_to_all(instance));
    one_instance(found.map(|(_, info)| info), id, headers)
}

/// Eureka's clients cannot ask for a tag, so they never see an instance that is reserved for one.
fn is_open_to_all(instance: &Instance) -> bool {
    instance.reserved.is_none()
}

/// Answers with the first instance that has this id, in any application.
pub async fn instance_anywhere(eureka: &Eureka, id: &str, headers: &HeaderMap) -> Reply {
    let registry = eureka.registry.current(&eureka.node).await?;
    let wanted = id.to_owned();
    let found = COMPUTE.run(move || registry.find_anywhere(&wanted).map(|member| member.info())).await;
    one_instance(found, id, headers)
}

/// Answers with the instances behind a virtual host name.
pub async fn vip(eureka: &Eureka, kind: VipKind, vip: &str, headers: &HeaderMap) -> Reply {
    let registry = eureka.registry.current(&eureka.node).await?;
    let vip = Arc::<str>::from(vip);
    let subject = Subject::Vip(kind, vip.clone());
    let select = move || Vec::from_iter(registry.members().filter(|member| member.has_vip(kind, &vip)).cloned());
    let members = COMPUTE.run(select).await;
    let instances = members.len();
    let encoding = Encoding::negotiate(headers);
    let work = move |excerpt: &mut Excerpt| {
        let hash_code = hash_code(members.iter().map(|member| member.status));
        let rows = Vec::from_iter(members.iter().map(Row::of));
        excerpt.renderings.render(encoding, &Frame::Applications { version: -1, hash_code }, &rows)
    };
    Ok(encoding.respond(render(eureka, subject, instances, work).await))
}

fn one_instance(found: Option<Info>, id: &str, headers: &HeaderMap) -> Reply {
    let Some(info) = found else {
        return Err(Error::not_found(format!("no instance has the id {id:?}")));
    };
    let encoding = Encoding { gzip: false, ..Encoding::negotiate(headers) };
    let body = document::instance(encoding.format, &info);
    Ok(encoding.respond(body.into()))
}

/// Runs `work` off the HTTP thread, with what the last reply about the subject left.
async fn render(
    eureka: &Eureka,
    subject: Subject,
    instances: usize,
    work: impl FnOnce(&mut Excerpt) -> Pieces + Send + 'static,
) -> Pieces {
    let mut excerpt = eureka.excerpts.lock(subject, instances).await;
    let permit = eureka.renders.clone().acquire_owned().await;
    let work = move || {
        // The permit lasts as long as the work, even if the client leaves.
        let _permit = permit;
        work(&mut excerpt)
    };
    COMPUTE.run(work).await
}
