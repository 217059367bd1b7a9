//! Dubbo 3's own providers and consumers, beside a plain gRPC server that the agent registers.

use crate::*;

pub const GREETER: &str = "com.example.Greeter";

pub async fn peer(class: &str, zk: &Zookeeper, properties: &[&str]) -> Peer {
    let mut command = java("dubbo");
    // Consumers would batch changes for 5 s.
    command.arg(format!("-Dzookeeper={zk}?delay-notification=0"));
    command.args(properties.iter().map(|property| format!("-D{property}")));
    Peer::start(class, command.arg(format!("zoocar.{class}"))).await
}

fn service(grpc: &Peer) -> Value {
    json!({"name": GREETER, "id": "grpc-1", "port": grpc.details["port"], "checks": [{"grpc": GREETER, "timeout": "20s"}]})
}

fn answer(kind: &str, peer: &Peer) -> String {
    format!("{kind}:{}", peer.details["port"])
}

#[track_caller]
fn reaches(consumer: &mut Peer, expected: &[&String]) -> impl Future<Output = ()> {
    let expected: Vec<String> = expected.iter().copied().cloned().collect();
    eventually_eq(expected, async || answers(consumer, "", 40).await)
}

/// The path of a member's node below the applications' root, and its data.
pub fn member_node(application: &str, host: &str, port: u16, metadata: Value) -> (String, String) {
    let id = format!("{host}:{port}");
    let class = "org.apache.dubbo.registry.zookeeper.ZookeeperInstance";
    let payload = json!({"@class": class, "id": id, "name": application, "metadata": metadata});
    let data = with(curator_node(application, &id, host, port), json!({"payload": payload}));
    (format!("{application}/{id}"), data.to_string())
}

pub fn override_path(address: &str, query: &str) -> String {
    let url = format!("override://{address}/{GREETER}?category=configurators&dynamic=false&{query}");
    format!("/dubbo/{GREETER}/configurators/{}", escaped(&url))
}

pub fn provider_rule(address: &str, parameters: &str) -> String {
    format!(
        "configVersion: v2.7\nscope: service\nkey: {GREETER}\nenabled: true\nconfigs:\n\
         - {{addresses: ['{address}'], side: provider, parameters: {{{parameters}}}}}\n"
    )
}

#[tokio::test]
async fn a_default_consumer_reaches_java_and_grpc_and_operators_steer_both() {
    let zk = Zookeeper::start().await;
    let (grpc, java) = tokio::join!(peer("GrpcServer", &zk, &[]), peer("DubboProvider", &zk, &["warmup=1"]));
    let config = |more: Value| {
        let ours = with(service(&grpc), json!({"metadata": {"version": "2.10"}, "tags": ["a", "b"]}));
        json!({"registries": [{"layout": "dubbo"}], "services": [with(ours, more)], "watch": [GREETER]})
    };
    let mut agent = Agent::start(&zk, config(json!({}))).await;
    let our_address = loopback(&grpc.details["port"]);
    let java_address = loopback(&java.details["port"]);
    agent.lists(GREETER, &[&our_address, &java_address]).await;
    agent.lists("greeter", &[&java_address]).await;
    let from_java = &answer("dubbo", &java);
    let from_grpc = &answer("grpc", &grpc);
    let consumer = &mut peer("DubboConsumer", &zk, &[]).await;
    reaches(consumer, &[from_java, from_grpc]).await;

    agent.cli(&["drain", "grpc-1"]).await.success();
    reaches(consumer, &[from_java]).await;
    agent.cli(&["resume", "grpc-1"]).await.success();
    agent.restart(Signal::SIGUSR2).await;
    reaches(consumer, &[from_java, from_grpc]).await;

    for more in [json!({"weight": 0}), json!({"enabled": false})] {
        agent.reload(config(more)).await;
        reaches(consumer, &[from_java]).await;
        agent.reload(config(json!({}))).await;
        reaches(consumer, &[from_java, from_grpc]).await;
    }

    // This consumer applies neither kind of rule itself, so what it does is the agent's doing.
    let nodes = zk.client().await;
    let yaml = format!("/dubbo/config/dubbo/{GREETER}::.configurators");
    for (path, data) in [
        (&yaml, provider_rule(&our_address, "disabled: true")),
        (&override_path(&our_address, "weight=0"), String::new()),
    ] {
        nodes.put(path, data).await;
        reaches(consumer, &[from_java]).await;
        nodes.remove(path).await;
        reaches(consumer, &[from_java, from_grpc]).await;
    }
    nodes.put(&yaml, provider_rule(&java_address, "weight: 50")).await;
    lists_one(&agent, &format!("{GREETER}?meta.application=greeter"), json!({"weight": 50})).await;
}

