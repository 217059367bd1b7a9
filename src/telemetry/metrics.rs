//! Every Prometheus series. No caller can add one, but for a limited number that name local services.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// The series that the agent exports. Their help texts say what each one counts.
pub struct Metrics {
    pub registry: Registry,
    pub checks: IntCounterVec,
    pub check_duration: Histogram,
    pub local_services: IntGaugeVec,
    pub drained: IntGauge,
    pub down_by_service: IntGaugeVec,
    pub drained_by_service: IntGaugeVec,
    pub registrations: IntGaugeVec,
    pub registration_writes: IntCounterVec,
    pub repairs: IntCounter,
    pub connected: IntGauge,
    pub ensembles: EnsembleGauges,
    pub sessions: IntCounter,
    pub connect_attempts: IntCounter,
    pub requests: IntCounterVec,
    pub watches: IntGauge,
    pub cached_services: IntGauge,
    pub cached_instances: IntGauge,
    pub stale_services: IntGauge,
    pub stale_seconds: IntGauge,
    pub refused_reads: IntGauge,
    pub skipped_nodes: IntCounter,
    pub http_lookups: Lookups,
    pub dns_lookups: Lookups,
    pub dns_forwards: IntCounterVec,
    pub templates: IntGaugeVec,
    pub template_updates: IntCounterVec,
    pub waiting: IntGauge,
    pub rejected: IntCounterVec,
    pub eureka_fetches: IntCounterVec,
    pub fleet_writes: IntCounter,
    pub fleet_nodes: IntGauge,
    pub fleet_commands: IntCounterVec,
    pub xds_responses: IntCounter,
    pub xds_rejections: IntCounter,
    pub reloads: IntCounterVec,
    pub config_valid: IntGauge,
    pub faults: IntGaugeVec,
    pub log_lines_dropped: IntCounter,
}

/// One interface's lookups, by result. The series are found once, since every request counts in one of them.
pub struct Lookups {
    pub found: IntCounter,
    pub unknown: IntCounter,
    pub unavailable: IntCounter,
}

/// The series that have an ensemble's name as a label.
pub struct EnsembleGauges {
    pub connected: IntGaugeVec,
    pub instances: IntGaugeVec,
    pub stale_services: IntGaugeVec,
    pub stale_seconds: IntGaugeVec,
    pub registrations: IntGaugeVec,
}

impl EnsembleGauges {
    fn new(new: &Builder) -> Self {
        let gauges = |name, help| new.gauges(name, help, "ensemble");
        let registrations = options("ensemble_registrations", "Local services, by the state of their nodes there.");
        Self {
            connected: gauges("ensemble_connected", "1 while there is a live session with the ensemble."),
            instances: gauges("ensemble_instances", "Instances that are cached from the ensemble."),
            stale_services: gauges("ensemble_stale_services", "Cached services that the ensemble does not confirm."),
            stale_seconds: gauges("ensemble_stale_seconds", "Age of the stalest of those."),
            registrations: new.add(IntGaugeVec::new(registrations, &["ensemble", "state"])),
        }
    }

    pub fn reset(&self) {
        for gauges in [&self.connected, &self.instances, &self.stale_services, &self.stale_seconds, &self.registrations]
        {
            gauges.reset();
        }
    }
}

struct Builder(Registry);

impl Builder {
    fn add<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("the name is valid");
        self.0.register(Box::new(metric.clone())).expect("the names are distinct");
        metric
    }

    fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.add(IntCounter::with_opts(options(name, help)))
    }

    fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.add(IntGauge::with_opts(options(name, help)))
    }

    /// Each value has its series from the start, so that the first increase shows.
    fn counters(&self, name: &str, help: &str, label: &str, values: &[&str]) -> IntCounterVec {
        let counters = self.add(IntCounterVec::new(options(name, help), &[label]));
        for value in values {
            counters.with_label_values(&[value]);
        }
        counters
    }

    fn gauges(&self, name: &str, help: &str, label: &str) -> IntGaugeVec {
        self.add(IntGaugeVec::new(options(name, help), &[label]))
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("zoocar")
}

