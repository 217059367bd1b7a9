//! The `containers` section.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::name_patterns;
use super::value::{List, Problem, Reader, Value};

/// The container engine to follow, and what its containers may claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Containers {
    pub socket: PathBuf,
    /// With `None`, containers may claim any name.
    pub names: Option<Arc<[WildMatch]>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContainersFile {
    /// The Unix socket of Docker or Podman, such as /var/run/docker.sock. Without it, no container is registered.
    socket: Option<Value<PathBuf>>,
    /// The names that containers may claim, with `*` for any text. Default: any name.
    #[serde(default)]
    names: List<Value<WildMatch>>,
}

impl ContainersFile {
    /// Gives `None` if no socket is named.
    pub fn resolve(&self, reader: &Reader) -> Result<Option<Containers>, Problem> {
        let names = name_patterns(&self.names, "names", reader)?;
        Ok(self.socket(reader)?.map(|socket| Containers { socket, names }))
    }

    /// The socket may also be written as `DOCKER_HOST` has it.
    fn socket(&self, reader: &Reader) -> Result<Option<PathBuf>, Problem> {
        let Some(value) = &self.socket else { return Ok(None) };
        let written = reader.unless_empty(value)?.unwrap_or_default();
        match written.to_string_lossy().split_once("://") {
            None => reader.path(&self.socket),
            Some(("unix", path)) if path.starts_with('/') => Ok(Some(path.into())),
            Some(_) => Err(value.problem("use the path of a Unix socket, such as /var/run/docker.sock")),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::with;

    #[test]
    fn only_a_socket_turns_containers_on() {
        for (settings, socket) in [
            ("", None),
            ("containers: {names: [a]}", None),
            ("containers: {socket: ''}", None),
            ("containers: {socket: /run/engine.sock}", Some("/run/engine.sock")),
            ("containers: {socket: 'unix:///run/engine.sock'}", Some("/run/engine.sock")),
        ] {
            assert_eq!(with(settings).containers.map(|containers| containers.socket), socket.map(Into::into));
        }
    }
}
