//! `/openapi.json`: the routes in the table, with schemas made from the types that the handlers read and write.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::native::events::Change;
use super::native::fleet::{Fleet, Obeyed};
use super::native::local::Services;
use super::native::lookup::{ErrorReported, Instances, Names};
use super::native::orders::{DrainRequest, WeightRequest};
use super::prometheus::TargetGroup;
use super::routes::{Action, ROUTES, Route};
use super::server::reply;
use super::server::reply::{Error, JSON, Reply};
use super::server::sse::EVENT_STREAM;
use super::status::Status;
use crate::config::schema;
use crate::config::service::ServiceFile;
use crate::config::value::Keyword;
use crate::model::{Instance, Json};
use crate::node::{Reloaded, ServiceStatus, Strategy};
use crate::telemetry::history::Excerpt;

const TEXT: &str = "text/plain";

const CANNOT_KNOW: (u16, &str) = (503, "The agent cannot know: nothing is cached, and ZooKeeper does not answer");
const BAD_QUERY: (u16, &str) = (400, "A parameter is unknown or not valid");
const BAD_BODY: (u16, &str) = (400, "The body is not valid");
const TOO_MANY_WAIT: (u16, &str) = (429, "Too many long polls and event streams are open");
const NO_SUCH_ID: (u16, &str) = (404, "No instance has this id");
const NOT_WRITABLE: (u16, &str) =
    (403, "The request came over TCP, and `http.writable` does not admit the name or the caller's user");
const CONTROL_ONLY: (u16, &str) = (403, "The request came over TCP; only the control socket takes it");
const FILE_OWNS_IT: (u16, &str) = (409, "The id belongs to a service of the file");
const UNCONFIRMED: (u16, &str) = (504, "The change is recorded, but ZooKeeper has not confirmed it");
const UNRECORDED: (u16, &str) = (507, "The change applies, but it will not outlast a restart");

pub fn serve() -> Reply {
    static DOCUMENT: LazyLock<Json> = LazyLock::new(|| Json::of(&document()));
    Ok(reply::body(JSON, DOCUMENT.text()))
}

fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut replies = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in ROUTES {
        let path = format!("/{}", route.segments.join("/"));
        let method = route.method.as_str().to_ascii_lowercase();
        let operation = Operation { route, fields: Value::Null, replies: &mut replies };
        paths[path][method] = describe(route.endpoint, operation).fields;
    }
    let mut schemas = Value::Object(replies.take_definitions(true));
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
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer", "description": "`http.token`, if it is set" },
                "basic": { "type": "http", "scheme": "basic", "description": "Any user, with `http.token` as the password" },
            },
        },
    })
}

