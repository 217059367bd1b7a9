//! `/openapi.json`: the native routes, with schemas made from the types that the handlers read and write.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::events::Change;
use super::local::{DrainRequest, Services};
use super::lookup::{ErrorReported, Instances, Names};
use super::status::Status;
use crate::config::schema;
use crate::config::service::ServiceFile;
use crate::config::value::Keyword;
use crate::front::prometheus::TargetGroup;
use crate::front::server::reply;
use crate::front::server::reply::{Error, JSON, Reply};
use crate::model::{Instance, Json};
use crate::node::{ConfigStatus, ServiceStatus, Strategy};

const EVENTS: &str = "text/event-stream";
const TEXT: &str = "text/plain";

const CANNOT_KNOW: (u16, &str) = (503, "The agent cannot know: nothing is cached, and ZooKeeper does not answer");
const BAD_QUERY: (u16, &str) = (400, "A parameter is unknown or not valid");
const BAD_BODY: (u16, &str) = (400, "The body is not valid");
const TOO_MANY_WAIT: (u16, &str) = (429, "Too many long polls and event streams are open");
const NO_SUCH_ID: (u16, &str) = (404, "No instance has this id");
const NOT_WRITABLE: (u16, &str) = (403, "The request came over TCP, and the name is not in `http.writable`");
const CONTROL_ONLY: (u16, &str) = (403, "The request came over TCP; only the control socket takes it");
const UNCONFIRMED: (u16, &str) = (504, "The change is recorded, but ZooKeeper has not confirmed it");
const UNRECORDED: (u16, &str) = (507, "The change applies, but it will not outlast a restart");

pub fn serve() -> Reply {
    static DOCUMENT: LazyLock<Json> = LazyLock::new(|| Json::of(&document()));
    Ok(reply::body(JSON, DOCUMENT.text()))
}

fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Api { paths: json!({}), replies: settings.for_serialize().into_generator() };
    describe_lookups(&mut api);
    describe_local(&mut api);
    describe_operations(&mut api);
    let mut schemas = Value::Object(api.replies.take_definitions(true));
    // The model knows no extension by name.
    schemas["Instance"]["properties"]["eureka"] = json!({
        "description": "If a Eureka client registered it: the rest of its record, in a form that may change.",
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "zoocar",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "The agent's own API, on `http.listen` and on the control socket. \
                The routes under /eureka follow Eureka's protocol, and are not described here.",
        },
        "security": [{}, { "bearer": [] }, { "basic": [] }],
        "paths": api.paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer", "description": "`http.token`, if it is set" },
                "basic": { "type": "http", "scheme": "basic", "description": "Any user, with `http.token` as the password" },
            },
        },
    })
}

fn describe_lookups(api: &mut Api) {
    api.route("get /v1/services", "listServices", "The service names").gives::<Names>().fails([CANNOT_KNOW]);
    api.route("get /v1/services/{name}", "lookup", "A service's usable instances; an unknown name has none")
        .filters()
        .all()
        .query::<u64>("index", "Wait while the service's index equals this")
        .query::<String>("wait", "For at most this long, such as 30s, which is the default; at most 10m")
        .parameter(
            "header",
            "If-None-Match",
            "An earlier reply's ETag; with `wait`, it acts as `index`",
            json!({ "type": "string" }),
        )
        .gives::<Instances>()
        .gives_nothing(304, "The list is still that of `If-None-Match`")
        .fails([BAD_QUERY, TOO_MANY_WAIT, CANNOT_KNOW]);
    let events =
        json!({ "list": api.replies.subschema_for::<Instances>(), "change": api.replies.subschema_for::<Change>() });
    api.route("get /v1/services/{name}/events", "watch", "Server-sent events: one `list`, then each `change`")
        .filters()
        .all()
        .content(EVENTS, json!({ "schema": { "type": "string" }, "x-events": events }))
        .fails([BAD_QUERY, TOO_MANY_WAIT, CANNOT_KNOW]);
    let strategies = json!({ "type": "string", "enum": Strategy::words() });
    api.route("get /v1/services/{name}/pick", "pick", "One usable instance")
        .filters()
        .parameter("query", "strategy", "How to choose; the default is round_robin", strategies)
        .query::<String>("key", "What `hash` and `sticky` keep on one instance; `hash` needs it")
        .gives::<Instance>()
        .fails([BAD_QUERY, (503, "No usable instance matches, or the agent cannot know")]);
    api.route("get /v1/services/{name}/instances/{id}", "getInstance", "One instance, usable or not")
        .gives::<Instance>()
        .fails([NO_SUCH_ID, CANNOT_KNOW]);
    api.route("post /v1/services/{name}/instances/{id}/errors", "reportError", "Report a failed call to an instance")
        .gives::<ErrorReported>()
        .fails([NO_SUCH_ID, CANNOT_KNOW]);
    api.route("get /v1/prometheus/targets", "listTargets", "Scrape targets, for Prometheus's `http_sd_configs`")
        .filters()
        .all()
        .query::<Vec<String>>("service", "Only these services")
        .gives::<Vec<TargetGroup>>()
        .fails([BAD_QUERY, CANNOT_KNOW]);
}

