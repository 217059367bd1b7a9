//! Dubbo 3's own providers and consumers, beside a plain gRPC server that the agent registers.

use crate::*;

pub const GREETER: &str = "com.example.Greeter";

async fn peer(class: &str, zk: &Zookeeper, properties: &[&str]) -> Peer {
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