fn describe(endpoint: Action, operation: Operation) -> Operation {
    match endpoint {
        Action::ListServices => {
            operation.named("listServices", "The service names").gives::<Names>().fails([BAD_QUERY, CANNOT_KNOW])
        }
        Action::Lookup => operation
            .named("lookup", "A service's usable instances; an unknown name has none")
            .filters()
            .all()
            .query::<u64>("index", "Wait while the service's index equals this")
            .query::<String>("wait", "For at most this long, such as 30s, which is the default; at most 10m")
            .parameter("header", "If-None-Match", "An earlier reply's ETag; with `wait`, it acts as `index`", string())
            .gives::<Instances>()
            .gives_nothing(304, "The list is still that of `If-None-Match`")
            .fails([BAD_QUERY, TOO_MANY_WAIT, CANNOT_KNOW]),
        Action::Watch => operation
            .named("watch", "Server-sent events: one `list`, then each `change`")
            .filters()
            .all()
            .gives_changes()
            .fails([BAD_QUERY, TOO_MANY_WAIT, CANNOT_KNOW]),
        Action::Pick => operation
            .named("pick", "One usable instance")
            .filters()
            .parameter("query", "strategy", "How to choose; the default is round_robin, by weight", strategies())
            .query::<String>("key", "What `hash` and `sticky` keep on one instance; `hash` needs it")
            .gives::<Instance>()
            .fails([BAD_QUERY, (503, "No usable instance matches, or the agent cannot know")]),
        Action::GetInstance => operation
            .named("getInstance", "One instance, usable or not")
            .gives::<Instance>()
            .fails([NO_SUCH_ID, CANNOT_KNOW]),
        Action::ReportError => operation
            .named("reportError", "Report a failed call to an instance")
            .gives::<ErrorReported>()
            .fails([NO_SUCH_ID, CANNOT_KNOW]),
        Action::ListTargets => operation
            .named("listTargets", "Scrape targets, for Prometheus's `http_sd_configs`")
            .filters()
            .all()
            .query::<Vec<String>>("service", "Only these services")
            .gives::<Vec<TargetGroup>>()
            .fails([BAD_QUERY, CANNOT_KNOW]),
        Action::ListLocal => operation.named("listLocal", "This host's services and their checks").gives::<Services>(),
        Action::GetLocal => {
            operation.named("getLocal", "One local service").gives::<ServiceStatus>().fails([NO_SUCH_ID])
        }
        Action::Register => operation
            .named("register", "Register a service. Its checks may probe only itself, and run nothing")
            .takes::<ServiceFile>(true)
            .gives::<ServiceStatus>()
            .fails([
                BAD_BODY,
                NOT_WRITABLE,
                (409, "The id belongs to a service of the file, or another ZooKeeper session holds its node"),
                (504, "The registration is recorded, but ZooKeeper refuses its node"),
                (429, "A limit on run-time registrations is reached"),
                UNRECORDED,
            ]),
        Action::Deregister => operation
            .named("deregister", "Remove a run-time registration")
            .gives_nothing(204, "It is gone from ZooKeeper")
            .fails([NOT_WRITABLE, NO_SUCH_ID, FILE_OWNS_IT, UNCONFIRMED, UNRECORDED]),
        Action::Drain => operation
            .named("drain", "Take a service out of ZooKeeper until it is resumed")
            .takes::<DrainRequest>(false)
            .gives::<ServiceStatus>()
            .fails([BAD_BODY, NOT_WRITABLE, NO_SUCH_ID, UNCONFIRMED, UNRECORDED]),
        Action::Resume => operation.named("resume", "End a drain").gives::<ServiceStatus>().fails([
            NOT_WRITABLE,
            NO_SUCH_ID,
            UNCONFIRMED,
            UNRECORDED,
        ]),
        Action::SetWeight => operation
            .named("setWeight", "Publish another weight for a service until that is reset")
            .takes::<WeightRequest>(false)
            .gives::<ServiceStatus>()
            .fails([
                BAD_BODY,
                NOT_WRITABLE,
                NO_SUCH_ID,
                (409, "No registry of it can carry a weight"),
                UNCONFIRMED,
                UNRECORDED,
            ]),
        Action::ResetWeight => operation
            .named("resetWeight", "Give a service its own weight back")
            .gives::<ServiceStatus>()
            .fails([NOT_WRITABLE, NO_SUCH_ID, UNCONFIRMED, UNRECORDED]),
        Action::Heartbeat => operation
            .named("heartbeat", "Feed a service's `ttl` checks and its lease")
            .gives::<ServiceStatus>()
            .fails([NOT_WRITABLE, NO_SUCH_ID, (409, "It has no `ttl` check and no lease")]),
        Action::Leave => operation
            .named("leave", "Withdraw every service until the agent next starts")
            .gives::<Services>()
            .fails([CONTROL_ONLY, UNCONFIRMED]),
        Action::Fleet => operation
            .named("getFleet", "Every host's instances with their states, and the agents")
            .query::<String>("service", "Only this service's instances, and no agents")
            .gives::<Fleet>()
            .fails([BAD_QUERY, CANNOT_KNOW]),
        Action::WatchFleet => operation
            .named("watchFleet", "Server-sent events: the whole `view`, at first and after each change")
            .query::<String>("service", "Only this service's instances, and no agents")
            .gives_views()
            .fails([BAD_QUERY, TOO_MANY_WAIT, CANNOT_KNOW]),
        Action::FleetDrain => {
            operation.named("drainRemotely", "Drain any host's instance").takes::<DrainRequest>(false).goes_to_owner()
        }
        Action::FleetResume => {
            operation.named("resumeRemotely", "End the drain of any host's instance").goes_to_owner()
        }
        Action::FleetSetWeight => operation
            .named("setWeightRemotely", "Override the weight of any host's instance")
            .takes::<WeightRequest>(false)
            .goes_to_owner(),
        Action::FleetResetWeight => {
            operation.named("resetWeightRemotely", "Give any host's instance its own weight back").goes_to_owner()
        }
        Action::Status => operation.named("getStatus", "The agent's state").gives::<Status>(),
        Action::ListEvents => operation
            .named("listEvents", "What this agent has lately seen and done")
            .query::<String>(
                "service",
                "Only the events of the service with this name, or of the instance with this id",
            )
            .query::<String>("since", "Only those within this long, such as 1h, or since this time in RFC 3339 and UTC")
            .query::<u64>("after", "Only those with a higher `sequence`")
            .gives::<Excerpt>()
            .fails([BAD_QUERY]),
        Action::Reload => operation
            .named("reload", "Read the config file again")
            .gives::<Reloaded>()
            .fails([CONTROL_ONLY, (422, "The file is refused, and the running settings stay")]),
        Action::Metrics => operation.named("getMetrics", "Prometheus metrics").gives_text(TEXT),
        Action::Health => operation.named("getHealth", "Whether the process works. It needs no token").gives_text(TEXT),
        Action::Readiness => operation
            .named("getReadiness", "Whether lookups are ready. It needs no token")
            .gives_text(TEXT)
            .fails([(503, "The services in `watch` are still loading")]),
        Action::OpenApi => {
            operation.named("getOpenApi", "This document").content(JSON, json!({ "schema": { "type": "object" } }))
        }
        Action::Dashboard => operation.named("getDashboard", "The dashboard").gives_text("text/html"),
        Action::DashboardFeed => operation
            .named("getDashboardFeed", "The dashboard's own feed, whose format may change")
            .gives_text(EVENT_STREAM)
            .fails([TOO_MANY_WAIT]),
        Action::DashboardFile => operation
            .named("getDashboardFile", "The dashboard's scripts, style and icon")
            .gives_text("*/*")
            .fails([(404, "There is no such file")]),
    }
}

