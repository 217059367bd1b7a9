//! What to use instead of a key that Consul or Nerve has.

/// Consul's and Nerve's keys in one section of ours, each with what to do instead.
struct Pointers {
    /// A key that tells this section from all others.
    marker: &'static str,
    advice: &'static [(&'static [&'static str], &'static str)],
}

const NO_EQUIVALENT: &str = "zoocar has nothing like it, so remove it";

const SERVICE: Pointers = Pointers {
    marker: "warm_up",
    advice: &[
        (&["host", "hostname", "ip"], "use `address`"),
        (&["labels", "meta"], "use `metadata`"),
        (&["weights"], "use `weight`, with one number"),
        (&["locality"], "use `zone`"),
        (&["check"], "use `checks`, which is a list"),
        (&["check_interval"], "give each check an `interval`, such as 2s"),
        (&["zk_hosts", "zk_cluster"], "name the servers once, as `zookeeper.servers` in agent.yaml"),
        (&["zk_path"], "the path follows from `name` and from the `root` of a registry in agent.yaml"),
        (&["reporter_type"], "remove it, and list a registry with `layout: nerve` in agent.yaml"),
        (&["tagged_addresses"], "a service has one `address`; put any others in `metadata`"),
        (&["haproxy_server_options"], "put it in `metadata`, for a template to read"),
        (&["token"], "remove it; `zookeeper.auth` in agent.yaml holds the credentials for all services"),
        (&["enable_tag_override", "connect", "proxy", "kind", "namespace", "partition"], NO_EQUIVALENT),
    ],
};

const CHECK: Pointers = Pointers {
    marker: "rise",
    advice: &[
        (&["args", "script", "script_args", "command"], "use `exec: [PROGRAM, ARGUMENT]`"),
        (&["shell"], "write `exec: [sh, -c, COMMAND]`"),
        (&["failures_before_critical", "failure_threshold", "retries"], "use `fall`"),
        (&["success_before_passing", "success_threshold"], "use `rise`"),
        (&["check_interval", "period_seconds"], "use `interval`, with a unit as in 2s"),
        (&["open_timeout", "read_timeout", "timeout_seconds"], "use `timeout`, with a unit as in 2s"),
        (&["tls_skip_verify", "insecure", "insecure_skip_verify", "ssl_verify"], "use `verify: false`"),
        (&["tls_server_name"], "use `server_name`"),
        (&["grpc_use_tls", "ssl"], "use `tls: true`"),
        (&["header"], "use `headers`, with one value for each name"),
        (&["type"], "the kind of a check is its key, as in `http: /health` or `tcp: 8080`"),
        (&["uri", "path", "url", "http_get"], "use `http: /path`, or a whole URL"),
        (&["data"], "use `request_body`"),
        (&["socket", "socket_path"], "use `unix_socket`"),
        (&["disable_redirects"], "remove it, since a check never follows a redirect; `status: [2xx, 3xx]` accepts one"),
        (
            &["tcp_use_tls", "h2ping", "h2ping_use_tls"],
            "use an `http` or a `grpc` check, which can speak TLS and HTTP/2",
        ),
        (
            &["udp", "docker_container_id", "os_service"],
            "use `exec: [PROGRAM, ARGUMENT]`, with a program that tests it",
        ),
        (&["alias_service", "alias_node", "output_max_size"], NO_EQUIVALENT),
        (&["expect", "expected_body", "expect_body", "expected_text", "expected_response"], "use `body`"),
        (
            &[
                "expected_status",
                "expected_statuses",
                "expect_status",
                "expected_code",
                "expected_codes",
                "status_code",
            ],
            "use `status`, with a list as in [200, 3xx]",
        ),
        (&["host"], "use a whole URL in `http`, or host:port in `tcp`"),
        (&["name", "id", "check_id", "notes", "service_id"], "remove it, since a check has no name or notes"),
        (&["deregister_critical_service_after"], "remove it, since a service leaves ZooKeeper as soon as it is down"),
        (&["failures_before_warning"], "remove it, since a check only passes or fails"),
    ],
};

const TOP_LEVEL: Pointers = Pointers {
    marker: "services",
    advice: &[
        (&["service"], "use `services`, which is a list"),
        (&["service_conf_dir"], "use `services_dir`"),
        (&["advertise_addr"], "use `advertise`"),
        (&["data_dir"], "use `state_dir`"),
        (&["instance_id"], "remove it; each service has an `id` of its own"),
    ],
};

/// Returns what to do instead of a key that Consul or Nerve has in the section with the `known` keys.
pub fn advice_for_foreign(key: &str, known: &[&str]) -> Option<&'static str> {
    let section = [SERVICE, CHECK, TOP_LEVEL].into_iter().find(|section| known.contains(&section.marker))?;
    // A key of ours with a capital letter is only misspelled.
    if known.iter().any(|ours| ours.eq_ignore_ascii_case(key)) {
        return None;
    }
    let key = folded(key);
    let (_, advice) = section.advice.iter().find(|(keys, _)| keys.iter().any(|foreign| folded(foreign) == key))?;
    Some(advice)
}

/// Consul takes `tls_skip_verify` and `TLSSkipVerify` alike.
pub fn folded(key: &str) -> String {
    key.replace('_', "").to_ascii_lowercase()
}
