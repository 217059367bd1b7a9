//! The file of `zoocar register`, whose services the command sends as bodies.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::ServiceFile;
use crate::config::source::{LoadError, Pipes, read_text};
use crate::config::value::{Problem, Reader};
use crate::config::yaml;
use crate::model::service::Description;

/// Tells a list of services from a single one.
#[derive(Deserialize)]
struct Outline {
    services: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Several {
    services: Vec<ServiceFile>,
}

/// Reads one service, or `services` with a list. The variables are this process's, and `forget_on_exit` is on unless
/// a service says otherwise.
pub fn read(path: &Path) -> Result<Vec<Description>, LoadError> {
    let text = read_text(path, Pipes::Read)?;
    describe(&text, &Reader::for_path(path).without_paths())
        .map_err(|problem| LoadError::Invalid { path: path.into(), problem })
}

fn describe(text: &str, reader: &Reader) -> Result<Vec<Description>, Problem> {
    let files = match yaml::parse::<Outline>(text)?.services {
        Some(_) => yaml::parse::<Several>(text)?.services,
        None => vec![yaml::parse(text)?],
    };
    let mut descriptions = Vec::new();
    for file in files {
        let forgets_on_exit = reader.or(&file.forget_on_exit, true)?;
        descriptions.push(Description { forgets_on_exit, ..file.describe(reader)? });
    }
    Ok(descriptions)
}
