//! `zoocar watch`: a service's list, then each change to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::sleep;

use super::Exit;
use super::client::{Client, LONG_POLL, Reply};
use super::locate::Purpose;
use super::lookup::{LookupArgs, instance_table, warn_if_stale, why_none};
use super::output::{inert, print, remark, say};
use super::replies::{List, why_unusable};
use crate::model::{Instance, Timestamp};

const RETRY: Duration = Duration::from_millis(250);

/// The watch outlasts a restart of the agent, and then shows what changed meanwhile.
pub async fn watch(arguments: LookupArgs) -> anyhow::Result<()> {
    let client = arguments.agent.connect(Purpose::Read)?;
    let mut watch = Watch { client, arguments, shown: None };
    loop {
        let reply = watch.next_reply().await?;
        watch.show(reply).await?;
    }
}

struct Watch {
    client: Client,
    arguments: LookupArgs,
    /// The list as the user last saw it.
    shown: Option<List>,
}

impl Watch {
    /// Waits for the list to change. After a failure that may pass, it asks again without waiting for a change.
    async fn next_reply(&self) -> anyhow::Result<Reply<List>> {
        let mut long_poll = self.arguments.query();
        if let Some(shown) = &self.shown {
            long_poll.push(("index".into(), shown.index.to_string()));
            long_poll.push(("wait".into(), LONG_POLL.into()));
        }
        match self.client.list(&self.arguments.name, &long_poll).await {
            Err(error) if self.is_transient(&error) => remark(format!("warning: {error}; still trying")),
            outcome => return outcome,
        }
        loop {
            sleep(RETRY).await;
            match self.client.list(&self.arguments.name, &self.arguments.query()).await {
                Ok(reply) => {
                    remark("the agent answers again");
                    return Ok(reply);
                }
                Err(error) if self.is_transient(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// An agent that has never answered is not waited for.
    fn is_transient(&self, error: &anyhow::Error) -> bool {
        match Exit::of(error) {
            Exit::CannotKnow => true,
            Exit::NoAgent => self.shown.is_some(),
            Exit::Failed | Exit::Missing => false,
        }
    }

    async fn show(&mut self, reply: Reply<List>) -> anyhow::Result<()> {
        match &self.shown {
            None => self.show_first(&reply).await?,
            Some(shown) => self.show_changes(shown, &reply).await?,
        }
        self.shown = Some(reply.parsed);
        Ok(())
    }

    async fn show_first(&self, reply: &Reply<List>) -> anyhow::Result<()> {
        let list = &reply.parsed;
        if self.arguments.json {
            print(reply.body.json())?;
        } else if list.instances.is_empty() {
            match why_none(&self.client, &self.arguments.name, &self.arguments.filters, list).await {
                Ok(explanation) => remark(explanation),
                Err(error) => remark(error),
            }
        } else {
            print(instance_table(&list.instances))?;
        }
        warn_if_stale(list.age_seconds);
        Ok(())
    }

    async fn show_changes(&self, shown: &List, reply: &Reply<List>) -> anyhow::Result<()> {
        let lines = changes(shown, &reply.parsed);
        if lines.is_empty() {
            // An agent that is stopping answers long polls at once.
            sleep(RETRY).await;
        } else if self.arguments.json {
            print(reply.body.json())?;
        } else {
            for line in lines {
                say!("{} {}", Timestamp::now().rfc3339(), inert(&line))?;
            }
        }
        Ok(())
    }
}

fn changes(before: &List, after: &List) -> Vec<String> {
    let mut lines = Vec::new();
    match (before.age_seconds, after.age_seconds) {
        (None, Some(_)) => lines.push("! stale: ZooKeeper no longer confirms this list".to_owned()),
        (Some(_), None) => lines.push("! confirmed by ZooKeeper again".to_owned()),
        _ => {}
    }
    let mut gone: BTreeMap<_, _> = before.instances.iter().map(|instance| (&instance.id, instance)).collect();
    for new in &after.instances {
        match gone.remove(&new.id) {
            None => lines.push(change_line('+', new, why_unusable(new).unwrap_or_default())),
            Some(old) if old != new => lines.push(change_line('~', new, &changed_fields(old, new))),
            Some(_) => {}
        }
    }
    for old in gone.values() {
        lines.push(change_line('-', old, ""));
    }
    lines
}

fn change_line(sign: char, instance: &Instance, note: &str) -> String {
    let line = format!("{sign} {} {} {note}", instance.id, instance.location());
    line.trim_end().to_owned()
}

/// Returns `key=value` for each field of the instance's JSON that differs, in the order of the keys.
fn changed_fields(old: &Instance, new: &Instance) -> String {
    let old = crate::json::value_of(old).unwrap_or_default();
    let new = crate::json::value_of(new).unwrap_or_default();
    let mut keys = BTreeSet::new();
    for fields in [old.as_object(), new.as_object()].into_iter().flatten() {
        keys.extend(fields.keys());
    }
    let changed = keys.into_iter().filter(|key| old[key] != new[key]);
    let pairs: Vec<String> = changed.map(|key| format!("{key}={}", new[key])).collect();
    pairs.join(" ")
}