fn string() -> Value {
    json!({ "type": "string" })
}

fn strategies() -> Value {
    json!({ "type": "string", "enum": Strategy::words() })
}

/// Builds the description of one route.
struct Operation<'a> {
    route: &'a Route,
    fields: Value,
    /// The generator gathers the schemas that replies refer to.
    replies: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    /// Starts the description with what every route has. It must come first.
    fn named(mut self, id: &str, summary: &str) -> Self {
        self.fields = json!({ "operationId": id, "summary": summary, "parameters": [] });
        self.failure("default", "Another refusal, such as 401 without the token or 403 for a foreign Host or Origin");
        for name in self.route.variables() {
            self = self.parameter("path", name, "Percent-encoded, any slash included", string());
        }
        self
    }

    fn parameter(mut self, place: &str, name: &str, description: &str, schema: Value) -> Self {
        let required = place == "path";
        let parameter =
            json!({ "name": name, "in": place, "required": required, "description": description, "schema": schema });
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
            .query::<Vec<String>>("not_tag", "Only instances with none of these tags")
            .query::<String>("zone", "Only instances in this zone")
            .query::<String>("group", "Short for `meta.group`")
            .query::<String>("version", "Short for `meta.version`")
            .parameter("query", "meta.KEY", "Only instances with this metadata, as in `meta.build=7`", metadata)
            .query::<bool>("prefer_zone", "Only the agent's own zone, as long as that has enough usable instances")
            .query::<String>("registry", "Only the registry with this name, whatever its priority")
    }

    fn all(self) -> Self {
        self.query::<bool>("all", "Also disabled instances, and those with no port")
    }

    fn goes_to_owner(self) -> Self {
        self.query::<String>("host", "The agent's host name, address or id, if several have an instance with this id")
            .query::<String>("sender", "The person to name in the owner's log, beside the user of the socket")
            .gives::<Obeyed>()
            .fails([
                BAD_BODY,
                (403, "The request came over TCP, an ACL forbids it, or the owner takes no commands"),
                (404, "No running agent publishes an instance with this id"),
                (409, "Several agents have the id, or the owner refuses the change"),
                (429, "Too many commands are under way"),
                (503, "ZooKeeper is out of reach, and nothing was ordered"),
                (504, "The owner has not answered, or ZooKeeper has not confirmed the change"),
                UNRECORDED,
            ])
    }

    fn takes<T: JsonSchema>(mut self, required: bool) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.meta_schema = None);
        let schema = schema::generator(settings).into_root_schema_for::<T>();
        self.fields["requestBody"] = json!({ "required": required, "content": { JSON: { "schema": schema } } });
        self
    }

    fn content(mut self, media_type: &str, content: Value) -> Self {
        self.fields["responses"]["200"] = json!({ "description": "Success", "content": { media_type: content } });
        self
    }

    fn gives<T: JsonSchema>(self) -> Self {
        let schema = self.replies.subschema_for::<T>();
        self.content(JSON, json!({ "schema": schema }))
    }

    fn gives_changes(self) -> Self {
        let list = self.replies.subschema_for::<Instances>();
        let change = self.replies.subschema_for::<Change>();
        self.content(EVENT_STREAM, json!({ "schema": string(), "x-events": { "list": list, "change": change } }))
    }

    fn gives_views(self) -> Self {
        let view = self.replies.subschema_for::<Fleet>();
        self.content(EVENT_STREAM, json!({ "schema": string(), "x-events": { "view": view } }))
    }

    fn gives_text(self, media_type: &str) -> Self {
        self.content(media_type, json!({ "schema": string() }))
    }

    fn gives_nothing(mut self, status: u16, description: &str) -> Self {
        self.fields["responses"][status.to_string()] = json!({ "description": description });
        self
    }

    fn fails<const N: usize>(mut self, failures: [(u16, &str); N]) -> Self {
        for (status, description) in failures {
            self.failure(&status.to_string(), description);
        }
        self
    }

    fn failure(&mut self, status: &str, description: &str) {
        let schema = self.replies.subschema_for::<Error>();
        let content = json!({ JSON: { "schema": schema } });
        self.fields["responses"][status] = json!({ "description": description, "content": content });
    }
}
