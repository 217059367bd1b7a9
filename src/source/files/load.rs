//! From one file's text to its services, under the rules that its trust gives it.

use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_saphyr::Location;
use wildmatch::WildMatch;

use super::disk::{self, Sight};
use crate::config::Config;
use crate::config::service::file::{self, Contents, Places};
use crate::config::service::{Placement, guess};
use crate::config::source::{Pipes, not_utf8};
use crate::config::value::{Problem, Reader};
use crate::file_events::Stamp;
use crate::model::service::{Declarer, Description};
use crate::node::{Allotment, LeftOut, Privilege};

/// A message may quote a value of any length.
const MAX_MESSAGE_CHARS: usize = 600;

/// The settings on which the reading of service files depends.
#[derive(PartialEq)]
pub struct Rules {
    /// This and `directory` are absolute, so that a file has the same name whatever the working directory.
    pub config_path: PathBuf,
    pub directory: PathBuf,
    pub placement: Placement,
    pub untrusted_names: Option<Arc<[WildMatch]>>,
    /// Whether the files are for another host, whose addresses are unknown.
    pub is_elsewhere: bool,
}

/// The text of a version that was accepted, with the trust that it had then. No variable in it is expanded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoodCopy {
    pub text: Arc<str>,
    pub trusted: bool,
    /// What the text and its services count for toward the directory's limit.
    pub bytes: usize,
    /// The stamp of the file while a writer has it open. The next process gets no event that says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub being_written: Option<Stamp>,
}

/// What came of reading a file.
pub enum Reading {
    /// It has changed since it was seen.
    Outdated,
    Done {
        /// This has the stamps of the files that were named this time.
        sight: Box<Sight>,
        included: Vec<PathBuf>,
        outcome: Result<(GoodCopy, Contents), Failure>,
    },
}

/// Why a file as it is now is not in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// This starts with the file's path, and quotes nothing that may be secret.
    pub message: String,
    /// The names that the file seems to declare, and may.
    pub names: Vec<String>,
    /// Whether the cause may pass with no change to any file, as a shortage of descriptors does.
    pub may_pass: bool,
}

impl Failure {
    pub fn of_whole_file(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self { message: format!("{}: {cause}", path.display()), names: Vec::new(), may_pass: true }
    }
}

impl Rules {
    pub fn of(config_path: &Path, config: &Config) -> Self {
        Self::new(config_path, &config.services_dir, config.placement.clone(), config.untrusted_names.clone())
    }

    pub fn new(
        config_path: &Path,
        directory: &Path,
        placement: Placement,
        untrusted_names: Option<Arc<[WildMatch]>>,
    ) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self {
            config_path: absolute(config_path),
            directory: absolute(directory),
            placement,
            untrusted_names,
            is_elsewhere: false,
        }
    }

    pub fn privilege(&self, is_trusted: bool) -> Privilege {
        if is_trusted { Privilege::Full } else { Privilege::Restricted { names: self.untrusted_names.clone() } }
    }

    /// Parses a file's text, and makes sure that the agent would take all of its services if it had no others.
    pub fn check(&self, path: &Path, text: &str, reader: &Reader) -> Result<Contents, Problem> {
        let as_written = |problem| reader.as_written(problem, text);
        let contents = file::parse(text, reader, &self.placement).map_err(as_written)?;
        let privilege = self.privilege(reader.is_for_file());
        let declarer = declarer(path);
        let mut allotment = self.allotment();
        for (description, places) in &contents.services {
            if let Err(why) = allotment.rehearse(&declarer, &privilege, description, &self.placement) {
                let location = self.locate(&why, &privilege, description, places);
                return Err(as_written(Problem::at(location.unwrap_or(places.start), why)));
            }
        }
        Ok(contents)
    }

    pub fn allotment(&self) -> Allotment {
        if self.is_elsewhere { Allotment::elsewhere() } else { Allotment::default() }
    }

    /// The place of the address or the check for which a service is refused.
    fn locate(
        &self,
        why: &LeftOut,
        privilege: &Privilege,
        description: &Description,
        places: &Places,
    ) -> Option<Location> {
        match why {
            LeftOut::ChecksAnotherHost(_) => places.address,
            LeftOut::ExecCheck | LeftOut::ChecksAnotherPort(_) | LeftOut::CheckIsNotPlain => {
                let position = description.checks.iter().position(|check| {
                    let alone = Description { checks: vec![check.clone()], ..description.clone() };
                    let outcome = self.allotment().rehearse(&Declarer::Config, privilege, &alone, &self.placement);
                    outcome.is_err_and(|own| discriminant(&own) == discriminant(why))
                })?;
                places.checks.get(position).copied()
            }
            _ => None,
        }
    }
}

pub fn declarer(path: &Path) -> Declarer {
    Declarer::File(path.to_string_lossy().into())
}

/// Only a trusted file can read variables and other files.
pub fn reader(path: &Path, is_trusted: bool) -> Reader<'_> {
    if is_trusted { Reader::for_path(path).with(Pipes::Refuse) } else { Reader::for_request() }
}

/// Reads a file and those that it names. It blocks.
pub fn read(path: &Path, sight: &Sight, rules: &Rules) -> Reading {
    let is_trusted = sight.doubt.is_none();
    let reader = reader(path, is_trusted);
    let outcome = match disk::read(sight).map(|bytes| bytes.map(String::from_utf8)) {
        Ok(None) => return Reading::Outdated,
        Err(error) => Err(Failure::of_whole_file(path, format_args!("it cannot be read: {error}"))),
        Ok(Some(Err(error))) => Err(refusal(path, sight, &not_utf8(&error), "", rules)),
        Ok(Some(Ok(text))) => match rules.check(path, &text, &reader) {
            Ok(contents) => {
                let bytes = text.len().max(contents.size());
                Ok((GoodCopy { text: text.into(), trusted: is_trusted, bytes, being_written: None }, contents))
            }
            Err(problem) => {
                let may_pass = !reader.included_files().is_empty();
                Err(Failure { may_pass, ..refusal(path, sight, &problem, &text, rules) })
            }
        },
    };
    let included = reader.included_files();
    let sight = Box::new(Sight { included: disk::stamps(&included), ..sight.clone() });
    Reading::Done { sight, included, outcome }
}

fn refusal(path: &Path, sight: &Sight, problem: &Problem, text: &str, rules: &Rules) -> Failure {
    let mut names = if sight.may_be_secret { Vec::new() } else { guess::names(text) };
    let privilege = rules.privilege(sight.doubt.is_none());
    names.retain(|name| privilege.allows_name(name));
    Failure { message: explain(path, sight, problem), names, may_pass: false }
}

/// Words a problem of a file in the directory, for readers who may not be able to read that file.
pub fn explain(path: &Path, sight: &Sight, problem: &Problem) -> String {
    let mut message = if sight.may_be_secret {
        "it is not valid; it may stand for a secret file, so only `zoocar validate FILE` says why".into()
    } else {
        String::from_iter(problem.message.chars().take(MAX_MESSAGE_CHARS))
    };
    if let Some(doubt) = &sight.doubt {
        message += &format!(" (the file is not trusted, since {doubt})");
    }
    format!("{}:{}:{}: {message}", path.display(), problem.line, problem.column)
}

/// Parses a last good copy again. The roster leaves out those of its services that the settings no longer allow. It blocks.
pub fn restore(path: &Path, copy: &GoodCopy) -> Option<Contents> {
    file::parse_again(&copy.text, &reader(path, copy.trusted)).ok()
}
