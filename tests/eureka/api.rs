//! A Eureka client in miniature, for the tests that no real one can be made to drive.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::support::*;

pub const ACCEPT_JSON: (&str, &str) = ("accept", "application/json");

/// An agent with nothing set for Eureka but `http.writable`.
pub async fn agent(servers: impl Display) -> Agent {
    Agent::start(servers, "{registries: null, http: {writable: ['*']}}").await
}

/// A registration's `instance`, with `fields` replacing or adding keys.
pub fn instance(app: &str, id: &str, fields: Value) -> Value {
    let mut instance = json!({
        "instanceId": id, "app": app.to_uppercase(), "hostName": "a.example.org", "ipAddr": "192.0.2.1",
        "status": "UP", "port": {"$": 8080, "@enabled": "true"}, "vipAddress": app,
        "dataCenterInfo": {"@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", "name": "MyOwn"},
        "lastDirtyTimestamp": "1700000000000",
    });
    instance.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    instance
}

/// The fields that put an instance on a port of this host.
pub fn at(port: u16) -> Value {
    json!({"hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "port": {"$": port, "@enabled": "true"}})
}

pub async fn register(agent: &Agent, app: &str, id: &str, fields: Value) {
    let body = json!({"instance": instance(app, id, fields)});
    agent.http.post(&format!("/eureka/apps/{app}"), body).await.expect(204);
}

/// The status of a PUT to a path below `/eureka/apps/`.
pub async fn put(agent: &Agent, path: &str) -> u16 {
    agent.http.put(&format!("/eureka/apps/{path}"), Value::Null).await.status
}

pub async fn get(agent: &Agent, path: &str) -> Reply {
    agent.http.get_with(&format!("/eureka/{path}"), &[ACCEPT_JSON]).await
}

/// Waits until the instance at `APP/ID` has the status, and returns it.
pub async fn shows(agent: &Agent, path: &str, status: &str) -> Value {
    eventually(format!("{path} is {status}"), async || {
        let record = get(agent, &format!("apps/{path}")).await.json()["instance"].take();
        if record["status"] == status { Ok(record) } else { Err(record) }
    })
    .await
}

/// The instances of an `applications` document, in its order.
pub fn records(document: &Value) -> Vec<Value> {
    let applications = document["applications"]["application"].as_array().unwrap();
    applications.iter().flat_map(|application| application["instance"].as_array().unwrap().clone()).collect()
}

/// A client's copy of the registry, by `APP/ID`.
#[derive(Debug, Default, PartialEq)]
pub struct Copy(pub BTreeMap<String, Value>);

impl Copy {
    pub async fn fetch(agent: &Agent) -> Self {
        let mut copy = Self::default();
        let reply = eventually("a full fetch", async || {
            let reply = get(agent, "apps/").await;
            if reply.status == 200 { Ok(reply) } else { Err(reply) }
        });
        copy.apply(&reply.await.json());
        copy
    }

    /// Follows deltas alone until it has exactly these instances. Every delta's hash must match.
    pub async fn follow(&mut self, agent: &Agent, expected: &[&str]) {
        eventually_eq(expected, async || {
            let reply = get(agent, "apps/delta").await;
            if reply.status != 503 {
                self.apply(&reply.expect(200).json());
            }
            Vec::from_iter(self.0.keys().cloned())
        })
        .await;
    }

    fn apply(&mut self, document: &Value) {
        for mut record in records(document) {
            let key = format!("{}/{}", record["app"].as_str().unwrap(), record["instanceId"].as_str().unwrap());
            match record["actionType"].take() == "DELETED" {
                true => self.0.remove(&key),
                false => self.0.insert(key, record),
            };
        }
        let mut counts = BTreeMap::<&str, usize>::new();
        self.0.values().for_each(|record| *counts.entry(record["status"].as_str().unwrap()).or_default() += 1);
        let hash: String = counts.iter().map(|(status, count)| format!("{status}_{count}_")).collect();
        assert_eq!(document["applications"]["apps__hashcode"], hash);
    }
}
