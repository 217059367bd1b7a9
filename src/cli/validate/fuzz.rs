//! The fuzz target for service files, which may also be Consul's or Nerve's.

use std::path::Path;

use super::{is_config, recognize};
use crate::config::every_problem;
use crate::config::service::{file, guess};
use crate::config::value::Reader;
use crate::fuzz::{CONFIG, assert_writable};
use crate::local::resolve_registration;
use crate::source::files::load::Rules;

/// The file is untrusted, so that no input can name a file to be opened.
pub fn service_file(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let path = Path::new("/services.d/a.yaml");
    let rules = Rules { is_elsewhere: true, ..Rules::new(path, path, CONFIG.placement.clone(), None) };
    let check = |text: &str| rules.check(path, text, &Reader::for_request());
    is_config(path, &text);
    match check(&text) {
        Ok(contents) => {
            for (description, _) in &contents.services {
                if let Ok(service) = resolve_registration(description, &CONFIG.placement) {
                    assert_writable(&service);
                }
            }
            assert_eq!(file::parse_again(&text, &Reader::for_request()), Ok(contents), "a restart would change it");
        }
        Err(first) => {
            guess::names(&text);
            every_problem::find(&text, first, check);
            _ = recognize::translate(&text).map(|translation| translation.to_string());
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "name: a\nport: 80\nwatch: [b]\nchecks:\n  - { http: /health, interval: 1s }\n",
        "services:\n  - &a { name: a, port: 80, metadata: { k: v } }\n  - { <<: *a, id: b, port: 81, tags: [x] }\n",
        "services:\n  - nmae: a\n    port: 0\n    checks: [{ exec: [a] }]\n",
        r#"{"service": {"Name": "a", "port": 80, "weights": {"passing": 2}, "check": {"tcp": "h:80", "interval": "1s"}}}"#,
        "service {\n  name = \"a\"\n  port = 80 # web\n  tags = [\"x\"]\n  meta = { k = \"${v}\", l = 1.5 }\n  \
         check { http = \"https://h:80/a\", tls_skip_verify = true }\n  check { grpc = \"h:80/a.B\" }\n}\n",
        "host: h\nport: 80\nreporter_type: zookeeper\nzk_hosts: [z:2181]\nzk_path: /nerve/services/a/services\n\
         check_interval: 2\nchecks: [{ type: http, uri: /health, timeout: 0.2, rise: 3 }]\n",
    ];
    seeds.map(Vec::from).into()
}
