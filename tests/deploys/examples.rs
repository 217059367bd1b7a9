//! The HTTP callers in examples/clients.

use std::process::Command;

use crate::support::*;

fn example(name: &str) -> String {
    format!("{}/examples/clients/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// An instance that answers with its id and release. Each has a new port, so only a caller that follows the list finds it.
struct Instance {
    id: &'static str,
    answer: String,
    target: Target,
}

impl Instance {
    async fn start(id: &'static str, release: &str) -> Self {
        let answer = format!("{id} {release}");
        Self { id, target: Target::with(Behaviour::Body(200, answer.clone())).await, answer }
    }
}

fn config(instances: &[Instance]) -> Value {
    let services = instances.iter().map(|one| json!({"name": "web", "id": one.id, "port": one.target.port()}));
    json!({"services": Vec::from_iter(services)})
}

async fn fails_no_call(caller: &mut Command) {
    let zk = Zookeeper::start().await;
    let mut instances = vec![Instance::start("a", "old").await, Instance::start("b", "old").await];
    instances.push(Instance::start("c", "old").await);
    let provider = Agent::start(&zk, config(&instances)).await;
    let mut consumer = Agent::start(&zk, "").await;
    consumer.lists("web", &["a", "b", "c"]).await;

    let log = Log::new("caller");
    caller.args(["web", "/"]).env("ZOOCAR_URL", format!("http://{}", consumer.http_address));
    let _process = Process::spawn(caller, &log);
    let count = |answer: &str| log.text().lines().filter(|line| *line == answer).count();
    let reaches = async |one: &Instance| eventually(&one.answer, async || count(&one.answer) > 0).await;
    for instance in &instances {
        reaches(instance).await;
    }

    for position in 0..instances.len() {
        let id = instances[position].id;
        provider.cli(&["drain", id]).await.success();
        instances[position].target.stop().await;
        instances[position] = Instance::start(id, "new").await;
        provider.reload(config(&instances)).await;
        provider.cli(&["resume", id, "--wait", "25s"]).await.success();
        reaches(&instances[position]).await;
    }

    // With its agent gone, the caller cannot learn that two instances have died. It must keep the list and retry.
    // After SIGKILL the next process could start from a list that is a second old, which is most of this deploy.
    consumer.stop(Signal::SIGTERM).await;
    instances[0].target.stop().await;
    instances[1].target.stop().await;
    let before = count("c new");
    eventually("ten more calls succeed", async || count("c new") >= before + 10).await;

    instances[0].target.listen().await;
    instances[1].target.listen().await;
    consumer.launch().await;
    instances.push(Instance::start("d", "new").await);
    provider.reload(config(&instances)).await;
    reaches(&instances[3]).await;

    let output = log.text();
    assert_contains(&output, "keeping the last list");
    assert!(!output.lines().any(|line| line.starts_with("failed")), "{output}");
}

#[tokio::test]
async fn the_python_caller_fails_no_call() {
    fails_no_call(Command::new("python3").arg(example("caller.py"))).await;
}

#[tokio::test]
async fn the_node_caller_fails_no_call() {
    fails_no_call(Command::new("node").arg(example("caller.mjs"))).await;
}

#[tokio::test]
async fn the_go_caller_fails_no_call() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("caller");
    // This has no deadline, because a first build also compiles Go's standard library.
    let mut build = Command::new("go");
    build.args(["build", "-o"]).arg(&program).arg(example("caller.go"));
    assert!(build.status().unwrap().success());
    fails_no_call(&mut Command::new(program)).await;
}
