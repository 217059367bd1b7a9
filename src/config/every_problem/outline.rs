//! A YAML document as a tree, from which parts can be taken out, and which can be written as YAML again.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::config::value::MAX_DEPTH;

/// Aliases are expanded, so the tree needs a bound of its own.
const MAX_NODES: usize = 250_000;
const MAX_TEXT_BYTES: usize = 16 << 20;
const ROOT: NodeId = 0;

pub type NodeId = usize;
/// A line and a column, both counted from 1.
pub type Place = (u64, u64);

/// The first document of a file, with no anchors and no aliases.
#[derive(Default)]
pub struct Outline {
    nodes: Vec<Node>,
    text_bytes: usize,
}

struct Node {
    parent: Option<NodeId>,
    depth: usize,
    place: Place,
    kind: Kind,
    /// In a map, keys and values take turns.
    children: Vec<NodeId>,
}

#[derive(Clone, PartialEq)]
enum Kind {
    Scalar { text: String, is_plain: bool },
    List,
    Map,
}

/// What a node is to its parent. An item of a list counts as a value.
pub enum Part {
    Root,
    Key,
    Value { parent: NodeId },
}

/// An outline in YAML's flow style. Each node stays on its line, so a message that names a line is still right.
pub struct Written {
    pub text: String,
    /// The node that starts at each place of `text`.
    pub nodes: HashMap<Place, NodeId>,
    end: Place,
}

impl Outline {
    /// Gives `None` for a text that is empty, is no YAML, or is too large.
    pub fn parse(text: &str) -> Option<Self> {
        let mut outline = Self::default();
        let mut anchors = HashMap::new();
        let mut open: Option<NodeId> = None;
        for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
            let (event, span) = event.ok()?;
            let (kind, anchor) = match event {
                Event::Scalar { value, style, anchor_id, .. } => {
                    let is_plain = matches!(style, ScalarStyle::Plain { .. });
                    (Kind::Scalar { text: value.into(), is_plain }, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => (Kind::List, anchor_id),
                Event::MappingStart { anchor_id, .. } => (Kind::Map, anchor_id),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    open = outline.nodes[open?].parent;
                    continue;
                }
                Event::Alias { anchor_id, .. } => {
                    outline.copy(*anchors.get(&anchor_id)?, open?)?;
                    continue;
                }
                Event::DocumentEnd { .. } => break,
                _ => continue,
            };
            let is_container = matches!(kind, Kind::List | Kind::Map);
            let node = outline.add(open, (span.start.line() as u64, span.start.col() as u64 + 1), kind)?;
            anchors.insert(anchor, node);
            if is_container {
                open = Some(node);
            }
        }
        (!outline.nodes.is_empty()).then_some(outline)
    }

    /// Gives `None` once the tree is too large or too deep.
    fn add(&mut self, parent: Option<NodeId>, place: Place, kind: Kind) -> Option<NodeId> {
        let node = self.nodes.len();
        let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
        if let Kind::Scalar { text, .. } = &kind {
            self.text_bytes += text.len();
        }
        if node >= MAX_NODES || depth > MAX_DEPTH || self.text_bytes > MAX_TEXT_BYTES {
            return None;
        }
        self.nodes.push(Node { parent, depth, place, kind, children: Vec::new() });
        if let Some(parent) = parent {
            self.nodes[parent].children.push(node);
        }
        Some(node)
    }

    fn copy(&mut self, original: NodeId, parent: NodeId) -> Option<()> {
        let children = self.nodes[original].children.clone();
        let copy = self.add(Some(parent), self.nodes[original].place, self.nodes[original].kind.clone())?;
        children.into_iter().try_for_each(|child| self.copy(child, copy))
    }

    /// Where the node stands in the file.
    pub fn place(&self, node: NodeId) -> Place {
        self.nodes[node].place
    }

    pub fn is_empty(&self, container: NodeId) -> bool {
        self.nodes[container].children.is_empty()
    }

    pub fn part(&self, node: NodeId) -> Part {
        match self.position(node) {
            None => Part::Root,
            Some((parent, position)) if self.nodes[parent].kind == Kind::Map && position % 2 == 0 => Part::Key,
            Some((parent, _)) => Part::Value { parent },
        }
    }

    fn position(&self, node: NodeId) -> Option<(NodeId, usize)> {
        let parent = self.nodes[node].parent?;
        Some((parent, self.nodes[parent].children.iter().position(|child| *child == node)?))
    }

    /// Adds a key with its value to a map, and gives the value.
    pub fn insert(&mut self, map: NodeId, key: &str, value: &str) -> Option<NodeId> {
        let scalar = |text: &str| Kind::Scalar { text: text.into(), is_plain: false };
        self.add(Some(map), self.place(map), scalar(key))?;
        self.add(Some(map), self.place(map), scalar(value))
    }

    /// Takes out an item, or a key with its value. It gives their list or map, and the key. The root cannot be removed.
    pub fn remove(&mut self, node: NodeId) -> Option<(NodeId, Option<String>)> {
        let (parent, position) = self.position(node)?;
        let Node { kind, children, .. } = &mut self.nodes[parent];
        if *kind == Kind::List {
            children.remove(position);
            return Some((parent, None));
        }
        let start = position - position % 2;
        let key = children[start];
        children.drain(start..children.len().min(start + 2));
        match &self.nodes[key].kind {
            Kind::Scalar { text, .. } => Some((parent, Some(text.clone()))),
            Kind::List | Kind::Map => Some((parent, None)),
        }
    }

    pub fn write(&self) -> Written {
        let mut written = Written { text: String::new(), nodes: HashMap::new(), end: (1, 1) };
        self.write_node(ROOT, &mut written);
        written
    }

    fn write_node(&self, id: NodeId, written: &mut Written) {
        let node = &self.nodes[id];
        written.move_to_line(node.place.0);
        written.nodes.insert(written.end, id);
        let (open, close) = match &node.kind {
            // Quotes would make a null or a merge key into text.
            Kind::Scalar { text, is_plain: true } if text.is_empty() => return written.push("null"),
            Kind::Scalar { text, is_plain: true } if matches!(&**text, "~" | "null" | "Null" | "NULL" | "<<") => {
                return written.push(text);
            }
            Kind::Scalar { text, .. } => return written.push(&serde_json::json!(text).to_string()),
            Kind::List => ("[", "]"),
            Kind::Map => ("{", "}"),
        };
        written.push(open);
        for (position, child) in node.children.iter().enumerate() {
            self.write_node(*child, written);
            let is_key = node.kind == Kind::Map && position % 2 == 0;
            written.push(if is_key { ": " } else { ", " });
        }
        written.push(close);
    }
}

impl Written {
    fn push(&mut self, text: &str) {
        self.text += text;
        self.end.1 += text.chars().count() as u64;
    }

    fn move_to_line(&mut self, line: u64) {
        while self.end.0 < line {
            self.text += "\n ";
            self.end = (self.end.0 + 1, 2);
        }
    }
}