impl Metrics {
    fn new() -> Self {
        let new = Builder(Registry::new());
        _ = new.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let build_info = new.gauges("build_info", "The running version.", "version");
        build_info.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let all_lookups =
            new.add(IntCounterVec::new(options("lookups_total", "Service lookups."), &["interface", "result"]));
        let lookups = |interface| Lookups {
            found: all_lookups.with_label_values(&[interface, "found"]),
            unknown: all_lookups.with_label_values(&[interface, "unknown"]),
            unavailable: all_lookups.with_label_values(&[interface, "unavailable"]),
        };
        let check_duration = HistogramOpts::from(options("check_duration_seconds", "Time that a check took."));
        Self {
            checks: new.counters("checks_total", "Check results.", "result", &["pass", "fail", "no_verdict"]),
            check_duration: new
                .add(Histogram::with_opts(check_duration.buckets(vec![0.001, 0.01, 0.1, 0.5, 1.0, 2.0, 5.0]))),
            local_services: new.gauges("local_services", "Local services, by health.", "health"),
            drained: new.gauge("local_services_drained", "Local services that are drained."),
            down_by_service: new.gauges(
                "local_instances_down",
                "A service's local instances that are down.",
                "service",
            ),
            drained_by_service: new.gauges(
                "local_instances_drained",
                "A service's local instances that are drained.",
                "service",
            ),
            registrations: new.gauges("registrations", "Local services, by the state of their nodes.", "state"),
            registration_writes: new.counters(
                "registration_writes_total",
                "Writes of our own nodes.",
                "operation",
                &["create", "update", "replace", "delete"],
            ),
            repairs: new
                .counter("registration_repairs_total", "Nodes of ours that were put right after a loss or change."),
            connected: new.gauge("zookeeper_connected", "1 while there is a live ZooKeeper session."),
            ensembles: EnsembleGauges::new(&new),
            sessions: new.counter("zookeeper_sessions_total", "Sessions started."),
            connect_attempts: new.counter("zookeeper_connect_attempts_total", "Attempts to reach a server."),
            requests: new.counters(
                "zookeeper_requests_total",
                "Requests sent; a multi-read is one.",
                "operation",
                &["read", "list", "watch", "write"],
            ),
            watches: new.gauge("zookeeper_watches", "Watches that are set."),
            cached_services: new.gauge("cache_services", "Cached services."),
            cached_instances: new.gauge("cache_instances", "Cached instances."),
            stale_services: new.gauge("cache_stale_services", "Cached services that no live session confirms."),
            stale_seconds: new.gauge("cache_stale_seconds", "Age of the stalest cached service."),
            refused_reads: new
                .gauge("cache_refused_paths", "Registries and services that ZooKeeper does not let us read."),
            skipped_nodes: new.counter("cache_skipped_nodes_total", "Nodes that could not be understood."),
            http_lookups: lookups("http"),
            dns_lookups: lookups("dns"),
            dns_forwards: new.counters(
                "dns_forwards_total",
                "Queries passed on to `dns.forward`.",
                "result",
                &["answered", "failed"],
            ),
            templates: new.gauges("templates", "Templates, by the state of their files.", "state"),
            template_updates: new.counters(
                "template_updates_total",
                "Attempts to change a template's file.",
                "result",
                &["applied", "failed"],
            ),
            waiting: new.gauge("http_waiting_requests", "Long polls, event streams and xDS streams under way."),
            rejected: new.counters(
                "rejected_total",
                "Requests and packets that were turned away.",
                "reason",
                &["malformed", "forbidden", "limit"],
            ),
            eureka_fetches: new.counters(
                "eureka_fetches_total",
                "Replies to Eureka clients with the whole registry or its changes.",
                "kind",
                &["full", "delta"],
            ),
            fleet_writes: new.counter("fleet_writes_total", "Nodes that this agent has written to the fleet view."),
            fleet_nodes: new.gauge("fleet_cached_nodes", "Nodes of the fleet view that are held because someone asks."),
            fleet_commands: new.counters(
                "fleet_commands_total",
                "Remote commands that reached this agent.",
                "result",
                &["obeyed", "refused"],
            ),
            xds_responses: new.counter("xds_responses_total", "Responses sent to xDS clients."),
            xds_rejections: new.counter("xds_rejections_total", "Responses that xDS clients have rejected."),
            reloads: new.counters(
                "config_reloads_total",
                "Reloads of the config file.",
                "result",
                &["applied", "refused"],
            ),
            config_valid: new
                .gauge("config_valid", "0 while the file on disk is refused and older settings are in force."),
            faults: new.gauges("faults", "Things that are degraded now; /v1/status names them.", "kind"),
            log_lines_dropped: new.counter("log_lines_dropped_total", "Log lines that standard error did not take."),
            registry: new.0,
        }
    }

    pub fn reject(&self, reason: &str) {
        self.rejected.with_label_values(&[reason]).inc();
    }
}

/// Adds one to a gauge for as long as it lives.
pub struct GaugeGuard(&'static IntGauge);

impl GaugeGuard {
    pub fn one(gauge: &'static IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
