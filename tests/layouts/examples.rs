//! `zoocar validate` on the files in docs/reference/fleets, and on one that would harm a fleet.

use std::fs;

use crate::*;

async fn validate(text: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    run(zoocar(&["validate", "--config"]).arg(file.path())).await
}

#[tokio::test]
async fn the_files_in_the_docs_are_valid() {
    for page in ["curator", "spring", "dubbo", "plain", "nerve", "serverset", "README"] {
        let text =
            fs::read_to_string(format!("{}/docs/reference/fleets/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let files = Vec::from_iter(text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
        assert!(!files.is_empty(), "{page} has no example");
        for file in files {
            validate(&format!("{file}advertise: 127.0.0.1\n")).await.success();
        }
    }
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
