//! Entries of `http.writable` that name users.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use nix::unistd::{User, geteuid};

use crate::*;

/// The user id of an agent that [`scene::without_root`] has started.
const OTHER_USER: u32 = 65534;

#[tokio::test]
async fn every_write_needs_one_of_the_entrys_users() {
    let zk = Zookeeper::start().await;
    let me = User::from_uid(geteuid()).unwrap().unwrap();
    let config = |users: Value| {
        json!({
            "http": {"writable": ["open", {"name": "team-*", "users": users}]},
            "services": [{"name": "team-file", "id": "declared", "port": free_port(), "checks": [{"ttl": "1m"}]}],
        })
    };
    let mut agent = Agent::new(&zk, config(json!([])));
    agent.wrapper = scene::without_root();
    agent.launch().await;
    agent.connected().await;
    let port = free_port();
    let service = |name: &str| json!({"name": name, "port": port, "lease": "1m"});
    let instance = json!({"instanceId": "e", "app": "TEAM-B", "hostName": "127.0.0.1", "ipAddr": "127.0.0.1",
        "port": {"$": port}, "status": "UP", "dataCenterInfo": {"name": "MyOwn"}});
    let writes = [
        ("PUT", "/v1/local/a", service("team-a")),
        ("PUT", "/v1/local/a/heartbeat", Value::Null),
        ("PUT", "/v1/local/declared/heartbeat", Value::Null),
        ("PUT", "/v1/local/a/drain", json!({})),
        ("DELETE", "/v1/local/a/drain", Value::Null),
        ("PUT", "/v1/local/a/weight", json!({"weight": 5})),
        ("DELETE", "/v1/local/a/weight", Value::Null),
        ("POST", "/eureka/apps/TEAM-B", json!({"instance": instance})),
        ("PUT", "/eureka/apps/TEAM-B/e", Value::Null),
        ("PUT", "/eureka/apps/TEAM-B/e/metadata?a=b", Value::Null),
        ("PUT", "/eureka/apps/TEAM-B/e/status?value=OUT_OF_SERVICE", Value::Null),
        ("DELETE", "/eureka/apps/TEAM-B/e/status?value=UP", Value::Null),
        ("PUT", "/v1/local/a", service("open")),
        ("DELETE", "/v1/local/a", Value::Null),
        ("DELETE", "/eureka/apps/TEAM-B/e", Value::Null),
    ];
    for (method, path, body) in &writes {
        let write = async || Reply::to(agent.http.request(method.parse().unwrap(), path).json(body)).await;
        if *method == "DELETE" && *path == "/v1/local/a" {
            agent.control.put(path, service("team-a")).await.expect(200);
        }
        agent.reload(config(json!(["no-such-user", OTHER_USER]))).await;
        assert_contains(write().await.error(403), &format!("the user {} (uid {}) may not change", me.name, me.uid));
        let user = if *method == "PUT" { json!(me.name) } else { json!(me.uid.as_raw()) };
        agent.reload(config(json!([user]))).await;
        let reply = write().await;
        assert!(reply.status < 300, "{method} {path}: {}", reply.text);
    }
    agent.reload(config(json!([]))).await;
    agent.http.put("/v1/local/b", service("open")).await.expect(200);
}

#[tokio::test]
async fn a_caller_that_has_closed_its_socket_is_nobody() {
    let users = json!([0, geteuid().as_raw()]);
    let agent = offline(json!({"http": {"writable": ["open", {"name": "team", "users": users}]}})).await;
    agent.signal(Signal::SIGSTOP);
    for name in ["team", "open"] {
        let body = json!({"name": name, "port": free_port()}).to_string();
        let head = format!("PUT /v1/local/{name} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}", body.len());
        let mut stream = TcpStream::connect(agent.http_address).unwrap();
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    }
    agent.signal(Signal::SIGCONT);
    eventually("the other request is served", async || agent.local("open").await.is_object()).await;
    holds_for(ms(500), "it is refused", async || agent.local("team").await.is_null()).await;
}

#[tokio::test]
async fn a_user_whom_the_socket_refuses_goes_through_the_listener() {
    let zk = Zookeeper::start().await;
    let writable = json!([{"name": "mine", "users": [geteuid().as_raw()]}, {"name": "theirs", "users": [OTHER_USER]}]);
    let agent = Agent::start(&zk, json!({"http": {"writable": writable}})).await;
    fs::set_permissions(agent.socket(), Permissions::from_mode(0o000)).unwrap();
    let as_user = |line: &str| {
        let mut command = Command::new("setpriv");
        if geteuid().is_root() {
            command.args(["--bounding-set=-dac_override", "--inh-caps=-all"]);
        }
        command.arg(agent::binary()).args(words(line));
        command.env_remove("ZOOCAR_SOCKET").env_remove("ZOOCAR_URL").env("ZOOCAR_CONFIG", agent.config_path());
        command
    };
    let job = Job::of(as_user("exec --name mine --port auto -- python3").arg(PROGRAM)).await;
    agent.lists("mine", &[&job.id]).await;
    run(&mut as_user("drain mine")).await.success();
    agent.lists("mine", &[]).await;
    assert_contains(exits(1, run(&mut as_user("exec --name theirs -- true")).await), "`users`");
    let on_socket = format!("exec --name mine --socket {} -- true", agent.socket().display());
    assert_contains(exits(3, run(&mut as_user(&on_socket)).await), "no permission");
}
