//! The same fleet in a real Consul gives the same replies.

use std::fs;

use crate::fleet::*;
use crate::support::*;

/// Consul's reply may have further keys, and null in place of an empty object or list.
fn assert_is_within(ours: &Value, consuls: &Value, place: &str) {
    match (ours, consuls) {
        (Value::Object(ours), Value::Object(consuls)) => {
            for (key, value) in ours {
                let other = consuls.get(key).unwrap_or_else(|| panic!("Consul has no {place}.{key}"));
                assert_is_within(value, other, &format!("{place}.{key}"));
            }
        }
        (Value::Array(ours), Value::Array(consuls)) => {
            assert_eq!(ours.len(), consuls.len(), "{place}");
            for (position, (value, other)) in ours.iter().zip(consuls).enumerate() {
                assert_is_within(value, other, &format!("{place}[{position}]"));
            }
        }
        (_, Value::Null) => assert!(*ours == json!({}) || *ours == json!([]), "{place}: {ours}"),
        _ => assert_eq!(ours, consuls, "{place}"),
    }
}

#[tokio::test]
async fn the_replies_agree_with_consuls() {
    let fleet = Fleet::start("").await;
    let address = free_address();
    let config = json!({
        "server": true, "bootstrap": true, "bind_addr": "127.0.0.1", "data_dir": "consul", "disable_update_check": true,
        "performance": {"raft_multiplier": 1},
        "ports": {"http": address.port(), "dns": -1, "server": free_port(), "serf_lan": free_port(), "serf_wan": -1},
    });
    fs::write(fleet.agent.path("consul.json"), config.to_string()).unwrap();
    let mut command = fleet.client("consul/bin/consul");
    command.current_dir(fleet.agent.path("")).args(["agent", "-config-file=consul.json"]);
    let log = Log::new("consul");
    let _process = Process::spawn(&mut command, &log);
    let consul = Http::tcp(address);
    let has_leader = async || consul.try_get("/v1/status/leader").await.is_ok_and(|reply| reply.text.contains(':'));
    eventually("Consul has a leader", has_leader).await;
    for (id, host, port, tags, meta, weight) in [
        ("a", "192.0.2.1", 80, json!([]), json!({}), 100),
        ("b", "192.0.2.2", 81, json!(["v2"]), json!({"team": "shop"}), 7),
    ] {
        let weights = json!({"Passing": weight, "Warning": 1});
        let service = json!({"ID": id, "Service": "orders", "Address": host, "Port": port, "Tags": tags, "Meta": meta, "Weights": weights});
        let check = json!({"CheckID": format!("service:{id}"), "Name": "Registered in ZooKeeper", "Status": "passing", "ServiceID": id});
        let entry = json!({"Node": host, "Address": host, "Service": service, "Check": check});
        eventually_eq(200, async || consul.put("/v1/catalog/register", entry.clone()).await.status).await;
    }

    for path in [
        "health/service/orders",
        "health/service/Orders?passing&tag=v2&stale",
        "health/service/orders?tag=v2&tag=v3",
        "health/service/nothing",
        "health/checks/orders",
        "health/state/critical",
        "catalog/service/orders?dc=dc1",
        "catalog/services",
    ] {
        let path = format!("/v1/{path}");
        let (ours, consuls) = tokio::join!(fleet.agent.http.get(&path), consul.get(&path));
        assert_is_within(&ours.json(), &consuls.json(), &path);
        for header in ["content-type", "x-consul-knownleader", "x-consul-lastcontact"] {
            assert_eq!(ours.header(header), consuls.header(header), "{path}: {header}");
        }
    }
    for query in ["passing=maybe", "wait=soon", "index=x", "stale&consistent", "dc=elsewhere"] {
        let path = format!("/v1/health/service/orders?{query}");
        assert_eq!(fleet.agent.http.get(&path).await.status, consul.get(&path).await.status, "{query}");
    }
    let (ours, consuls) = tokio::join!(fleet.agent.http.json("/v1/agent/self"), consul.json("/v1/agent/self"));
    assert_eq!(ours["Config"]["Datacenter"], consuls["Config"]["Datacenter"]);
}
