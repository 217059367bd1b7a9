//! Loading the config for use: parsing it, then making the checks that need the modules above `config`.

use std::path::Path;

use crate::config::source::{self, LoadError, Loaded, Pipes};
use crate::config::value::{Problem, Reader};
use crate::config::{Config, Locations};
use crate::front::template::render;
use crate::layout::{self, Footprint, Footprints};
use crate::model::check::Probe;
use crate::model::service::Service;
use crate::net::advertise::Network;
use crate::{process, zk};

/// An `exec` check whose program would not start.
#[derive(Debug, thiserror::Error)]
#[error("the `exec` check of {id} cannot run: {why}")]
pub struct UnrunnableCheck {
    id: String,
    why: process::Unrunnable,
}

/// Reads a config file and the files that it names, with this host's variables and addresses. It blocks.
pub fn load(path: &Path, pipes: Pipes) -> Loaded {
    let reader = Reader::for_path(path).with(pipes);
    let config = load_with(path, pipes, &reader);
    Loaded { config, included_files: reader.included_files() }
}

fn load_with(path: &Path, pipes: Pipes, reader: &Reader) -> Result<Config, LoadError> {
    let text = source::read_text(path, pipes)?;
    let parsed = parse(&text, reader, &Network::of_this_host());
    parsed.map_err(|problem| LoadError::Invalid { path: path.into(), problem })
}

/// Turns the text of a config file into settings that the agent can run with.
pub fn parse(text: &str, reader: &Reader, network: &Network) -> Result<Config, Problem> {
    let config = Config::parse(text, reader, network).and_then(|config| config.validate(check));
    config.map_err(|problem| reader.as_written(problem, text))
}

fn check(config: &Config, locations: &Locations) -> Result<(), Problem> {
    check_tls(config, locations)?;
    check_services(config, locations)?;
    check_templates(config, locations)
}

/// The ZooKeeper client must accept the certificates and the servers' names.
fn check_tls(config: &Config, locations: &Locations) -> Result<(), Problem> {
    for (ensemble, &location) in config.ensembles.iter().zip(&locations.tls) {
        if let Some(tls) = &ensemble.settings.tls
            && let Err(error) = zk::check_tls(tls, &ensemble.settings.servers)
        {
            return Err(Problem::at(location, error.to_string()));
        }
    }
    Ok(())
}

/// Each service must fit the layouts of its registries, alone and beside the services before it.
fn check_services(config: &Config, locations: &Locations) -> Result<(), Problem> {
    let mut directories = Footprints::default();
    let services = config.resolve_services().map_err(|misfit| Problem::at_start(misfit.to_string()))?;
    for (service, &location) in services.iter().zip(&locations.services) {
        if let Err(error) = layout::check(service) {
            return Err(Problem::at(location, error.to_string()));
        }
        if let Err(error) = directories.add(service.id(), &Footprint::of(service)) {
            return Err(Problem::at(location, error.to_string()));
        }
    }
    Ok(())
}

/// It blocks. Loading leaves this out, since a missing program must cost only its own service, whose check then fails.
pub fn unrunnable_checks(service: &Service) -> Vec<UnrunnableCheck> {
    let mut found = Vec::new();
    for check in &service.checks {
        if let Probe::Exec(command) = &check.probe
            && let Some(program) = command.first()
            && let Err(why) = process::check_program(program)
        {
            found.push(UnrunnableCheck { id: service.id().into(), why });
        }
    }
    found
}

/// Each template must compile.
fn check_templates(config: &Config, locations: &Locations) -> Result<(), Problem> {
    for (template, &location) in config.templates.iter().zip(&locations.templates) {
        if let Err(error) = render::check_syntax(&template.name, &template.text.0) {
            return Err(Problem::at(location, error.to_string()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_names_the_place_of_its_setting() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("agent.yaml");
        std::fs::write(directory.path().join("good"), "text").unwrap();
        std::fs::write(directory.path().join("bad"), "{% for").unwrap();
        let head = "advertise: 192.0.2.10\nzookeeper:\n  servers: zk\n";
        let tags = "x, ".repeat(1025);
        let too_many_tags = format!("services:\n- {{ name: a, port: 1 }}\n- {{ name: b, port: 1, tags: [{tags}] }}");
        let two_layouts_in_one_directory = "registries: [{ layout: curator }, { layout: plain, root: /services }]\n\
            services:\n- { name: a, port: 1, registries: [curator] }\n- { name: a, port: 2, registries: [plain] }";
        for (rest, place, expected) in [
            ("  tls:\n    ca_file: bad", "5:14", "`ca_file`"),
            (&too_many_tags, "6:3", "limit of 1024 tags"),
            (two_layouts_in_one_directory, "7:3", "/services/a"),
            ("templates:\n- { source: good, destination: a }\n- { source: bad, destination: b }", "6:3", "syntax"),
        ] {
            std::fs::write(&path, format!("{head}{rest}")).unwrap();
            let message = load(&path, Pipes::Read).config.unwrap_err().to_string();
            assert!(message.starts_with(&format!("{}:{place}: ", path.display())), "{message}");
            assert!(message.contains(expected), "{message}");
        }
    }
}
