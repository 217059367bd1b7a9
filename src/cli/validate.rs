//! `zoocar validate`: every problem of agent.yaml and its service files, or of one service file alone.

mod consul;
mod foreign;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod hcl;
mod nerve;
mod recognize;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::bail;
use serde::de::IgnoredAny;

use super::output::{count, print, remark};
use crate::agent::validate::unrunnable_checks;
use crate::config::every_problem::Problems;
use crate::config::service::Placement;
use crate::config::service::file::Contents;
use crate::config::source::{self, Pipes, not_utf8};
use crate::config::value::{Problem, Reader};
use crate::config::{Config, SERVICES_DIR, every_problem, yaml};
use crate::model::check::label;
use crate::model::service::{Declarer, Description, Service};
use crate::net::advertise::Network;
use crate::node::{Allotment, Privilege};
use crate::source::files::disk::{self, Listing, Look, Room};
use crate::source::files::load::{self, Rules};

#[derive(clap::Args)]
pub struct Args {
    /// A service file to check by itself, or a config file
    file: Option<PathBuf>,
    /// Check this config file, or check FILE against it [default without FILE: ./agent.yaml, then
    /// /etc/zoocar/agent.yaml]
    #[arg(short, long, value_name = "FILE", env = "ZOOCAR_CONFIG")]
    config: Option<PathBuf>,
    /// Apply the stricter rules for a service file that an ordinary user can change
    #[arg(long, requires = "file")]
    untrusted: bool,
}

/// What the checks have found so far.
#[derive(Default)]
struct Report {
    /// The lines about what is valid.
    summary: Vec<String>,
    errors: Vec<String>,
    /// The places that the valid files' services have taken.
    allotment: Allotment,
    /// Whether this may be a team's CI, which need not have the programs of the agent's host.
    is_elsewhere: bool,
    /// The files in which the search for problems has stopped at its limit.
    cut_short: Vec<PathBuf>,
}

pub fn validate(arguments: Args) -> anyhow::Result<()> {
    let path = source::find(arguments.file.clone().or(arguments.config.clone()))?;
    let text = source::read_text(&path, Pipes::Read)?;
    let mut report = Report::default();
    if arguments.file.is_none() || is_config(&path, &text) {
        let rules = report.check_config(&path, &text);
        report.check_directory(&rules);
    } else {
        let mut rules = match &arguments.config {
            Some(config) => Rules::of(config, &crate::agent::validate::load(config, Pipes::Read).config?),
            None => unknown_rules(&path),
        };
        rules.is_elsewhere = true;
        report.is_elsewhere = true;
        report.allotment = rules.allotment();
        report.check_alone(&path, &text, !arguments.untrusted, &rules);
    }
    report.finish()
}

/// Only agent.yaml has the key `zookeeper`, and it always does.
fn is_config(path: &Path, text: &str) -> bool {
    let has_key = match yaml::parse::<BTreeMap<String, IgnoredAny>>(text) {
        Ok(keys) => keys.contains_key("zookeeper"),
        Err(_) => text.lines().any(|line| line.starts_with("zookeeper:")),
    };
    has_key || path.ends_with("agent.yaml")
}

/// The rules for service files where agent.yaml, at this path, cannot give them.
fn unknown_rules(config_path: &Path) -> Rules {
    Rules::new(config_path, &config_path.with_file_name(SERVICES_DIR), Placement::unknown(), None)
}

