//! The address of a running agent.

use std::fmt;
use std::path::PathBuf;

use reqwest::Url;

use crate::model::Secret;

/// Where an agent may be listening.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentAddress {
    Socket(PathBuf),
    Http { url: Url, token: Option<Secret> },
}

impl fmt::Display for AgentAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(formatter),
            Self::Http { url, .. } => formatter.write_str(url.as_str().trim_end_matches('/')),
        }
    }
}
