//! Imports go one way. docs/contributing/architecture.md describes the layers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

/// From the bottom up. A module may import only those that come before it.
const LAYERS: [(&str, &str); 7] = [
    ("base", "json model clock backoff turns blocking heap telemetry resources file_events state_dir net process"),
    ("codecs", "store layout inspect"),
    ("input", "config"),
    ("engine", "zk health reconcile ensembles local catalog discovery fleet"),
    ("facade", "node"),
    ("edges", "source front"),
    ("top", "agent cli"),
];

/// Layers that a module must not import although they lie below it.
const SKIPPED: [(&str, &str); 5] =
    [("config", "codecs"), ("source", "codecs"), ("source", "engine"), ("front", "codecs"), ("front", "engine")];

/// The layers inside `front`, from the bottom up. No front end imports another.
const FRONT: [(&str, &str); 3] = [
    ("shared", "server routes naming xds_clients app arrays params changes status"),
    ("front ends", "native prometheus dashboard eureka consul xds dns template"),
    ("top", "openapi router"),
];

/// A path from the crate's root, such as `["front", "dns"]`.
type Module = Vec<String>;

/// One module imports another that has the same parent. An import by a descendant counts as its ancestor's.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Import {
    parent: Module,
    by: String,
    of: String,
}

/// Collects the paths that a file names, leaving out its tests.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn add_tree(&mut self, mut path: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_tree(path, &step.tree);
            }
            syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.0.push(path);
            }
            syn::UseTree::Glob(_) => self.0.push(path),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_tree(path.clone(), item);
                }
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }
}

fn imports_in(module: &Module, source: &str) -> BTreeSet<Import> {
    let mut paths = Paths::default();
    paths.visit_file(&syn::parse_file(source).unwrap());
    let mut imports = BTreeSet::new();
    for path in paths.0 {
        let mut target = module.clone();
        for step in path {
            match step.as_str() {
                "crate" => target.clear(),
                "super" => _ = target.pop(),
                _ => target.push(step),
            }
        }
        let shared = module.iter().zip(&target).take_while(|(ours, theirs)| ours == theirs).count();
        if let (Some(by), Some(of)) = (module.get(shared), target.get(shared)) {
            imports.insert(Import { parent: module[..shared].to_vec(), by: by.clone(), of: of.clone() });
        }
    }
    imports
}

fn imports_under(folder: &Path, parent: &Module) -> BTreeSet<Import> {
    let mut imports = BTreeSet::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main", "tests", "fuzz"].contains(&name) {
            continue;
        }
        let mut module = parent.clone();
        module.push(name.into());
        if path.is_dir() {
            imports.extend(imports_under(&path, &module));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            imports.extend(imports_in(&module, &fs::read_to_string(&path).unwrap()));
        }
    }
    imports
}

fn all_imports() -> BTreeSet<Import> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = imports_under(&root, &Module::new());
    // The other paths lead to items of the parent itself.
    imports.retain(|import| root.join(import.parent.join("/")).join(&import.of).with_extension("rs").exists());
    imports
}

/// Gives the module's position from the bottom, and its layer.
fn place<'a>(layers: &[(&'a str, &str)], module: &str) -> Option<(usize, &'a str)> {
    let modules = layers.iter().flat_map(|&(layer, modules)| modules.split(' ').map(move |name| (name, layer)));
    modules.enumerate().find(|(_, (name, _))| *name == module).map(|(position, (_, layer))| (position, layer))
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source = "use crate::{a, b::C};\nuse super::d as e;\n// crate::f\nfn g() { crate::h::i(); std::j::k() }\n\
                  use self::l::*;\nmod tests { use crate::m; }";
    let imports = imports_in(&vec!["x".into(), "y".into()], source);
    let found = Vec::from_iter(imports.iter().map(|import| format!("{} {}", import.by, import.of)));
    assert_eq!(found, ["x a", "x b", "x h", "y d"]);
}

#[test]
fn each_module_imports_only_from_below() {
    for Import { by, of, .. } in all_imports().iter().filter(|import| import.parent.is_empty()) {
        let (own_position, _) = place(&LAYERS, by).unwrap_or_else(|| panic!("{by} has no layer"));
        let (position, layer) = place(&LAYERS, of).unwrap_or_else(|| panic!("{of} has no layer"));
        assert!(position < own_position && !SKIPPED.contains(&(by, layer)), "{by} imports {of}");
    }
}

#[test]
fn a_front_end_imports_only_what_all_of_them_share() {
    for Import { by, of, .. } in all_imports().iter().filter(|import| import.parent == ["front"]) {
        let (own_position, own_layer) = place(&FRONT, by).unwrap_or_else(|| panic!("front::{by} has no layer"));
        let (position, layer) = place(&FRONT, of).unwrap_or_else(|| panic!("front::{of} has no layer"));
        let are_both_front_ends = own_layer == "front ends" && layer == "front ends";
        assert!(position < own_position && !are_both_front_ends, "front::{by} imports {of}");
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut imports = Vec::from_iter(all_imports());
    // An import is in a circle only if another leads to it and another leads on from it.
    let leads_to = |first: &Import, second: &Import| first.parent == second.parent && first.of == second.by;
    let is_loose_end = |import: &Import, all: &[Import]| {
        !all.iter().any(|next| leads_to(import, next)) || !all.iter().any(|previous| leads_to(previous, import))
    };
    while let Some(position) = imports.iter().position(|import| is_loose_end(import, &imports)) {
        imports.swap_remove(position);
    }
    assert!(imports.is_empty(), "{imports:#?}");
}