fn describe_local(api: &mut Api) {
    const FILE_OWNS_IT: (u16, &str) = (409, "The id belongs to a service of the file");
    api.route("get /v1/local", "listLocal", "This host's services and their checks").gives::<Services>();
    api.route("get /v1/local/{id}", "getLocal", "One local service").gives::<ServiceStatus>().fails([NO_SUCH_ID]);
    api.route(
        "put /v1/local/{id}",
        "register",
        "Register a service. Its checks may probe only itself, and run nothing",
    )
    .takes::<ServiceFile>(true)
    .gives::<ServiceStatus>()
    .fails([
        BAD_BODY,
        NOT_WRITABLE,
        FILE_OWNS_IT,
        (429, "A limit on run-time registrations is reached"),
        UNRECORDED,
    ]);
    api.route("delete /v1/local/{id}", "deregister", "Remove a run-time registration")
        .gives_nothing(204, "It is gone from ZooKeeper")
        .fails([NOT_WRITABLE, NO_SUCH_ID, FILE_OWNS_IT, UNCONFIRMED, UNRECORDED]);
    api.route("put /v1/local/{id}/drain", "drain", "Take a service out of ZooKeeper until it is resumed")
        .takes::<DrainRequest>(false)
        .gives::<ServiceStatus>()
        .fails([BAD_BODY, NOT_WRITABLE, NO_SUCH_ID, UNCONFIRMED, UNRECORDED]);
    api.route("delete /v1/local/{id}/drain", "resume", "End a drain").gives::<ServiceStatus>().fails([
        NOT_WRITABLE,
        NO_SUCH_ID,
        UNCONFIRMED,
        UNRECORDED,
    ]);
    api.route("put /v1/local/{id}/heartbeat", "heartbeat", "Feed a service's `ttl` checks and its lease")
        .gives::<ServiceStatus>()
        .fails([NOT_WRITABLE, NO_SUCH_ID, (409, "It has no `ttl` check and no lease")]);
    api.route("post /v1/leave", "leave", "Withdraw every service until the agent next starts")
        .gives::<Services>()
        .fails([CONTROL_ONLY, UNCONFIRMED]);
}

fn describe_operations(api: &mut Api) {
    api.route("get /v1/status", "getStatus", "The agent's state").gives::<Status>();
    api.route("post /v1/reload", "reload", "Read the config file again")
        .gives::<ConfigStatus>()
        .fails([CONTROL_ONLY, (422, "The file is refused, and the running settings stay")]);
    api.route("get /metrics", "getMetrics", "Prometheus metrics").gives_text(TEXT);
    api.route("get /healthz", "getHealth", "Whether the process works. It needs no token").gives_text(TEXT);
    api.route("get /readyz", "getReadiness", "Whether lookups are ready. It needs no token")
        .gives_text(TEXT)
        .fails([(503, "The services in `watch` are still loading")]);
    api.route("get /openapi.json", "getOpenApi", "This document")
        .content(JSON, json!({ "schema": { "type": "object" } }));
    api.route("get /", "getDashboard", "The dashboard").gives_text("text/html");
    api.route("get /dashboard/events", "getDashboardFeed", "The dashboard's own feed, whose format may change")
        .gives_text(EVENTS)
        .fails([TOO_MANY_WAIT]);
    api.route("get /dashboard/{file}", "getDashboardFile", "The dashboard's scripts, style and icon")
        .gives_text("*/*")
        .fails([(404, "There is no such file")]);
}