impl Report {
    /// Gives the rules for the service files, as far as the file allows.
    fn check_config(&mut self, path: &Path, text: &str) -> Rules {
        let network = Network::of_this_host();
        let parse = |text: &str, reader: &Reader| crate::agent::validate::parse(text, reader, &network);
        let config = match with_warnings(path, &Reader::for_path(path), |reader| parse(text, reader)) {
            Ok(config) => {
                let services = config.services.iter().map(|description| (&**description, None));
                self.add_services(path, services, &Declarer::Config, &Privilege::Full, &config.placement, "");
                Some(config)
            }
            Err(first) => {
                let problems =
                    every_problem::find(text, first, |text| parse(text, &Reader::for_path(path).with(Pipes::Refuse)));
                self.add_problems(path, text, &problems, |problem| format!("{}:{problem}", path.display()));
                let services = problems.remainder.iter().flat_map(Config::resolve_services).flatten();
                for service in services {
                    self.check_programs(&path.display().to_string(), &service);
                }
                problems.remainder
            }
        };
        config.map_or_else(|| unknown_rules(path), |config| Rules::of(path, &config))
    }

    fn check_directory(&mut self, rules: &Rules) {
        let directory = rules.directory.display();
        let listing = match disk::list(&rules.directory, &rules.config_path, None, &BTreeSet::new()) {
            Ok(Some(listing)) => listing,
            Ok(None) => return,
            Err(error) => return self.errors.push(format!("cannot read {directory}: {error}")),
        };
        if listing.is_cut_short {
            self.errors.push(format!("{directory}: the limit is {} files", disk::MAX_FILES));
        }
        for path in &listing.files {
            if let Err(error) = self.check_listed(path, &listing, rules) {
                self.errors.push(format!("{}: {error}", path.display()));
            }
        }
    }

    /// Checks a file of the directory, with the trust that an agent of this user would give it.
    fn check_listed(&mut self, path: &Path, listing: &Listing, rules: &Rules) -> anyhow::Result<()> {
        let sight = match listing.look(path, &[], Room::Plenty) {
            Look::File(sight) => sight,
            other => bail!(other.obstacle().unwrap_or("it has just been removed".into())),
        };
        let Some(bytes) = disk::read(&sight)? else { bail!("it is being changed") };
        let explain = |problem: &Problem| load::explain(path, &sight, problem);
        let text = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => {
                self.errors.push(explain(&not_utf8(&error)));
                return Ok(());
            }
        };
        let is_trusted = sight.doubt.is_none();
        match parse_service_file(path, &text, is_trusted, rules) {
            Ok(contents) => {
                let note = sight.doubt.as_ref().map(|doubt| format!(", but not trusted, since {doubt}"));
                self.add_contents(path, &contents, is_trusted, rules, &note.unwrap_or_default());
            }
            Err(problems) if sight.may_be_secret => self.errors.extend(problems.found.first().map(explain)),
            Err(problems) => self.add_problems(path, &text, &problems, explain),
        }
        Ok(())
    }

    fn check_alone(&mut self, path: &Path, text: &str, is_trusted: bool, rules: &Rules) {
        let explain = |problem: &Problem| format!("{}:{problem}", path.display());
        let contents = match parse_service_file(path, text, is_trusted, rules) {
            Ok(contents) => contents,
            Err(mut problems) => {
                for problem in problems.found.extract_if(.., |problem| problem.depends_on_host) {
                    warn(&format!("{}:{}:{}", path.display(), problem.line, problem.column), problem.message);
                }
                if !problems.found.is_empty() || problems.is_cut_short {
                    return self.add_problems(path, text, &problems, explain);
                }
                // The rest has stand-ins for the values that are missing, so its services are not shown.
                return self.summary.push(format!(
                    "{} is valid as a trusted file, if its host has what this machine lacks",
                    path.display()
                ));
            }
        };
        // A variable is no mistake in an untrusted file, but there it stays as it is written.
        let note = match rules.check(path, text, &load::reader(path, false)) {
            Err(problem) => format!(" as a trusted file; otherwise, on line {}: {}", problem.line, problem.message),
            Ok(_) if text.contains("${") => ", but its variables are expanded only if it is trusted".into(),
            Ok(_) => String::new(),
        };
        self.add_contents(path, &contents, is_trusted, rules, &note);
    }

    fn add_contents(&mut self, path: &Path, contents: &Contents, is_trusted: bool, rules: &Rules, note: &str) {
        let services =
            contents.services.iter().map(|(description, places)| (&**description, Some(places.start.line())));
        self.add_services(path, services, &load::declarer(path), &rules.privilege(is_trusted), &rules.placement, note);
    }

    /// Gives the services of a file that parses, each with its line, their places beside those of the files before it.
    fn add_services<'a>(
        &mut self,
        path: &Path,
        services: impl Iterator<Item = (&'a Description, Option<u64>)>,
        declarer: &Declarer,
        privilege: &Privilege,
        placement: &Placement,
        note: &str,
    ) {
        let errors_before = self.errors.len();
        let mut lines = vec![format!("{} is valid{note}", path.display())];
        for (description, line) in services {
            let place = match line {
                Some(line) => format!("{}:{line}", path.display()),
                None => path.display().to_string(),
            };
            match self.allotment.rehearse(declarer, privilege, description, placement) {
                Ok(service) => {
                    self.check_programs(&place, &service);
                    if self.is_elsewhere
                        && let Err(why) = Allotment::default().rehearse(declarer, privilege, description, placement)
                    {
                        warn(&place, why);
                    }
                    lines.push(describe(&service));
                }
                Err(why) => self.errors.push(format!("{place}: {why}")),
            }
        }
        if self.errors.len() == errors_before {
            self.summary.extend(lines);
        }
    }

    fn check_programs(&mut self, place: &str, service: &Service) {
        for error in unrunnable_checks(service) {
            if self.is_elsewhere {
                warn(place, error);
            } else {
                self.errors.push(format!("{place}: {error}"));
            }
        }
    }

    /// Another program's file gets its equivalent instead of a problem for each of its keys.
    fn add_problems<T>(
        &mut self,
        path: &Path,
        text: &str,
        problems: &Problems<T>,
        explain: impl Fn(&Problem) -> String,
    ) {
        if let Some(translation) = recognize::translate(text) {
            return self.errors.push(format!("{}: {translation}", path.display()));
        }
        self.errors.extend(problems.found.iter().map(explain));
        if problems.is_cut_short {
            self.cut_short.push(path.into());
        }
    }

    fn finish(self) -> anyhow::Result<()> {
        let printed = self.summary.iter().try_for_each(print);
        let mut lines = match &self.errors[..] {
            [] => Vec::new(),
            [only] => vec![only.clone()],
            errors => vec![errors.join("\nerror: "), format!("found {}", count(errors.len(), "error"))],
        };
        for path in &self.cut_short {
            lines.push(format!(
                "stopped early in {}; mend these and check again, since there may be more",
                path.display()
            ));
        }
        if !lines.is_empty() {
            bail!("{}", lines.join("\n"));
        }
        Ok(printed?)
    }
}

