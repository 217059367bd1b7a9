//! Moving a fleet to another ensemble under load. docs/guides/changing-ensembles.md follows these steps.

use std::cell::{Cell, RefCell};

use tokio::sync::{Mutex, RwLock};

use crate::sites::*;
use crate::support::scene::*;
use crate::support::*;

/// A host with an agent and one instance of `orders`.
struct Host {
    agent: Agent,
    target: Target,
    id: String,
}

impl Host {
    async fn start(number: usize, old: &Site) -> Self {
        let target = Target::start().await;
        let mut host = Self { agent: Agent::new(&old.zk, ""), target, id: format!("orders-{number}") };
        host.agent.configure(host.config(json!({})));
        host.agent.launch().await;
        registration(&host.agent, &host.id, "registered").await;
        host
    }

    fn config(&self, step: Value) -> Value {
        and(step, "services", json!([and(self.target.service("orders"), "id", json!(self.id))]))
    }

    /// Some hosts get their files with a restart instead of a reload.
    async fn apply(&mut self, step: Value, restart: Option<Signal>) {
        let config = self.config(step);
        match restart {
            None => self.agent.reload(config).await,
            Some(signal) => {
                self.agent.stop(signal).await;
                self.agent.configure(config);
                self.agent.launch().await;
            }
        }
        checks_out(&self.agent).await;
    }
}

async fn checks_out(agent: &Agent) {
    eventually_eq(Some(0), async || agent.cli(&["status", "--check"]).await.code).await;
}

/// A program that finds `orders` through its agent, and a Java one that has its own ZooKeeper client.
struct Callers {
    agent: Agent,
    curator: Mutex<Peer>,
    /// Each call holds it for reading, so that a deploy can wait for the calls that are under way.
    under_way: RwLock<()>,
    calls: Cell<usize>,
    failures: RefCell<Vec<String>>,
}

impl Callers {
    async fn lists(&self) -> [Value; 2] {
        let of_curator = self.curator.lock().await.call(json!({"op": "provider", "name": "orders"})).await;
        [self.agent.lookup("orders").await["instances"].take(), of_curator["instances"].clone()]
    }

    /// Calls every instance that either caller knows, without end. Only the one in a deploy may be missing.
    async fn keep_calling(&self) {
        let client = reqwest::Client::builder().pool_max_idle_per_host(0).no_proxy().build().unwrap();
        loop {
            let _under_way = self.under_way.read().await;
            for list in self.lists().await {
                let instances = list.as_array().unwrap();
                if instances.len() < 2 {
                    self.failures.borrow_mut().push(format!("instances are missing: {list}"));
                }
                for instance in instances {
                    if let Err(error) = client.get(format!("http://127.0.0.1:{}/", instance["port"])).send().await {
                        self.failures.borrow_mut().push(format!("{instance}: {error:?}"));
                    }
                    self.calls.set(self.calls.get() + 1);
                }
            }
        }
    }

    async fn count(&self, expected: usize) {
        eventually_eq([expected; 2], async || self.lists().await.map(|list| list.as_array().unwrap().len())).await;
    }

    /// A rolling deploy shows that both callers still hear of changes.
    async fn outlast_a_deploy(&self, hosts: &mut [Host]) {
        for host in hosts {
            host.agent.cli(&["drain", &host.id]).await.success();
            self.count(2).await;
            drop(self.under_way.write().await);
            host.target.stop().await;
            host.target.listen().await;
            host.agent.cli(&["resume", &host.id, "--wait", "30s"]).await.success();
            self.count(3).await;
        }
    }
}

