//! Holds the layers that the module's own comment lists.

use std::fs;
use std::path::{Path, PathBuf};

const FRONT_ENDS: [&str; 6] = ["native", "prometheus", "dashboard", "eureka", "dns", "template"];
const BELOW: [&str; 6] = ["server", "routes", "app", "params", "changes", "status"];
const ABOVE: [&str; 2] = ["openapi", "router"];

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "rs") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// Gives the first name of each path that follows `prefix`, also within a group in braces.
fn names_after<'a>(prefix: &str, source: &'a str) -> Vec<&'a str> {
    let first_name = |path: &'a str| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let mut names = Vec::new();
    for rest in source.split(prefix).skip(1) {
        match rest.strip_prefix('{') {
            Some(group) => names.extend(group.split(';').next().unwrap().split(',').map(first_name)),
            None => names.push(first_name(rest)),
        }
    }
    names
}

#[test]
fn a_module_imports_neither_a_higher_one_nor_another_front_end() {
    assert_eq!(names_after("super::", "use super::{a, b::C};\nuse super::d::E;"), ["a", "b", "d"]);
    let front = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/front");
    let order = [&BELOW[..], &FRONT_ENDS, &ABOVE].concat();
    for (position, module) in order.iter().enumerate() {
        let mut forbidden = order[position + 1..].to_vec();
        if FRONT_ENDS.contains(module) {
            forbidden.extend(FRONT_ENDS.iter().filter(|other| *other != module));
        }
        let top = front.join(module).with_extension("rs");
        let mut files = files_under(&front.join(module));
        files.push(top.clone());
        for file in files {
            let source = fs::read_to_string(&file).unwrap();
            let mut imports = names_after("crate::front::", &source);
            if file == top {
                imports.extend(names_after("\nuse super::", &source));
            }
            imports.retain(|import| forbidden.contains(import));
            assert!(imports.is_empty(), "{} imports {imports:?}", file.display());
        }
    }
}
