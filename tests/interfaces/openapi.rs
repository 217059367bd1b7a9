//! `/openapi.json`, held against the router and against real replies.

use std::collections::BTreeSet;

use crate::extras;
use crate::support::*;
use crate::validator::Validator;

struct Contract {
    document: Value,
    validator: Validator,
    /// The operations that have succeeded.
    proven: BTreeSet<String>,
}

impl Contract {
    async fn of(agent: &Agent) -> Self {
        let mut document = agent.control.json("/openapi.json").await;
        let mut validator = Validator::start().await;
        assert_eq!(validator.openapi(&document).await, Ok(()));
        // The document leaves room for later keys. Today's replies must have none that it omits.
        for schema in document["components"]["schemas"].as_object_mut().unwrap().values_mut() {
            if schema.get("properties").is_some() {
                schema["additionalProperties"] = false.into();
            }
        }
        Self { document, validator, proven: BTreeSet::new() }
    }

    /// Each as in `GET /v1/local/{id}`, with its description.
    fn operations(&self) -> Vec<(String, &Value)> {
        let mut operations = Vec::new();
        for (path, methods) in self.document["paths"].as_object().unwrap() {
            let methods = methods.as_object().unwrap().iter();
            operations.extend(methods.map(|(method, fields)| (format!("{} {path}", method.to_uppercase()), fields)));
        }
        operations
    }

    /// The one that describes a request, such as `GET /v1/local/a?b`. A fixed segment wins over a variable.
    fn operation(&self, line: &str) -> (String, Value) {
        let asked = Vec::from_iter(line.split('?').next().unwrap().split('/'));
        let fits = |name: &str| {
            name.split('/').count() == asked.len()
                && name.split('/').zip(&asked).all(|(segment, asked)| segment == *asked || segment.starts_with('{'))
        };
        let found = self
            .operations()
            .into_iter()
            .filter(|(name, _)| fits(name))
            .min_by_key(|(name, _)| name.matches('{').count());
        found.map(|(name, fields)| (name, fields.clone())).unwrap_or_else(|| panic!("{line} is not described"))
    }

    async fn holds(&mut self, schema: &Value, value: &Value, line: &str) {
        assert!(schema.is_object(), "{line} has no schema");
        let whole = json!({"allOf": [schema], "components": self.document["components"]});
        assert_eq!(self.validator.value(&whole, value).await, Ok(()), "{line}: {value}");
    }

    async fn call(&mut self, http: &Http, line: &str, body: Value, status: u16) {
        let (name, operation) = self.operation(line);
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = http.request(method.parse().unwrap(), path);
        if !body.is_null() {
            request = request.json(&body);
            if status < 300 {
                self.holds(&operation["requestBody"]["content"]["application/json"]["schema"], &body, line).await;
            }
        }
        let reply = Reply::to(request).await.expect(status);
        let described = &operation["responses"][status.to_string()];
        assert!(described.is_object(), "{line} does not list {status}");
        match described.get("content") {
            None => assert_eq!(reply.text, "", "{line}"),
            Some(content) => {
                let media_type = reply.header("content-type").split(';').next().unwrap();
                let value = if media_type == "application/json" { reply.json() } else { reply.text.clone().into() };
                self.holds(&content.get(media_type).unwrap_or(&content["*/*"])["schema"], &value, line).await;
            }
        }
        self.proven.extend((status < 300).then_some(name));
    }

    async fn read(&mut self, http: &Http, paths: &[&str], status: u16) {
        for path in paths {
            self.call(http, &format!("GET {path}"), Value::Null, status).await;
        }
    }

    async fn event(&mut self, path: &str, events: &mut Events) {
        let (name, operation) = self.operation(&format!("GET {path}"));
        let (kind, data) = events.next().await;
        let content = &operation["responses"]["200"]["content"]["text/event-stream"];
        assert!(content.is_object(), "{path} is not described as a stream");
        if let Some(kinds) = content.get("x-events") {
            self.holds(&kinds[kind], &data, path).await;
        }
        self.proven.insert(name);
    }
}

