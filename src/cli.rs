//! The command line.

mod address;
mod client;
mod control;
mod dev;
mod events;
mod exec;
mod exit;
mod fleet;
mod inspect;
mod locate;
mod lookup;
mod manual;
mod output;
mod pick;
mod register;
mod replies;
mod service_args;
mod status;
mod suggest;
mod validate;
mod watch;
mod xds_bootstrap;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use self::exit::Exit;
use self::locate::AgentArgs;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use self::{inspect::fuzz as fuzz_inspect, validate::fuzz as fuzz_validate};
use crate::agent::{self, Options};
use crate::config;
use crate::telemetry::logging;

/// A command that makes one call per service keeps at most this many in flight.
const CALLS_AT_ONCE: usize = 64;

/// A service-discovery agent for ZooKeeper
///
/// One agent runs beside the apps on each host or in each pod. It checks the local services, keeps them registered in
/// ZooKeeper, and answers lookups from a watched cache over HTTP and DNS. Run `zoocar dev` to try it.
#[derive(Parser)]
#[command(name = "zoocar", version, after_long_help = exit::help())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent
    Run(RunArgs),
    /// Try the agent with a sample service, without a config file or ZooKeeper
    Dev(dev::Args),
    /// Find the registries in a ZooKeeper, and print an agent.yaml for them
    ///
    /// The command reports each registry's root and layout, and counts its services, instances and unreadable nodes. It
    /// needs no agent, and it only reads. It limits its requests, bytes and time, and says if that made it miss anything.
    Inspect(inspect::Args),
    /// Check the config file and its service files, or check a single service file
    Validate(validate::Args),
    /// List the services and count their instances
    Services(lookup::ServicesArgs),
    /// Show a service's instances
    Lookup(lookup::LookupArgs),
    /// Show a service's instances, and then each change as it happens
    Watch(lookup::LookupArgs),
    /// Choose one instance of a service, and print its host:port
    Pick(pick::Args),
    /// Print the settings that gRPC or Envoy needs to find services through the agent
    XdsBootstrap(xds_bootstrap::Args),
    /// Show the agent's state, and why an instance is missing
    Status(status::Args),
    /// Show what this agent has recently seen and done
    Events(events::Args),
    /// Run a program, and keep it registered while it runs and passes its checks
    ///
    /// The program gets this command's streams and signals, and its exit status becomes this command's: 128+N after
    /// signal N, 126 if it cannot be run, and 127 if it is not found. On SIGTERM the job first leaves ZooKeeper and
    /// waits. If the agent refuses the job, the program is not started. If no agent runs yet, the program is started,
    /// and is registered once one does.
    Exec(exec::Args),
    /// Register a service that is already running, and print its id
    Register(register::RegisterArgs),
    /// Remove a run-time registration, and return once ZooKeeper has confirmed
    Deregister(register::DeregisterArgs),
    /// Take local services out of ZooKeeper, so that callers stop using them
    Drain(control::DrainArgs),
    /// End a drain, so that the services are registered again once their checks pass
    Resume(control::ResumeArgs),
    /// Override a local service's weight, which sets its share of the calls
    Weight(control::WeightArgs),
    /// Show the instances of every host, or drain, resume or set the weight of one
    Fleet(fleet::Args),
    /// Make the running agent read its config file and its service files again
    Reload(AgentArgs),
    /// Print a completion script for a shell
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
    /// Print the man page, in roff
    Man,
    /// Print the JSON Schema of the config file, for editors
    Schema {
        /// Print the schema of a service file instead
        #[arg(long)]
        service_file: bool,
    },
}

#[derive(Args)]
struct ConfigArg {
    /// Use this config file [default: ./agent.yaml, then /etc/zoocar/agent.yaml]
    #[arg(short, long, value_name = "FILE", env = "ZOOCAR_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(Args)]
struct RunArgs {
    #[command(flatten)]
    file: ConfigArg,
    /// On SIGTERM, leave the services registered for the next process to take over, as a DaemonSet needs
    #[arg(long)]
    keep_registrations: bool,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run_to_completion(Cli::parse().command) {
        Err(error) if !output::is_closed_pipe(&error) => {
            let message = output::inert_lines(format!("error: {error:#}"));
            logging::finish(Some(&message));
            Exit::of(&error).into()
        }
        _ => {
            logging::finish(None);
            ExitCode::SUCCESS
        }
    }
}

fn run_to_completion(command: Command) -> anyhow::Result<()> {
    let runtime = agent::runtime()?;
    let outcome = runtime.block_on(execute(command));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Run(arguments) => {
            let outcome = run(arguments).await;
            if outcome.is_err() {
                agent::listeners::close_stored().await;
            }
            outcome
        }
        Command::Dev(arguments) => dev::run(arguments).await,
        Command::Inspect(arguments) => inspect::run(arguments).await,
        Command::Validate(arguments) => validate::validate(arguments),
        Command::Services(arguments) => lookup::services(arguments).await,
        Command::Lookup(arguments) => lookup::lookup(arguments).await,
        Command::Watch(arguments) => watch::watch(arguments).await,
        Command::XdsBootstrap(arguments) => xds_bootstrap::run(arguments),
        Command::Pick(arguments) => pick::pick(arguments).await,
        Command::Exec(arguments) => std::process::exit(exec::run(arguments).await?.into()),
        Command::Register(arguments) => register::register(arguments).await,
        Command::Deregister(arguments) => register::deregister(arguments).await,
        Command::Status(arguments) => status::status(arguments).await,
        Command::Events(arguments) => events::events(arguments).await,
        Command::Drain(arguments) => control::drain(arguments).await,
        Command::Resume(arguments) => control::resume(arguments).await,
        Command::Weight(arguments) => control::weight(arguments).await,
        Command::Fleet(arguments) => fleet::run(arguments).await,
        Command::Reload(agent) => control::reload(agent).await,
        Command::Completions { shell } => print_document(&manual::completions(shell, Cli::command())),
        Command::Man => print_document(&manual::page(Cli::command())?),
        Command::Schema { service_file: false } => print_document(&format!("{:#}", config::schema::of_file())),
        Command::Schema { service_file: true } => print_document(&format!("{:#}", config::service::file::schema())),
    }
}

async fn run(RunArgs { file, keep_registrations }: RunArgs) -> anyhow::Result<()> {
    let path = config::source::find(file.config)?;
    let (config, file) = agent::reload::open(&path).await?;
    let options = Options { config, file: Some(file), in_memory: false, keep_registrations };
    agent::run(options, |_| ()).await
}

/// Prints our own text without escapes, since its tabs must stay tabs.
fn print_document(text: &str) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{}", text.trim_end())?;
    Ok(())
}
