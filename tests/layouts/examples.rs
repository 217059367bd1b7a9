//! `zoocar validate` on the shortest file for each layout, and on one that would harm a fleet.

use std::fs;

use crate::*;

async fn validate(text: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    run(zoocar(&["validate", "--config"]).arg(file.path())).await
}

#[tokio::test]
async fn a_name_and_a_port_are_enough_for_each_layout_but_spring_and_dubbo_cannot_share_a_name() {
    let file = |registries: &str| {
        format!(
            "zookeeper: {{servers: localhost}}\nadvertise: 127.0.0.1\nregistries: [{registries}]\nservices: [{{name: a, port: 1}}]"
        )
    };
    for layout in ["curator", "spring", "dubbo", "plain", "nerve", "serverset"] {
        validate(&file(&format!("{{layout: {layout}}}"))).await.success();
    }
    let refusal = validate(&file("{layout: spring}, {layout: dubbo}")).await.failure();
    assert_contains(refusal, "spring and dubbo nodes would share /services/a");
}
