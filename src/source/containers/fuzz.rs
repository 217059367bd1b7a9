//! The fuzz target for the engine's replies, the labels in them, and `containers.json`.

use serde_json::json;

use super::client::event_of;
use super::container::{Container, Inspection};
use super::describe::describe;
use super::memory::Content;
use super::reply;
use crate::fuzz::{CONFIG, assert_writable};
use crate::local::resolve_registration;
use crate::model::check::ProbeDescription;
use crate::state_dir::fuzz::{file, read};

const ID: &str = "0123456789abcdef";

pub fn document(input: &[u8]) {
    if let Some(Content { containers, .. }) = read(input) {
        for (id, container) in &containers {
            check_services(id, container);
        }
    }
    let Ok(document) = serde_json::from_slice(input) else { return };
    reply::list(&document);
    event_of(serde_json::from_value(reply::event(&document)).expect("an event that bollard reads"));
    let Ok(cut) = serde_json::from_value(reply::inspection(&document)) else { return };
    let Some(Inspection::Labelled(container)) = Inspection::of(ID, cut) else { return };
    check_services(ID, &container);
    assert_eq!(read(file(&container).as_bytes()), Some(container), "a restart would change the container");
}

fn check_services(id: &str, container: &Container) {
    for description in describe(id, container, "192.0.2.10").unwrap_or_default() {
        assert!(!description.checks.iter().any(|check| matches!(check.probe, ProbeDescription::Exec(_))));
        if let Ok(service) = resolve_registration(&description, &CONFIG.placement) {
            assert_writable(&service);
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let own = json!({
        "zoocar.name": "a/b", "zoocar.port": "80", "zoocar.tags": "x,y\\,z", "zoocar.meta.k": "v", "zoocar.weight": "5",
        "zoocar.check.http": "/up", "zoocar.check.fall": "1", "zoocar.check.interval": "1s", "zoocar.443.name": "c",
    });
    let registrators =
        json!({"SERVICE_NAME": "a", "SERVICE_ID": "i", "SERVICE_443_CHECK_HTTPS": "/", "SERVICE_K": "v"});
    let bindings = json!([{"HostIp": "", "HostPort": "8080"}, {"HostIp": "::1", "HostPort": "8081"}]);
    let inspections = [own.clone(), registrators].map(|labels| {
        json!({
            "Name": "/web",
            "State": {"Status": "running", "Running": true, "Paused": false, "Health": {"Status": "healthy"}},
            "Config": {"Labels": labels, "Env": ["SERVICE_TAGS=t"], "ExposedPorts": {"80/tcp": {}, "53/udp": {}}},
            "HostConfig": {"NetworkMode": "bridge"},
            "NetworkSettings": {
                "Ports": {"80/tcp": bindings, "443/tcp": bindings},
                "Networks": {"n": {"IPAddress": "10.88.0.2"}},
            },
        })
    });
    let container = json!({
        "name": "web", "state": "running", "labels": {"kept": own}, "uses_host_network": true,
        "tcp_ports": {"80": ["0.0.0.0:80"]}, "udp_ports": [53], "addresses": {"n": "::1"},
    });
    let mut seeds = Vec::from(inspections.map(|inspection| inspection.to_string().into()));
    seeds.push(json!([{"Id": ID, "State": "running", "Labels": own}]).to_string().into());
    seeds.push(json!({"Action": "health_status: healthy", "Actor": {"ID": ID}}).to_string().into());
    seeds.push(file(&json!({"calendar": {"boot": 1, "origin": 1}, "containers": {ID: container}})).into());
    seeds
}
