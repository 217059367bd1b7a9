//! `/v1/events`: what this agent has lately seen and done.

use std::time::Duration;

use crate::clock::{Calendar, Moment};
use crate::front::app::App;
use crate::front::params::{CACHE_BUSTER, parse_value};
use crate::front::server::reply;
use crate::front::server::reply::{Error, Reply};
use crate::telemetry::history::Query;

pub fn events(app: &App, query: Option<&str>) -> Reply {
    let query = parse(query)?;
    Ok(reply::json(&app.node.events(&query)))
}

pub fn parse(query: Option<&str>) -> Result<Query, Error> {
    let mut parsed = Query::default();
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        let invalid = |why: &str| Error::bad_request(format!("`{name}`: {why}"));
        match &*name {
            "service" if value.is_empty() => return Err(invalid("give a name, or leave it out for all events")),
            "service" if parsed.name.is_some() => return Err(invalid("give one name")),
            "service" => parsed.name = Some(value.into()),
            "since" => {
                let advice = "give a duration such as 1h, or a time in UTC such as 2027-01-02T09:00:00Z";
                parsed.since = Some(moment(&value).ok_or_else(|| invalid(advice))?);
            }
            "after" => {
                parsed.after = value.parse().map_err(|_| invalid("use the `last_sequence` of an earlier reply"))?
            }
            CACHE_BUSTER => {}
            _ => return Err(invalid("no such parameter; this route takes service, since, after")),
        }
    }
    Ok(parsed)
}

/// Reads a time, or how long ago that was.
fn moment(text: &str) -> Option<Moment> {
    if let Ok(time) = humantime::parse_rfc3339_weak(text) {
        return Some(Calendar::now().moment(time.into()));
    }
    let age: Duration = parse_value("since", text).ok()?;
    Some(Moment::now().before(age))
}