#[tokio::test]
async fn a_fleet_moves_host_by_host_with_no_failed_call() {
    let (mut old, new) = two_sites().await;
    let mut hosts = futures_util::future::join_all((1..=3).map(|number| Host::start(number, &old))).await;
    let restarts = [None, Some(Signal::SIGUSR2), Some(Signal::SIGKILL)];
    let callers = Callers {
        agent: Agent::start(&old.zk, "").await,
        curator: Mutex::new(Peer::curator(&old.zk).await),
        under_way: RwLock::default(),
        calls: Cell::new(0),
        failures: RefCell::default(),
    };
    callers.count(3).await;
    let on_both = json!({
        "zookeeper": {"servers": new.zk.to_string()},
        "ensembles": {"old": {"servers": old.zk.to_string()}},
        "registries": [{"layout": "curator"}, {"layout": "curator", "ensemble": "old"}],
    });
    let on_new = json!({"zookeeper": {"servers": new.zk.to_string()}, "registries": [{"layout": "curator"}]});

    let migration = async {
        // Step 1: every agent uses both. An observer of the old ensemble sees nothing of that.
        let observer = Agent::start(&old.zk, "").await;
        let index = observer.lookup("orders").await["index"].take();
        callers.agent.reload(on_both.clone()).await;
        for (host, restart) in hosts.iter_mut().zip(restarts) {
            host.apply(on_both.clone(), restart).await;
        }
        assert_eq!(observer.lookup("orders").await["index"], index);
        checks_out(&callers.agent).await;
        callers.outlast_a_deploy(&mut hosts).await;

        // Step 2: the Java program is deployed with the new connect string.
        let mut moved = Peer::curator(&new.zk).await;
        moved.call(json!({"op": "provider", "name": "orders"})).await;
        *callers.curator.lock().await = moved;

        // Step 3: every agent leaves the old ensemble, which is then stopped.
        for (host, restart) in hosts.iter_mut().zip(restarts.into_iter().rev()) {
            host.apply(on_new.clone(), restart).await;
        }
        callers.agent.reload(on_new.clone()).await;
        old.zk.stop();
        callers.outlast_a_deploy(&mut hosts).await;
    };
    tokio::select! {
        () = migration => {}
        () = callers.keep_calling() => {}
    }
    assert_eq!(*callers.failures.borrow(), [""; 0]);
    assert!(callers.calls.get() > 100, "{} calls", callers.calls.get());
    assert_eq!(view(&callers.agent, "orders").await, fresh(&["orders-1", "orders-2", "orders-3"]));
}

#[tokio::test]
async fn an_ensemble_that_gets_another_name_keeps_its_session_and_its_list() {
    let (old, new) = two_sites().await;
    let host = Host::start(1, &old).await;
    old.nodes.register("cart", "a", "192.0.2.1", 80).await;
    let agent = &host.agent;
    sees(agent, "cart", fresh(&["a"])).await;
    let session = agent.connected().await;

    new.link.cut();
    let on_both = json!({
        "zookeeper": {"servers": new.link.to_string()},
        "ensembles": {"old": {"servers": old.zk.to_string()}},
        "registries": [{}, {"ensemble": "old"}],
    });
    agent.reload(host.config(on_both)).await;
    assert_eq!(agent.status().await["ensembles"]["old"]["session"], session);
    assert_eq!(old.nodes.owner(ORDERS).await, Some(session));
    sees(agent, "cart", stale(&["a"])).await;
    // Nothing is held, as it would be after a move to other servers.
    new.link.heal();
    old.nodes.remove("/services/cart/a").await;
    sees(agent, "cart", fresh(&[])).await;
}

#[tokio::test]
async fn a_restart_with_other_names_gives_each_ensemble_its_own_cache_and_nodes() {
    let (old, new) = two_sites().await;
    let target = Target::start().await;
    old.nodes.register("cart", "a", "192.0.2.1", 80).await;
    let services = json!([target.service("orders"), target.service("retired")]);
    let mut agent = Agent::start(&old.link, json!({"services": services, "watch": ["cart"]})).await;
    registration(&agent, "retired-1", "registered").await;
    sees(&agent, "cart", fresh(&["a"])).await;

    agent.stop(Signal::SIGUSR2).await;
    old.link.cut();
    agent.configure(json!({
        "zookeeper": {"servers": new.link.to_string()},
        "ensembles": {"old": {"servers": old.link.to_string()}},
        "registries": [{"name": "new"}, {"name": "old", "ensemble": "old"}],
        "services": [target.service("orders")],
    }));
    agent.launch().await;
    sees(&agent, "cart?registry=new", fresh(&[])).await;
    assert_eq!(view(&agent, "cart?registry=old").await, stale(&["a"]));

    old.link.heal();
    link_is(&agent, "old", "connected").await;
    registration(&agent, "orders-1", "registered").await;
    assert_eq!(old.nodes.children("/services/retired").await, [""; 0]);
}
