//! `zoocar pick`.

use super::Exit;
use super::client::{Reply, path_segment};
use super::locate::{AgentArgs, Purpose};
use super::lookup::{FilterArgs, why_none};
use super::output::{inert, print, say};
use crate::config::value::Keyword;
use crate::model::Instance;
use crate::node::Strategy;

#[derive(clap::Args)]
pub struct Args {
    /// The service's name
    #[arg(value_parser = path_segment)]
    name: String,
    #[command(flatten)]
    filters: FilterArgs,
    /// Choose in the agent's zone, as long as that zone has enough instances
    #[arg(long)]
    prefer_zone: bool,
    /// Choose with this strategy [default: round_robin]
    #[arg(long, value_parser = Strategy::words(), requires_if("hash", "key"))]
    strategy: Option<String>,
    /// With `hash` or `sticky`, choose the same instance for the same key, such as a user's id
    #[arg(long, requires = "strategy")]
    key: Option<String>,
    /// Print the whole instance as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

pub async fn pick(arguments: Args) -> anyhow::Result<()> {
    let Args { name, filters, prefer_zone, strategy, key, json: prints_json, agent } = arguments;
    let mut query = filters.query();
    query.push(("prefer_zone".into(), prefer_zone.to_string()));
    query.push(("strategy".into(), strategy.unwrap_or_default()));
    query.push(("key".into(), key.unwrap_or_default()));
    let client = agent.connect(Purpose::Read)?;
    let Reply { parsed: instance, body } =
        match client.get::<Instance>(&["v1", "services", &name, "pick"], &query).await {
            // A pick gets 503 for an empty list and for an unknown one. A lookup fails only for the second.
            Err(error) if Exit::of(&error) == Exit::CannotKnow => {
                let list = client.list(&name, &filters.query()).await?.parsed;
                return Err(Exit::Missing.because(why_none(&client, &name, &filters, &list).await?));
            }
            outcome => outcome?,
        };
    if prints_json {
        say!("{:#}", body.json())?;
    } else {
        print(inert(&instance.location()))?;
    }
    Ok(())
}
