//! Steps of the wall clock, and pauses of the agent.

use std::time::Instant;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::disk::eureka_registration;
use crate::support::*;
use crate::tampering::WallClock;

const HOUR: i64 = 3600;

async fn weight(agent: &Agent, id: &str) -> Value {
    agent.local(id).await["weight"].take()
}

#[tokio::test]
async fn warm_up_and_drains_keep_their_pace_through_steps_and_restarts() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let service =
        |name: &str, warm_up: &str| json!({"name": name, "id": name, "port": target.port(), "warm_up": warm_up});
    let services = [service("warm", "1s"), service("cold", "30m"), service("brief", "0s"), service("long", "0s")];
    let mut agent = Agent::new(&zk, json!({"services": services}));
    let clock = WallClock::of(&mut agent).await;
    agent.launch().await;
    agent.lists("cold", &["cold"]).await;
    agent.lists("warm", &["warm"]).await;
    eventually_eq(100, async || weight(&agent, "warm").await).await;
    agent.cli(&["drain", "long", "--for", "30m"]).await.success();
    let is_unchanged = async |agent: &Agent| {
        assert_eq!(weight(agent, "warm").await, 100);
        assert_eq!(weight(agent, "cold").await, 25);
        assert!(agent.local("long").await["drain"].is_object());
    };

    for offset in [-HOUR, HOUR] {
        let began = Instant::now();
        agent.cli(&["drain", "brief", "--for", "2s"]).await.success();
        clock.set_offset(offset);
        agent.lists("brief", &["brief"]).await;
        assert!(began.elapsed() >= secs(2));
        is_unchanged(&agent).await;
    }
    for offset in [-2 * HOUR, 2 * HOUR] {
        agent.kill();
        clock.set_offset(offset);
        agent.launch().await;
        agent.judges("warm", "up").await;
        is_unchanged(&agent).await;
    }
}

#[tokio::test]
async fn eurekas_version_and_changes_ignore_steps() {
    let zk = Zookeeper::start().await;
    let mut agent = Agent::new(&zk, json!({"http": {"writable": ["*"]}}));
    let clock = WallClock::of(&mut agent).await;
    agent.launch().await;
    agent.connected().await;
    let delta = async |agent: &Agent| {
        let reply = agent.http.get_with("/eureka/apps/delta", &[("accept", "application/json")]).await.expect(200);
        let version = reply.json()["applications"]["versions__delta"].as_str().unwrap().parse::<i64>().unwrap();
        (version, reply.text)
    };
    let register = async |id: &str, fields| {
        agent.http.post("/eureka/apps/CART", eureka_registration(id, fields)).await.expect(204);
    };
    register("first", json!({"lastDirtyTimestamp": 2_000_000})).await;
    eventually("the delta has it", async || delta(&agent).await.1.contains("first")).await;

    clock.set_offset(HOUR);
    assert_contains(delta(&agent).await.1, "first");
    clock.set_offset(-HOUR);
    register("first", json!({"lastDirtyTimestamp": 1_000_000, "status": "DOWN"})).await;
    eventually("the delta has the change", async || delta(&agent).await.1.contains("DOWN")).await;

    let (before, _) = delta(&agent).await;
    agent.restart(Signal::SIGUSR2).await;
    agent.connected().await;
    assert!(delta(&agent).await.0 > before);
}

#[tokio::test]
async fn a_heartbeat_that_waited_while_the_agent_was_stopped_counts() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let checked = json!({"name": "ttl", "id": "ttl", "port": target.port(), "checks": [{"ttl": "3s", "fall": 1}]});
    let agent = Agent::start(&zk, json!({"services": [checked], "http": {"writable": ["*"]}})).await;
    let registration = eureka_registration("eureka", json!({"leaseInfo": {"durationInSecs": 3}}));
    agent.http.post("/eureka/apps/CART", registration).await.expect(204);
    for id in ["lease", "silent"] {
        let lease = json!({"name": id, "address": "192.0.2.2", "port": 1, "lease": "3s"});
        agent.http.put(&format!("/v1/local/{id}"), lease).await.expect(200);
    }
    let heartbeats = ["/v1/local/ttl/heartbeat", "/v1/local/lease/heartbeat", "/eureka/apps/CART/eureka"];
    for path in heartbeats {
        agent.http.put(path, Value::Null).await.expect(200);
    }

    agent.signal(Signal::SIGSTOP);
    // Each client gives up, and closes its connection, before the agent goes on.
    for path in heartbeats {
        let mut client = TcpStream::connect(agent.http_address).await.unwrap();
        client.write_all(format!("PUT {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).await.unwrap();
    }
    sleep(secs(4)).await;
    agent.signal(Signal::SIGCONT);

    eventually("the silent lease ends", async || agent.local("silent").await.is_null()).await;
    for id in ["ttl", "lease", "eureka"] {
        assert_eq!(agent.local(id).await["health"], "up", "{id}");
    }
    assert!(!agent.log().contains("service is down"));
}
