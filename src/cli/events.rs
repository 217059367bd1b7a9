//! `zoocar events`.

use serde::Deserialize;

use super::client::{Reply, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::output::{count, inert, print, remark, say, table};

const HEADINGS: [&str; 5] = ["TIME", "EVENT", "SERVICE", "ID", "CAUSE"];

#[derive(clap::Args)]
pub struct Args {
    /// Show only the events of the service with this name, or of the instance with this id
    #[arg(value_parser = path_segment)]
    name: Option<String>,
    /// Show only the events within this period, such as 1h, or since this time, such as 2027-01-02T09:00:00Z
    #[arg(long, value_name = "DURATION|TIME")]
    since: Option<String>,
    /// Print JSON, as the HTTP API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

/// The reply to `GET /v1/events`.
#[derive(Deserialize)]
struct Excerpt {
    events: Vec<Event>,
    dropped: Vec<Dropped>,
    recorded_since: String,
}

#[derive(Deserialize)]
struct Event {
    time: String,
    kind: String,
    service: Option<String>,
    id: Option<String>,
    subject: Option<String>,
    cause: String,
    by: Option<String>,
}

#[derive(Deserialize)]
struct Dropped {
    topic: String,
    of: Option<String>,
    count: usize,
    until: String,
}

pub async fn events(arguments: Args) -> anyhow::Result<()> {
    let client = arguments.agent.connect(Purpose::Read)?;
    let mut query = Vec::new();
    query.extend(arguments.name.map(|name| ("service".into(), name)));
    query.extend(arguments.since.map(|since| ("since".into(), since)));
    let Reply { parsed: excerpt, body } = client.get::<Excerpt>(&["v1", "events"], &query).await?;
    if arguments.json {
        say!("{:#}", body.json())?;
    } else if excerpt.events.is_empty() {
        remark(format!(
            "no such events; the record began at {}, and has the instances of a service only while the agent has it loaded",
            inert(&excerpt.recorded_since)
        ));
    } else {
        print(table(HEADINGS, &Vec::from_iter(excerpt.events.into_iter().map(row))))?;
    }
    for Dropped { topic, of, count: number, until } in excerpt.dropped {
        let of = of.map(|of| format!(" of {of}")).unwrap_or_default();
        remark(inert(&format!("warning: the agent dropped {}{of} ({topic}), up to {until}", count(number, "event"))));
    }
    Ok(())
}

fn row(event: Event) -> [String; HEADINGS.len()] {
    let Event { time, kind, service, id, subject, mut cause, by } = event;
    if let Some(subject) = subject {
        cause = format!("{subject}: {cause}");
    }
    if let Some(by) = by {
        cause += &format!(" (by {by})");
    }
    [time, kind, service.unwrap_or_default(), id.unwrap_or_default(), cause]
}
