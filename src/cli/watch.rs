//! `zoocar watch`: a service's list, then each change to it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::Exit;
use super::client::LONG_POLL;
use super::locate::Purpose;
use super::lookup::{LookupArgs, instance_table, why_none};
use super::output::{inert, print, remark, say};
use super::replies::{List, defect, endpoint, staleness};
use crate::model::{Instance, Timestamp};

const RETRY: Duration = Duration::from_millis(250);

/// It outlasts a restart of the agent, and then shows what changed meanwhile.
pub async fn watch(arguments: LookupArgs) -> anyhow::Result<()> {
    let (filters, name) = (arguments.query(), &arguments.name);
    let client = arguments.agent.connect(Purpose::Read)?;
    let (mut shown, mut is_waiting) = (None::<List>, false);
    loop {
        let mut query = filters.clone();
        if let Some(shown) = shown.as_ref().filter(|_| !is_waiting) {
            query.extend([("index".into(), shown.index.to_string()), ("wait".into(), LONG_POLL.into())]);
        }
        let (list, reply) = match client.get::<List>(&["v1", "services", name], &query).await {
            Ok(answer) => answer,
            Err(error)
                if Exit::of(&error) == Exit::CannotKnow || Exit::of(&error) == Exit::NoAgent && shown.is_some() =>
            {
                if !std::mem::replace(&mut is_waiting, true) {
                    remark(format!("warning: {error}; still trying"));
                }
                sleep(RETRY).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        if std::mem::take(&mut is_waiting) {
            remark("the agent answers again");
        }
        let news = shown.as_ref().map(|shown| changes(shown, &list));
        match news {
            // An agent that is stopping answers long polls at once.
            Some(news) if news.is_empty() => sleep(RETRY).await,
            _ if arguments.json => say!("{reply}")?,
            Some(news) => news.iter().try_for_each(|line| say!("{} {}", Timestamp::now().rfc3339(), inert(line)))?,
            None if list.instances.is_empty() => {
                remark(why_none(&client, name).await.unwrap_or_else(|error| error.to_string()))
            }
            None => print(instance_table(&list.instances))?,
        }
        if let (None, Some(age)) = (&shown, list.age_seconds) {
            remark(format!("warning: this list is {}", staleness(age)));
        }
        shown = Some(list);
    }
}

fn changes(before: &List, after: &List) -> Vec<String> {
    let mut lines = Vec::from_iter(match (before.age_seconds, after.age_seconds) {
        (None, Some(_)) => Some("! stale: ZooKeeper no longer confirms this list".to_owned()),
        (Some(_), None) => Some("! confirmed by ZooKeeper again".to_owned()),
        _ => None,
    });
    let line = |sign, instance: &Instance, note: &str| {
        format!("{sign} {} {} {note}", instance.id, endpoint(instance)).trim_end().to_owned()
    };
    let mut gone = BTreeMap::from_iter(before.instances.iter().map(|instance| (&instance.id, instance)));
    for new in &after.instances {
        match gone.remove(&new.id) {
            None => lines.push(line('+', new, defect(new).unwrap_or_default())),
            Some(old) if old != new => lines.push(line('~', new, &changed_fields(old, new))),
            Some(_) => {}
        }
    }
    lines.extend(gone.values().map(|old| line('-', old, "")));
    lines
}

fn changed_fields(old: &Instance, new: &Instance) -> String {
    let [old, new] = [old, new].map(|instance| crate::json::value_of(instance).unwrap_or_default());
    let keys = [&old, &new].into_iter().filter_map(|fields| fields.as_object()).flat_map(|fields| fields.keys());
    let changed = BTreeMap::from_iter(keys.filter(|key| old[key] != new[key]).map(|key| (key, &new[key])));
    Vec::from_iter(changed.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}