#[tokio::test]
async fn every_route_answers_as_described() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let link = Proxy::start(zk.address).await;
    let target = Target::start().await;
    nodes.register_with("cart", "a", extras(json!({"tags": ["v2"], "zone": "z", "metadata": {"k": "v"}}))).await;
    let uri = json!({"parts": [{"value": "https://example.com", "variable": false}]});
    nodes
        .register_with("cart", "b", json!({"port": null, "sslPort": 443, "payload": {"a": [1]}, "uriSpec": uri}))
        .await;
    nodes.put("/services/cart/garbled", "?").await;
    nodes.register("uncached", "a", "192.0.2.1", 80).await;
    let agent = Agent::start(link.address, "").await;
    std::fs::write(agent.path("etc/source"), "text").unwrap();
    let templates = json!([{"source": "source", "destination": "../out"}]);
    let config = json!({"services": [target.service("orders")], "templates": templates, "fleet": {"commands": "open"}});
    agent.reload(&config).await;
    let mut contract = Contract::of(&agent).await;
    let tcp = &agent.http;
    let control = &agent.control;

    let lookups = ["/v1/services", "/v1/services/cart?all=true", "/v1/services/nobody", "/v1/services/cart/pick"];
    let others = ["/v1/services/cart/instances/b", "/v1/prometheus/targets?service=cart", "/v1/local", "/v1/status"];
    let pages = ["/metrics", "/healthz", "/readyz", "/openapi.json", "/", "/dashboard/style.css"];
    contract.read(tcp, &[&lookups[..], &others, &pages].concat(), 200).await;
    contract.read(tcp, &["/v1/services/cart?tga=x", "/v1/services/cart/pick?strategy=hash"], 400).await;
    contract.read(tcp, &["/v1/services/cart/instances/x", "/v1/local/x", "/dashboard/x"], 404).await;
    contract.read(tcp, &["/v1/services/nobody/pick"], 503).await;

    let service = json!({"name": "batch", "port": 1, "tags": ["a"], "lease": "10m"});
    for (door, line, body, status) in [
        (tcp, "POST /v1/services/cart/instances/a/errors", Value::Null, 200),
        (tcp, "PUT /v1/local/b", service.clone(), 403),
        (control, "PUT /v1/local/b", json!({"name": "batch"}), 400),
        (control, "PUT /v1/local/orders-1", service.clone(), 409),
        (control, "PUT /v1/local/b", service, 200),
        (control, "PUT /v1/local/b/heartbeat", Value::Null, 200),
        (control, "PUT /v1/local/b/drain", json!({"reason": "r", "expires_in": "1h"}), 200),
        (control, "PUT /v1/local/b/weight", json!({"weight": 5, "reason": "r", "expires_in": "1h"}), 200),
        (tcp, "GET /v1/local/b", Value::Null, 200),
        (control, "DELETE /v1/local/b/weight", Value::Null, 200),
        (control, "DELETE /v1/local/b/drain", Value::Null, 200),
        (tcp, "PUT /v1/fleet/b/drain", json!({}), 403),
        (control, "PUT /v1/fleet/nobody/drain", json!({}), 404),
        (control, "PUT /v1/fleet/b/drain", json!({"reason": "r", "expires_in": "1h"}), 200),
        (control, "PUT /v1/fleet/b/weight", json!({"weight": 5}), 200),
        (tcp, "GET /v1/fleet?service=batch", Value::Null, 200),
        (control, "DELETE /v1/fleet/b/weight", Value::Null, 200),
        (control, "DELETE /v1/fleet/b/drain", Value::Null, 200),
        (control, "DELETE /v1/local/b", Value::Null, 204),
        (control, "DELETE /v1/local/orders-1", Value::Null, 409),
        (tcp, "POST /v1/reload", Value::Null, 403),
        (control, "POST /v1/reload", Value::Null, 200),
        (control, "POST /v1/leave", Value::Null, 200),
    ] {
        contract.call(door, line, body, status).await;
    }

    let path = "/v1/services/cart/events";
    let mut events = tcp.events(path).await;
    contract.event(path, &mut events).await;
    nodes.register("cart", "c", "192.0.2.3", 80).await;
    contract.event(path, &mut events).await;
    link.cut();
    contract.event(path, &mut events).await;
    agent.write_config("broken");
    contract.call(control, "POST /v1/reload", Value::Null, 422).await;
    contract.read(tcp, &["/v1/services", "/v1/services/cart", "/v1/status", "/v1/events?since=1h"], 200).await;
    contract.read(tcp, &["/v1/services/uncached", "/v1/prometheus/targets"], 503).await;
    contract.read(tcp, &["/v1/fleet"], 200).await;
    contract.event("/v1/fleet/events", &mut tcp.events("/v1/fleet/events").await).await;
    contract.event("/dashboard/events", &mut tcp.events("/dashboard/events").await).await;

    assert_eq!(contract.proven, contract.operations().into_iter().map(|(name, _)| name).collect());
}

#[tokio::test]
async fn it_has_the_routers_routes_and_each_routes_parameters() {
    let mut agent = Agent::new(free_address(), "");
    agent.launch().await;
    let contract = Contract::of(&agent).await;

    // No route takes OPTIONS, so the router answers it with every method that it has for the path.
    for (path, methods) in contract.document["paths"].as_object().unwrap() {
        let described = Vec::from_iter(methods.as_object().unwrap().keys().map(|method| method.to_uppercase()));
        let request = agent.http.request("OPTIONS".parse().unwrap(), path);
        let reply = Reply::to(request).await.expect(405);
        let allowed = BTreeSet::from_iter(reply.header("allow").split(", "));
        assert_eq!(allowed, described.iter().map(String::as_str).collect(), "{path}");
    }

    for (name, operation) in contract.operations() {
        let in_query =
            operation["parameters"].as_array().unwrap().iter().filter(|parameter| parameter["in"] == "query");
        let described = BTreeSet::from_iter(in_query.map(|parameter| parameter["name"].as_str().unwrap()));
        if !described.is_empty() && name.starts_with("GET ") {
            let refusal = agent.http.get(&format!("{}?0=0", name.trim_start_matches("GET "))).await.error(400);
            assert_eq!(described, refusal.split_once("this route takes ").unwrap().1.split(", ").collect(), "{name}");
        }
    }
}