struct Api {
    paths: Value,
    replies: SchemaGenerator,
}

struct Operation<'a> {
    fields: &'a mut Value,
    replies: &'a mut SchemaGenerator,
}

impl Api {
    /// `line` is a method and a path.
    fn route(&mut self, line: &str, id: &str, summary: &str) -> Operation<'_> {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let fields = &mut self.paths[path][method];
        *fields = json!({ "operationId": id, "summary": summary, "parameters": [] });
        let mut operation = Operation { fields, replies: &mut self.replies };
        operation
            .failure("default", "Another refusal, such as 401 without the token or 403 for a foreign Host or Origin");
        let variables = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        variables.fold(operation, |operation, name| {
            operation.parameter("path", name, "Percent-encoded, any slash included", json!({ "type": "string" }))
        })
    }
}

impl Operation<'_> {
    fn parameter(self, place: &str, name: &str, description: &str, schema: Value) -> Self {
        let parameter = json!({ "name": name, "in": place, "required": place == "path", "description": description, "schema": schema });
        if let Some(parameters) = self.fields["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
        self
    }

    fn query<T: JsonSchema>(self, name: &str, description: &str) -> Self {
        let schema = self.replies.subschema_for::<T>().to_value();
        self.parameter("query", name, description, schema)
    }

    fn filters(self) -> Self {
        // An object in a query is spread into one parameter for each key.
        let metadata = json!({
            "type": "object", "propertyNames": { "pattern": r"^meta\." }, "additionalProperties": { "type": "string" },
        });
        self.query::<Vec<String>>("tag", "Only instances with all these tags")
            .query::<String>("zone", "Only instances in this zone")
            .query::<String>("group", "Short for `meta.group`")
            .query::<String>("version", "Short for `meta.version`")
            .parameter("query", "meta.KEY", "Only instances with this metadata, as in `meta.build=7`", metadata)
            .query::<bool>("prefer_zone", "Only the agent's own zone, as long as that has enough usable instances")
    }

    fn all(self) -> Self {
        self.query::<bool>("all", "Also disabled instances, and those with no port")
    }

    fn takes<T: JsonSchema>(self, required: bool) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.meta_schema = None);
        let schema = schema::generator(settings).into_root_schema_for::<T>();
        self.fields["requestBody"] = json!({ "required": required, "content": { JSON: { "schema": schema } } });
        self
    }

    fn content(self, media_type: &str, content: Value) -> Self {
        self.fields["responses"]["200"] = json!({ "description": "Success", "content": { media_type: content } });
        self
    }

    fn gives<T: JsonSchema>(self) -> Self {
        let schema = self.replies.subschema_for::<T>();
        self.content(JSON, json!({ "schema": schema }))
    }

    fn gives_text(self, media_type: &str) -> Self {
        self.content(media_type, json!({ "schema": { "type": "string" } }))
    }

    fn gives_nothing(self, status: u16, description: &str) -> Self {
        self.fields["responses"][status.to_string()] = json!({ "description": description });
        self
    }

    fn fails<const N: usize>(mut self, failures: [(u16, &str); N]) {
        failures.iter().for_each(|(status, description)| self.failure(&status.to_string(), description));
    }

    fn failure(&mut self, status: &str, description: &str) {
        let content = json!({ JSON: { "schema": self.replies.subschema_for::<Error>() } });
        self.fields["responses"][status] = json!({ "description": description, "content": content });
    }
}
