//! Real containers of real Podman.

use crate::podman::{Podman, apart};
use crate::support::scene::{keeps_secret, never_misses};
use crate::support::*;
use crate::{endpoint, fault, forgets, is_out};

#[tokio::test]
async fn containers_are_registered_where_callers_reach_them() {
    apart(async {
        let (zk, podman) = tokio::join!(Zookeeper::start(), Podman::start());
        sh("ip address add 192.0.2.7/32 dev lo").await;
        let labels =
            "-l zoocar.name=orders -l zoocar.tags=v2,blue -l zoocar.meta.team=shop -l zoocar.check.http=/health";
        let orders = podman.run(&format!("--name web -p 8080:80 -e DB_PASSWORD=hunter2 {labels}"), 80).await;
        let agent = Agent::start(&zk, podman.config()).await;
        podman.run("-p 192.0.2.7:8081:80 -e SERVICE_80_NAME=bound -e SERVICE_TAGS=a -e SERVICE_KEY=hunter2", 80).await;
        podman.run("--network host -l zoocar.name=host -l zoocar.port=8082", 8082).await;
        podman.run("--ip 10.88.0.50 --expose 80 -l zoocar.name=own -l zoocar.address=container", 80).await;
        podman.run("--name typo -p 8083:80 -l zoocar.nmae=typo", 80).await;

        for (service, expected) in [
            ("orders", "127.0.0.1:8080"),
            ("bound?tag=a", "192.0.2.7:8081"),
            ("host", "127.0.0.1:8082"),
            ("own", "10.88.0.50:80"),
        ] {
            assert_eq!(endpoint(&agent, service).await, expected);
            assert_eq!(Http::tcp(expected.parse().unwrap()).get("/health").await.text, "ok\n");
        }
        let instance = agent.lookup("orders").await["instances"][0].take();
        assert_eq!(instance["tags"], json!(["v2", "blue"]));
        assert_eq!(instance["metadata"]["team"], "shop");
        let local = agent.local(&format!("orders-{orders}-80")).await;
        assert_eq!((&local["source"], &local["origin"]), (&json!("container"), &json!("container web")));
        assert_eq!(fault(&agent, "did you mean `zoocar.name`?").await["subject"], "container typo");
        keeps_secret(&agent, "hunter2").await;

        podman.cli("rm --force typo").await;
        agent.recovers_from("source").await;
    })
    .await;
}

#[tokio::test]
async fn a_service_follows_its_containers_health_pauses_and_stops() {
    apart(async {
        let (zk, podman) = tokio::join!(Zookeeper::start(), Podman::start());
        let agent = Agent::start(&zk, podman.config()).await;
        // Only systemd would run this check by itself, so the test runs it.
        let health = r#"--health-cmd ["/bin/busybox","ls","/www/health"] --health-retries 1 --health-interval disable"#;
        let container = podman.run(&format!("--name web -p 80 -l zoocar.name=orders {health}"), 80).await;
        let id = format!("orders-{container}-80");
        is_out(&agent, &id, "has not passed the engine's health check").await;
        podman.cli("healthcheck run web").await;
        agent.lists("orders", &[&id]).await;

        podman.cli("exec web /bin/busybox mv /www/health /www/gone").await;
        run(&mut podman.command("healthcheck run web")).await.failure();
        is_out(&agent, &id, "unhealthy").await;
        podman.cli("exec web /bin/busybox mv /www/gone /www/health").await;
        podman.cli("healthcheck run web").await;
        agent.lists("orders", &[&id]).await;

        podman.cli("pause web").await;
        is_out(&agent, &id, "paused").await;
        podman.cli("unpause web").await;
        agent.lists("orders", &[&id]).await;

        agent.cli(&["drain", &id]).await.success();
        podman.cli("stop web").await;
        is_out(&agent, &id, "has stopped").await;
        podman.cli("start web").await;
        podman.cli("healthcheck run web").await;
        agent.judges(&id, "up").await;
        is_out(&agent, &id, "drained").await;
        agent.cli(&["resume", &id]).await.success();
        let published = podman.cli("port web 80").await.trim().replace("0.0.0.0", "127.0.0.1");
        assert_eq!(endpoint(&agent, "orders").await, published);

        podman.cli("kill web").await;
        forgets(&agent, &id).await;
        agent.lists("orders", &[]).await;
        assert_eq!(agent.faults("source").await, Vec::<Value>::new());
    })
    .await;
}

#[tokio::test]
async fn restarts_of_the_agent_and_of_the_engine_keep_only_the_living() {
    apart(async {
        let (zk, mut podman) = tokio::join!(Zookeeper::start(), Podman::start());
        let nodes = zk.client().await;
        let observer = Agent::start(&zk, "").await;
        let mut agent = Agent::start(&zk, podman.config()).await;
        let mut ids = Vec::new();
        for (name, port) in [("live", 8080), ("drained", 8081), ("dead", 8082), ("paused", 8083)] {
            let container = podman.run(&format!("--name {name} -p {port}:80 -l zoocar.name={name}"), 80).await;
            ids.push(format!("{name}-{container}-80"));
            observer.counts(name, 1).await;
        }
        agent.cli(&["drain", &ids[1]]).await.success();

        never_misses(&observer, "live", &nodes, async {
            agent.stop(Signal::SIGUSR2).await;
            podman.cli("rm --force dead").await;
            podman.run("--name heir -p 8082:80", 80).await;
            podman.cli("pause paused").await;
            agent.launch().await;
            forgets(&agent, &ids[2]).await;
            observer.lists("dead", &[]).await;
            is_out(&agent, &ids[1], "drained").await;
            is_out(&agent, &ids[3], "paused").await;

            podman.kill_service();
            fault(&agent, "out of reach").await;
            podman.cli("unpause paused").await;
            podman.cli("rm --force drained").await;
            podman.serve().await;
            observer.lists("paused", &[&ids[3]]).await;
            forgets(&agent, &ids[1]).await;
            agent.recovers_from("source").await;
        })
        .await;
        assert_eq!(nodes.owner(&format!("/services/live/{}", ids[0])).await, Some(agent.connected().await));
    })
    .await;
}
