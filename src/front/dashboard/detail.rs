//! The event stream of the page that is open: one service, the agents or the history.
//!
//! Only this stream reads the fleet view, so an agent follows no more of that than someone is looking at.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use tokio::time::sleep;

use super::latest::Latest;
use crate::blocking::compute_if_many;
use crate::front::app::App;
use crate::front::server::reply::{Error, Reply};
use crate::front::server::sse;
use crate::model::Json;
use crate::node::{AgentRow, FleetView, InstanceRow};
use crate::telemetry::history::{Excerpt, Query};
use crate::telemetry::metrics::GaugeGuard;

/// An update goes out this often. Most are empty, and show that the stream lives.
const SPACING: Duration = Duration::from_millis(500);
/// The whole fleet's view takes longer to work out.
const FLEET_SPACING: Duration = Duration::from_secs(1);

pub enum Page {
    Service(String),
    Agents,
    Events,
}

/// Each part is sent only if the page shows it and it has changed.
#[derive(Default, Serialize)]
struct Update {
    first: bool,
    fleet: Option<Json>,
    troubles: Option<Json>,
    /// It has only the events that the page lacks.
    history: Option<Excerpt>,
}

/// What the fleet view adds to the lists that the page has.
#[derive(Default, Serialize)]
struct Fleet {
    /// The instances that no registry lists.
    absent: Vec<InstanceRow>,
    /// The address, port and host of one service's listed instances, where an agent names the host.
    hosts: Vec<(String, Option<u16>, String)>,
    agents: Option<Vec<AgentRow>>,
    stale: bool,
    warnings: Vec<String>,
}

/// One page's stream, with what the page has been sent.
struct Detail {
    app: Arc<App>,
    page: Page,
    updates: u64,
    fleet: Latest,
    troubles: Latest,
    last_event: u64,
    _place: GaugeGuard,
}

impl Page {
    pub fn parse(query: &str) -> Result<Self, Error> {
        let parameters = Vec::from_iter(form_urlencoded::parse(query.as_bytes()));
        match parameters.as_slice() {
            [(name, service)] if name == "service" && !service.is_empty() => Ok(Self::Service(service.to_string())),
            [(name, page)] if name == "page" && page == "agents" => Ok(Self::Agents),
            [(name, page)] if name == "page" && page == "events" => Ok(Self::Events),
            _ => Err(Error::bad_request("give one of `service=NAME`, `page=agents` and `page=events`, or nothing")),
        }
    }
}

pub fn stream(app: &Arc<App>, page: Page) -> Reply {
    let place = app.start_waiting()?;
    let detail = Detail {
        app: app.clone(),
        page,
        updates: 0,
        fleet: Latest::default(),
        troubles: Latest::default(),
        last_event: 0,
        _place: place,
    };
    let events = stream::unfold(detail, async |mut detail| {
        let event = detail.next().await;
        Some((event, detail))
    });
    Ok(sse::respond(events, &app.closing))
}

impl Detail {
    async fn next(&mut self) -> Bytes {
        let first = self.updates == 0;
        if !first {
            sleep(if matches!(self.page, Page::Agents) { FLEET_SPACING } else { SPACING }).await;
        }
        let mut update = Update { first, ..Update::default() };
        match &self.page {
            Page::Service(name) => {
                update.fleet = self.fleet.if_changed(&Fleet::of(&self.app, Some(name)).await);
                update.troubles = self.troubles.if_changed(&self.app.node.troubles(name).await);
                update.history = self.new_events(Some(name.clone()));
            }
            Page::Agents => update.fleet = self.fleet.if_changed(&Fleet::of(&self.app, None).await),
            Page::Events => update.history = self.new_events(None),
        }
        self.updates += 1;
        sse::event("update", self.updates, Json::of(&update).text().as_bytes())
    }

    fn new_events(&mut self, name: Option<String>) -> Option<Excerpt> {
        let excerpt = self.app.node.events(&Query { name, since: None, after: self.last_event });
        self.last_event = excerpt.last_sequence;
        if excerpt.events.is_empty() && self.updates > 0 {
            return None;
        }
        Some(excerpt)
    }
}

impl Fleet {
    async fn of(app: &App, service: Option<&str>) -> Self {
        let view = match app.node.fleet(service).await {
            Ok(view) => view,
            Err(reason) => {
                let warnings = vec![format!("the fleet view is not known: {reason}")];
                return Self { warnings, ..Self::default() };
            }
        };
        let is_one_service = service.is_some();
        compute_if_many(view.instances.len(), move || Self::of_view(view, is_one_service)).await
    }

    fn of_view(view: FleetView, is_one_service: bool) -> Self {
        let stale = view.stale_since.is_some();
        let mut fleet = Self { agents: view.agents, stale, warnings: view.warnings, ..Self::default() };
        for row in view.instances {
            let is_listed = row.weight.is_some();
            if !is_listed {
                fleet.absent.push(row);
            } else if is_one_service && let Some(host) = row.host {
                fleet.hosts.push((row.address, row.port, host));
            }
        }
        fleet
    }
}
