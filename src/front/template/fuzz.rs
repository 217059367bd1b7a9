//! The fuzz targets for a rendered file that is read back, and for its record in the state directory.

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::json;

use super::answers::{Answers, Backend, Call, MAX_WEIGHT, Query};
use super::memory::RenderRecord;
use super::recover::Outline;
use crate::config::template::Template;
use crate::model::{DEFAULT_WEIGHT, Secret};
use crate::state_dir::fuzz::{file, read};

const SOURCE: &str = "{% for name in ['a', 'b'] %}upstream {{ name }} {\n\
    {% for b in backends(name) %} server {{ b.endpoint }} weight={{ b.weight }};\n{% endfor %}}\n{% endfor %}";

static OUTLINE: LazyLock<Outline> = LazyLock::new(|| {
    let template = Template {
        name: "upstreams".into(),
        text: Secret(SOURCE.into()),
        destination: "upstreams".into(),
        mode: 0o644,
        check: Vec::new(),
        reload: Vec::new(),
        debounce: Duration::ZERO,
        timeout: Duration::ZERO,
    };
    Outline::of(&template, &Answers::new()).expect("a valid template")
});

fn call() -> Call {
    Call::Backends(Query { service: "a".into(), ..Query::default() })
}

pub fn file_or_record(input: &[u8]) {
    read::<RenderRecord>(input);
    for backend in OUTLINE.recover(&call(), &String::from_utf8_lossy(input)).unwrap_or_default() {
        assert!((1..=MAX_WEIGHT).contains(&backend.weight));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let backend = Backend::bare(([192, 0, 2, 1], 80).into(), DEFAULT_WEIGHT.into());
    let record = json!({"text_hash": 1, "answers": [[call(), {"backends": [backend]}], ["names", {"names": ["a"]}]]});
    let rendered = "upstream a {\n server 192.0.2.1:80 weight=7;\n server [::1]:80;\n}\nupstream b {\n}\n";
    vec![file(&record).into(), rendered.into()]
}
