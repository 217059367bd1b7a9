//! Jobs that take no calls.

use crate::*;

#[tokio::test]
async fn curator_sees_a_job_with_no_port_and_no_caller_is_sent_to_it() {
    let zk = Zookeeper::start().await;
    let target = Target::start().await;
    let config = json!({"registries": [{"layout": "curator"}], "services": [target.service("orders")]});
    let agent = Agent::start(&zk, config).await;
    let job = Job::start(&agent, "--name report --tag nightly").await;
    agent.lists("report?all=true&tag=nightly", &[&job.id]).await;
    assert_eq!(agent.ids("report").await, [""; 0]);
    assert_eq!(agent.dns.addresses("report").await, [""; 0]);
    exits(4, agent.cli(&words("pick report")).await);
    assert_contains(agent.cli(&words("status")).await.success(), "report at 127.0.0.1, ");
    agent.lists("orders", &["orders-1"]).await;
    assert_eq!(agent.http.json("/v1/prometheus/targets").await.as_array().unwrap().len(), 1);
    let eureka = agent.http.get("/eureka/apps/REPORT").await;
    assert!(!eureka.text.contains("<status>UP"), "{}", eureka.text);

    let mut curator = Peer::curator(&zk).await;
    let instances = curator.call(json!({"op": "query", "name": "report"})).await["instances"].take();
    assert_eq!(pluck(&instances, "id"), [job.id.as_str()]);
    assert_eq!(instances[0]["port"], Value::Null);

    // Spring fails a whole lookup on one such node, so none is written beside instances that have ports.
    let intruder = Job::start(&agent, "--name orders").await;
    intruder.says("ours has no port").await;
    let mut spring = Peer::java("spring-zookeeper", &[&format!("zookeeper={zk}"), "name=shop"]).await;
    agent.counts("shop", 1).await;
    let intruder = Job::start(&agent, "--name shop").await;
    intruder.says("ours has no port").await;
    for name in ["orders", "shop"] {
        let instances = spring.call(json!({"op": "instances", "name": name})).await["instances"].take();
        assert_eq!(instances.as_array().unwrap().len(), 1);
    }
    assert_contains(spring.call(json!({"op": "names"})).await, "report");
    assert_contains(spring.try_call(&json!({"op": "instances", "name": "report"})).await, "error");
}

#[tokio::test]
async fn every_other_layout_refuses_it() {
    let layouts = ["spring", "dubbo", "plain", "nerve", "serverset"];
    let registry = |layout| json!({"name": layout, "layout": layout, "root": format!("/{layout}")});
    let agent = offline(json!({"registries": layouts.map(registry)})).await;
    for layout in layouts {
        let output = run(&mut exec(&agent, &format!("--name job --registry {layout}"), &["true"])).await;
        assert_contains(exits(1, output), &format!("the {layout} layout, whose consumers need a port"));
    }
}
