//! The links and the YAML examples in the README and the manual.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Value, json, run, sh, zoocar};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// A block that starts with one of these keys is for another program, and must only be well-formed.
const FOREIGN_KEYS: [&str; 5] = ["admin", "apiVersion", "node", "scrape_configs", "static_resources"];

/// A Markdown file, split into its prose and its code.
struct Page {
    path: PathBuf,
    prose: Vec<String>,
    yaml_blocks: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let mut page = Self { path: path.into(), prose: Vec::new(), yaml_blocks: Vec::new() };
        let text = fs::read_to_string(path).unwrap();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let Some(language) = line.trim_start().strip_prefix("```") else {
                page.prose.push(line.into());
                continue;
            };
            let code = Vec::from_iter(lines.by_ref().take_while(|line| line.trim() != "```"));
            if language == "yaml" {
                page.yaml_blocks.push(code.join("\n") + "\n");
            }
        }
        page
    }

    /// The targets of its links and images, except for those on other sites.
    fn links(&self) -> Vec<String> {
        let prose = self.prose.join("\n");
        let targets = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        targets.filter(|target| !target.contains("://")).map(String::from).collect()
    }

    /// The anchors that GitHub gives its headings.
    fn anchors(&self) -> BTreeSet<String> {
        let headings = self.prose.iter().filter(|line| line.starts_with('#'));
        headings.map(|heading| anchor_of(heading.trim_start_matches('#').trim())).collect()
    }
}

fn anchor_of(heading: &str) -> String {
    let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

fn add_pages(directory: &Path, pages: &mut Vec<Page>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            add_pages(&path, pages);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(Page::read(&path));
        }
    }
}

fn pages() -> Vec<Page> {
    let mut pages = Vec::from(["README.md", "CHANGELOG.md"].map(|name| Page::read(&Path::new(ROOT).join(name))));
    add_pages(&Path::new(ROOT).join("docs"), &mut pages);
    pages
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_every_page_has_a_link_to_it() {
    let pages = pages();
    let mut problems = Vec::new();
    let mut reached = BTreeSet::from([pages[0].path.canonicalize().unwrap()]);
    for page in &pages {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
            if !target.exists() || !anchor.is_empty() && !Page::read(&target).anchors().contains(anchor) {
                problems.push(format!("{}: {link} leads nowhere", page.path.display()));
            } else if !file.is_empty() {
                reached.insert(target.canonicalize().unwrap());
            }
        }
    }
    for page in pages.iter().filter(|page| !reached.contains(&page.path.canonicalize().unwrap())) {
        problems.push(format!("no other page links to {}", page.path.display()));
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

/// Makes the files that the examples name. An example's `/etc/zoocar` and `/etc/orders` stand for this directory.
async fn host_files() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    sh(&format!(
        "cd '{}'
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=example -keyout agent.key -out agent.pem
        cp agent.pem ca.pem
        cp agent.pem tls.crt
        cp '{ROOT}/examples/nginx/upstreams.conf.j2' .
        echo 0123456789abcdef | tee password ops-password token
        cp /bin/true queue-is-reachable",
        directory.path().display()
    ))
    .await;
    directory
}

/// Adds what a block leaves out, and gives the name of the file that it then is. That is `None` for a foreign block.
fn complete(block: &str) -> Option<(&'static str, String)> {
    let parsed: Value = serde_saphyr::from_str(block).unwrap_or_else(|error| panic!("{error} in\n{block}"));
    let keys = parsed.as_object().unwrap_or_else(|| panic!("this is no map:\n{block}"));
    let first = keys.keys().next().unwrap().as_str();
    if FOREIGN_KEYS.contains(&first) {
        return None;
    }
    let (name, defaults) = match first {
        "name" | "checks" => ("orders.yaml", json!({"name": "orders", "port": 8080})),
        _ => ("agent.yaml", json!({"zookeeper": {"servers": ["zk1"]}, "advertise": "127.0.0.1"})),
    };
    let mut text = block.to_owned();
    for (key, value) in defaults.as_object().unwrap().iter().filter(|(key, _)| !keys.contains_key(*key)) {
        text += &format!("{key}: {value}\n");
    }
    Some((name, text))
}

#[tokio::test]
async fn every_yaml_block_is_valid() {
    let directory = host_files().await;
    let mut problems = Vec::new();
    let mut validated = 0;
    for page in pages() {
        for (name, mut text) in page.yaml_blocks.iter().filter_map(|block| complete(block)) {
            for place in ["/etc/zoocar", "/etc/orders", "/usr/local/bin"] {
                text = text.replace(place, directory.path().to_str().unwrap());
            }
            let file = directory.path().join(name);
            fs::write(&file, &text).unwrap();
            let output = run(zoocar(&["validate"]).arg(&file)).await;
            if output.code != Some(0) {
                problems.push(format!("{}:\n{text}{}", page.path.display(), output.stderr));
            }
            validated += 1;
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert!(validated > 30, "only {validated} blocks were found");
}