/// Tells of something that may be right on the agent's host.
fn warn(place: &str, cause: impl Display) {
    remark(format!("warning: {place}: on this machine, {cause}"));
}

fn parse_service_file(
    path: &Path,
    text: &str,
    is_trusted: bool,
    rules: &Rules,
) -> Result<Contents, Problems<Contents>> {
    let parse = |text: &str| rules.check(path, text, &load::reader(path, is_trusted));
    let parsed = with_warnings(path, &load::reader(path, is_trusted), |reader| rules.check(path, text, reader));
    parsed.map_err(|first| every_problem::find(text, first, parse))
}

/// Parses a file, and shows what its reader has found doubtful.
fn with_warnings<T>(path: &Path, reader: &Reader, parse: impl FnOnce(&Reader) -> T) -> T {
    let parsed = parse(reader);
    for warning in reader.take_warnings() {
        remark(format!("warning: {}:{warning}", path.display()));
    }
    parsed
}

fn describe(service: &Service) -> String {
    let mut checks = Vec::new();
    for check in &service.checks {
        let (kind, target) = check.probe.describe();
        checks.push(label(kind, &target));
    }
    let location = service.registration.instance.location();
    format!("  {} at {location}, id {}, checked by {}", service.name(), service.id(), checks.join(" and "))
}
