//! A job whose agent refuses it, comes late, restarts or forgets it.

use std::fs;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::*;

#[tokio::test]
async fn a_job_outlasts_a_late_agent_and_its_restarts_and_so_does_a_drain() {
    let zk = Zookeeper::start().await;
    let mut agent = Agent::new(&zk, json!({"zookeeper": {"session_timeout": "4s"}}));
    let job = Job::start(&agent, "--name web --port auto").await;
    job.says("keeps trying: no agent answers").await;
    agent.launch().await;
    agent.lists("web", &[&job.id]).await;
    agent.restart(Signal::SIGKILL).await;
    agent.lists("web", &[&job.id]).await;
    restart_without_state(&mut agent).await;
    agent.lists("web", &[&job.id]).await;

    agent.cli(&words("weight web 5")).await.success();
    agent.cli(&words("drain web --reason repairs --for 1h")).await.success();
    // The agent must not forget the drain when the program reopens its port.
    send(job.program, Signal::SIGUSR2);
    job.says("got SIGUSR2").await;
    holds_for(secs(3), "it stays drained", async || agent.local(&job.id).await["drain"]["reason"] == "repairs").await;
    restart_without_state(&mut agent).await;
    eventually_eq("repairs", async || agent.local(&job.id).await["drain"]["reason"].take()).await;
    holds_for(secs(1), "it stays out", async || agent.ids("web").await.is_empty()).await;
    assert!(agent.local(&job.id).await["drain"]["until"].is_string());
    assert_eq!(agent.local(&job.id).await["weight_override"]["weight"], 5);
    agent.cli(&words("resume web")).await.success();
    agent.lists("web", &[&job.id]).await;
}

async fn restart_without_state(agent: &mut Agent) {
    agent.stop(Signal::SIGTERM).await;
    fs::remove_dir_all(agent.state_dir()).unwrap();
    agent.launch().await;
    agent.ready().await;
}

#[tokio::test]
async fn a_program_that_reopens_its_port_is_registered_again() {
    let agent = offline(json!({})).await;
    let job = Job::start(&agent, "--name web --port auto").await;
    agent.judges(&job.id, "up").await;
    send(job.program, Signal::SIGUSR2);
    job.says("got SIGUSR2").await;
    agent.judges(&job.id, "up").await;
}

#[tokio::test]
async fn a_refusal_at_the_start_runs_nothing() {
    let agent = offline(json!({"services": [{"name": "db", "id": "db-1", "port": free_port()}]})).await;
    let job = Job::start(&agent, "--name job --id taken").await;
    for (options, code, cause) in [
        ("--name web --id db-1", 1, "declared in agent.yaml"),
        ("--name web --id taken", 1, "another registration has the id"),
        ("--name web --registry nope", 1, "no registry is named"),
        ("--name web --port 80 --check-http health", 1, "use a path"),
        ("--name web --port 0", 2, "or `auto`"),
        (&format!("--name web --url {}", agent.http_address), 1, "http.writable"),
    ] {
        let output = run(&mut exec(&agent, options, &["echo", "ran"])).await;
        assert_eq!(output.stdout, "");
        assert_contains(exits(code, output), cause);
    }
    assert_eq!(agent.local(&job.id).await["name"], "job");
}

#[tokio::test]
async fn a_listener_that_answers_before_the_control_socket_is_there_does_not_refuse_the_job() {
    let mut agent = Agent::new(free_address(), "");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = agent.path("client.yaml");
    fs::write(&file, agent.render(json!({"http": {"listen": listener.local_addr().unwrap()}}))).unwrap();
    let mut command = exec(&agent, &format!("--name job --config {}", file.display()), &["python3", PROGRAM]);
    let refuse_once_started = async {
        loop {
            let (mut stream, _) = listener.accept().await.unwrap();
            if stream.read(&mut [0; 4096]).await.unwrap() > 0 {
                agent.launch().await;
                let reply = "HTTP/1.1 403 Forbidden\r\ncontent-length: 14\r\n\r\n{\"error\":\"no\"}";
                _ = stream.write_all(reply.as_bytes()).await;
                return;
            }
        }
    };
    let starting = Job::of(command.env_remove("ZOOCAR_SOCKET").env_remove("ZOOCAR_URL"));
    let (job, ()) = tokio::join!(starting, refuse_once_started);
    agent.judges(&job.id, "up").await;
}

#[tokio::test]
async fn a_stalled_agent_holds_up_neither_signals_nor_the_exit() {
    let agent = offline(json!({})).await;
    let job = Job::start(&agent, "--name job --wait 0s").await;
    eventually("it is published", async || agent.local(&job.id).await["drain"].is_null()).await;
    agent.signal(Signal::SIGSTOP);
    job.process.signal(Signal::SIGTERM);
    job.process.signal(Signal::SIGHUP);
    job.says("got SIGHUP").await;
    assert_eq!(job.process.exit().await.code(), Some(7));
    agent.signal(Signal::SIGCONT);
    eventually_eq(Value::Null, async || agent.local(&job.id).await).await;
}