#[tokio::test]
async fn each_level_works_alone_with_a_group_and_a_version() {
    let zk = Zookeeper::start().await;
    let variant = ["group=g", "version=1.0", "weight=300", "warmup=1"];
    let by_application = ["dubbo.application.register-mode=instance", "dubbo.application.metadata-type=remote"];
    let grpc = peer("GrpcServer", &zk, &[]).await;
    let config = |mode: &str, more: Value| {
        let ours = with(
            service(&grpc),
            json!({"weight": 200, "dubbo": {"group": "g", "version": "1.0", "application": "go"}}),
        );
        json!({"registries": [{"layout": "dubbo", "mode": mode}], "services": [with(ours, more)]})
    };
    let agent = Agent::start(&zk, config("interface", json!({}))).await;
    lists_one(&agent, &format!("{GREETER}?group=g&version=1.0"), json!({"weight": 200})).await;
    assert_eq!(zk.client().await.children("/services").await, [""; 0]);
    let consumer = &mut peer("DubboConsumer", &zk, &variant).await;
    let from_grpc = &answer("grpc", &grpc);
    reaches(consumer, &[from_grpc]).await;

    agent.reload(config("interface", json!({"enabled": false}))).await;
    eventually("calls fail", async || answers(consumer, "", 1).await.concat().contains("No provider")).await;
    agent.reload(config("interface", json!({"weight": 7}))).await;
    reaches(consumer, &[from_grpc]).await;

    agent.reload(config("application", json!({}))).await;
    let java = peer("DubboProvider", &zk, &[&variant[..], &by_application].concat()).await;
    reaches(consumer, &[&answer("dubbo", &java), from_grpc]).await;
    let fields = json!({"id": format!("{}:1.0:g", loopback(&java.details["port"])), "weight": 300});
    lists_one(&agent, &format!("{GREETER}?group=g&version=1.0&meta.application=greeter"), fields).await;
    assert_eq!(zk.client().await.children(&format!("/dubbo/{GREETER}/providers")).await, [""; 0]);
}

#[tokio::test]
async fn a_registry_group_has_both_levels_under_one_root() {
    let zk = Zookeeper::start().await;
    let group = ["registry-group=shop", "warmup=1"];
    let (grpc, java) = tokio::join!(peer("GrpcServer", &zk, &[]), peer("DubboProvider", &zk, &group));
    let config = json!({"registries": [{"layout": "dubbo", "root": "/shop"}], "services": [service(&grpc)]});
    let agent = Agent::start(&zk, config).await;
    let java_address = loopback(&java.details["port"]);
    agent.lists(GREETER, &[&loopback(&grpc.details["port"]), &java_address]).await;
    agent.lists("greeter", &[&java_address]).await;
    let from_java = &answer("dubbo", &java);
    let consumer = &mut peer("DubboConsumer", &zk, &group).await;
    reaches(consumer, &[from_java, &answer("grpc", &grpc)]).await;
    let application = format!("{GREETER}-app");
    assert_eq!(agent.http.json("/v1/services").await["services"], json!([GREETER, application, "greeter"]));
    assert_eq!(agent.status().await["cache"]["skipped"], 0);

    // Dubbo Admin saves a rule so.
    let rule = format!(
        "configVersion: v2.7\nscope: application\nkey: {application}\nenabled: true\nconfigs:\n\
         - side: provider\n  enabled: false\n  addresses:\n  - 0.0.0.0\n  parameters:\n    disabled: true\n"
    );
    zk.client().await.put(&format!("/shop/config/dubbo/{application}.configurators"), rule).await;
    reaches(consumer, &[from_java]).await;
    agent.lists(GREETER, &[&java_address]).await;
}

#[tokio::test]
async fn dubbo_2_7_is_listed_and_calls_a_sidecar_whose_protocol_is_grpc() {
    let zk = Zookeeper::start().await;
    let mut command = java("dubbo2");
    command.args(["--add-opens=java.base/java.lang=ALL-UNNAMED", "--add-opens=java.base/java.math=ALL-UNNAMED"]);
    command.args([&format!("-Dzookeeper={zk}"), "zoocar.Main"]);
    let (grpc, mut legacy) = tokio::join!(peer("GrpcServer", &zk, &[]), Peer::start("dubbo2", &mut command));
    let stub = "com.example.DubboGreeterGrpc$IGreeter";
    let config = |protocol: &str| {
        let ours = with(service(&grpc), json!({"dubbo": {"interface": stub, "protocol": protocol}}));
        json!({"registries": [{"layout": "dubbo", "mode": "interface"}], "services": [ours]})
    };
    let agent = Agent::start(&zk, config("tri")).await;
    let address = loopback(&legacy.details["port"]);
    lists_one(&agent, "com.example.Echo?meta.protocol=dubbo&meta.release=2.7.23", json!({"id": address})).await;
    assert_eq!(answers(&mut legacy, "echo", 1).await, [answer("dubbo2", &legacy)]);

    agent.counts(stub, 1).await;
    eventually("it passes over tri", async || legacy.log.text().contains("Unsupported protocol tri")).await;
    agent.reload(config("grpc")).await;
    eventually_eq([answer("grpc", &grpc)], async || answers(&mut legacy, "greeter", 1).await).await;
    agent.cli(&["drain", "grpc-1"]).await.success();
    eventually("calls fail", async || answers(&mut legacy, "greeter", 1).await.concat().contains("No provider")).await;

    let rule = format!("override://{address}/com.example.Echo?category=configurators&dynamic=false&weight=7");
    zk.client().await.put(&format!("/dubbo/com.example.Echo/configurators/{}", escaped(&rule)), "").await;
    lists_one(&agent, "com.example.Echo", json!({"id": address, "weight": 7})).await;
}
