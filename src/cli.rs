//! The command line.

mod client;
mod control;
mod dev;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use self::client::AgentArgs;
use crate::agent::{self, Options};
use crate::config::watch::FileWatch;
use crate::config::{self, Config};

/// A service-discovery agent for ZooKeeper
#[derive(Parser)]
#[command(name = "zoocar", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent
    Run(ConfigArg),
    /// Run the agent with a sample service and no set-up
    Dev(dev::Args),
    /// Check the config file
    Validate(ConfigArg),
    /// Take local services out of ZooKeeper, and return once it has confirmed
    Drain(control::DrainArgs),
    /// Put drained services back
    Resume(control::ResumeArgs),
    /// Make the running agent read its config file again
    Reload(AgentArgs),
}

#[derive(Args)]
struct ConfigArg {
    /// The config file [default: ./agent.yaml, then /etc/zoocar/agent.yaml]
    #[arg(short, long, value_name = "FILE", env = "ZOOCAR_CONFIG")]
    config: Option<PathBuf>,
}

/// Prints a line. A closed pipe, as after `| head`, is no error.
macro_rules! say {
    ($($arguments:tt)*) => {
        _ = std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($arguments)*)))
    };
}
use say;

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = agent::runtime().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(execute(command));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Run(ConfigArg { config }) => {
            let file = FileWatch::new(&config::find(config)?);
            agent::run(Options { config: Config::load(file.path())?, file: Some(file), in_memory: false }, |_| ()).await
        }
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Validate(ConfigArg { config }) => validate(config),
        Command::Drain(arguments) => control::drain(arguments).await,
        Command::Resume(arguments) => control::resume(arguments).await,
        Command::Reload(agent) => control::reload(agent).await,
    }
}

fn validate(path: Option<PathBuf>) -> anyhow::Result<()> {
    let path = config::find(path)?;
    let config = Config::load(&path)?;
    say!("{} is valid", path.display());
    for service in &config.services {
        let checks: Vec<_> = service
            .checks
            .iter()
            .map(|check| check.probe.describe())
            .map(|(kind, target)| format!("{kind} {target}"))
            .collect();
        say!("  {} at {}, id {}, checked by {}", service.name(), service.endpoint, service.id(), checks.join(" and "));
    }
    Ok(())
}
