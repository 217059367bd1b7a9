//! The command line.

mod client;
mod control;
mod dev;
mod exit;
mod manual;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use self::client::AgentArgs;
use self::exit::Exit;
use crate::agent::{self, Options};
use crate::config::watch::FileWatch;
use crate::config::{self, Config};

/// A service-discovery agent for ZooKeeper
///
/// One agent runs beside the apps on each host or in each pod. It checks the local services, keeps them registered in
/// ZooKeeper, and answers lookups from a watched cache over HTTP and DNS. `zoocar dev` shows it with no set-up.
#[derive(Parser)]
#[command(name = "zoocar", version, after_long_help = exit::help())]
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
    /// Print a completion script for a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the man page, in roff
    Man,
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
            Exit::of(&error).into()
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
        Command::Completions { shell } => print(&manual::completions(shell, Cli::command())),
        Command::Man => print(&manual::page(Cli::command())?),
    }
}

/// A full disk must not pass for a whole document.
fn print(document: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{}", document.trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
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
