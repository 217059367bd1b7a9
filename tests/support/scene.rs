//! The set-up and the questions that the tests of faults share.

use std::fmt::Display;
use std::time::Duration;

use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use super::*;

/// A session timeout that a test can wait out.
pub const SHORT_SESSION: Duration = secs(3);
pub const ORDERS: &str = "/services/orders/orders-1";

/// `ZOOCAR_FULL_SCALE=1` gives the slowest tests their full counts and durations.
pub fn scaled<T>(usual: T, full: T) -> T {
    if std::env::var_os("ZOOCAR_FULL_SCALE").is_some() { full } else { usual }
}

pub fn span(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// An agent that serves `orders-1`, and reaches its ZooKeeper through a link that can be broken.
pub struct Scene {
    pub agent: Agent,
    pub link: Proxy,
    pub nodes: Nodes,
    pub target: Target,
    pub zk: Zookeeper,
}

impl Scene {
    pub async fn start(session_timeout: Duration) -> Self {
        Self::with(session_timeout, json!({})).await
    }

    pub async fn with(session_timeout: Duration, mut config: Value) -> Self {
        let zk = Zookeeper::start().await;
        let target = Target::start().await;
        let link = Proxy::start(zk.address).await;
        let nodes = zk.client().await;
        config["zookeeper"] = json!({"session_timeout": span(session_timeout)});
        config["services"] = json!([target.service("orders")]);
        let agent = Agent::start(&link, config).await;
        holds_node(&agent, &nodes, "orders").await;
        Self { agent, link, nodes, target, zk }
    }

    /// Cuts the link until ZooKeeper has expired the session, and leaves it cut.
    pub async fn expire(&self) {
        self.link.cut();
        gone(&self.nodes, ORDERS).await;
    }
}

/// Whether the service has exactly the node `<name>-1`, owned by the agent's present session.
pub async fn has_node(agent: &Agent, nodes: &Nodes, name: &str) -> Result<(), String> {
    let session = agent.connected().await;
    let children = nodes.children(&format!("/services/{name}")).await;
    let owner = nodes.owner(&format!("/services/{name}/{name}-1")).await;
    if children.len() == 1 && owner.as_ref() == Some(&session) {
        Ok(())
    } else {
        Err(format!("{children:?} of {owner:?}, and the session is {session}"))
    }
}

#[track_caller]
pub fn holds_node(agent: &Agent, nodes: &Nodes, name: &str) -> impl Future<Output = ()> {
    eventually(format!("the live session holds the node of {name}"), async move || has_node(agent, nodes, name).await)
}

#[track_caller]
pub fn gone(nodes: &Nodes, path: &str) -> impl Future<Output = ()> {
    eventually(format!("{path} is gone"), async move || nodes.node(path).await.is_none())
}

/// Waits for the registration to be in this state, and returns its error.
#[track_caller]
pub fn registration(agent: &Agent, id: &str, state: &str) -> impl Future<Output = String> {
    eventually(format!("{id} is {state}"), async move || {
        let status = agent.status().await;
        let service = status["services"].as_array().unwrap().iter().find(|service| service["id"] == id);
        let seen = service.map(|service| service["registration"].clone()).unwrap_or_default();
        if seen["state"] == state { Ok(seen["error"].as_str().unwrap_or_default().to_owned()) } else { Err(seen) }
    })
}

/// Waits until both the status and the log give this cause for not reaching ZooKeeper.
pub async fn cannot_connect(agent: &Agent, cause: &str) {
    eventually(format!("the status says {cause:?}"), async || {
        let error = agent.status().await["zookeeper"]["error"].to_string();
        if error.contains(cause) { Ok(()) } else { Err(error) }
    })
    .await;
    agent.logs(&["cannot reach ZooKeeper", cause]).await;
}

/// The ids in a lookup, and whether it is stale.
pub async fn view(agent: &Agent, service: &str) -> (Vec<String>, bool) {
    let list = agent.lookup(service).await;
    (pluck(&list["instances"], "id"), list["stale"] == true)
}

pub fn fresh(ids: &[&str]) -> (Vec<String>, bool) {
    (ids.iter().map(ToString::to_string).collect(), false)
}

pub fn stale(ids: &[&str]) -> (Vec<String>, bool) {
    (fresh(ids).0, true)
}

#[track_caller]
pub fn sees(agent: &Agent, service: &str, expected: (Vec<String>, bool)) -> impl Future<Output = ()> {
    let seen = eventually_eq(expected, async move || view(agent, service).await);
    async move {
        let path = format!("/v1/services/{service}");
        eventually(format!("{service} loads"), async || agent.http.get(&path).await.status == 200).await;
        seen.await;
    }
}

/// Adds an instance and removes it, which only a working watch can show.
pub async fn watches_work(agent: &Agent, nodes: &Nodes, service: &str) {
    let has_probe = async || agent.ids(service).await.contains(&"probe".into());
    nodes.register(service, "probe", "192.0.2.99", 99).await;
    eventually_eq(true, has_probe).await;
    nodes.remove(&format!("/services/{service}/probe")).await;
    eventually_eq(false, has_probe).await;
}

/// The body must not make the agent lose sight of the instance, not even between two polls.
pub async fn never_misses(observer: &Agent, service: &str, nodes: &Nodes, body: impl Future<Output = ()>) {
    let mut events = observer.http.events(&format!("/v1/services/{service}/events")).await;
    let listed = observer.ids(service).await;
    let poll = holds_for(secs(600), "the list stays", async || observer.ids(service).await == listed);
    tokio::select! {
        () = body => {}
        () = poll => panic!("the body hangs"),
    }
    nodes.register(service, "marker", "192.0.2.98", 98).await;
    loop {
        let (_, event) = events.next().await;
        assert!(event["removed"].as_array().is_none_or(Vec::is_empty), "{event}");
        if event.to_string().contains("marker") {
            return nodes.remove(&format!("/services/{service}/marker")).await;
        }
    }
}

pub fn anyone(permission: Permission) -> Acl {
    Acl::new(permission, AuthId::anyone())
}

pub async fn create_with(nodes: &Nodes, path: &str, data: impl Display, acl: &[Acl]) {
    let options = CreateMode::Persistent.with_acls(Acls::new(acl));
    nodes.create(path, data.to_string().as_bytes(), &options).await.unwrap();
}

/// A session that has logged in by digest.
pub async fn client_as(zk: &Zookeeper, credentials: &str) -> Nodes {
    let connector = connector().with_session_timeout(secs(30)).with_auth("digest", credentials.as_bytes());
    Nodes(connector.connect(&zk.to_string()).await.unwrap())
}

/// The ACL entry for `user:password`.
pub async fn digest(credentials: &str, permission: Permission) -> Acl {
    let hash = sh(&format!("printf %s '{credentials}' | openssl dgst -binary -sha1 | openssl base64")).await;
    let user = credentials.split_once(':').unwrap().0;
    Acl::new(permission, AuthId::new("digest", &format!("{user}:{}", hash.trim())))
}

/// Fails if the secret is in the log, in a reply, or in a file of the state directory.
pub async fn keeps_secret(agent: &Agent, secret: &str) {
    let state_files = sh(&format!("find {} -type f -exec cat {{}} +", agent.state_dir().display())).await;
    let mut texts = vec![agent.log(), state_files];
    for path in ["/v1/status", "/v1/local", "/v1/services/orders", "/metrics", "/"] {
        texts.push(agent.control.get(path).await.text);
    }
    texts.push(agent.cli(&["status"]).await.to_string());
    for text in texts {
        assert!(!text.contains(secret), "the secret is in:\n{text}");
    }
}

/// A wrapper under which the limit on processes binds the agent, as it does not bind root.
pub fn without_root() -> Vec<String> {
    if !nix::unistd::geteuid().is_root() {
        return Vec::new();
    }
    // The capability lets the other user reach the binary and the test's files.
    let other_user =
        "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_override --ambient-caps=+dac_override";
    other_user.split_whitespace().map(String::from).collect()
}

/// Sets a soft limit of a running agent, from under the agent's own wrapper.
pub async fn set_limit(agent: &Agent, resource: &str, soft: usize) {
    sh(&format!("{} prlimit --pid {} --{resource}={soft}:", agent.wrapper.join(" "), agent.process().pid())).await;
}
