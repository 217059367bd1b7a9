//! What the translations of Consul's and Nerve's service definitions share.

use std::fmt;

use serde_json::{Map, Value, json};

use crate::config::value::folded;

/// Another program's definitions, as a service file. As text, it is the message for the user.
pub struct Translation {
    program: &'static str,
    services: Vec<Value>,
    /// What is not carried over, and what belongs in agent.yaml.
    notes: Vec<String>,
}

impl Translation {
    pub fn new(program: &'static str) -> Self {
        Self { program, services: Vec::new(), notes: Vec::new() }
    }

    pub fn add(&mut self, mut service: Object, checks: Vec<Object>) {
        if !service.ours.contains_key("port") {
            self.note("A service needs a `port`.");
        }
        let checks = Vec::from_iter(checks.into_iter().map(|check| self.finish(check)));
        service.set("checks", checks);
        let service = self.finish(service);
        self.services.push(service);
    }

    /// Gives our side of the object, and names the keys of theirs that were not used. Their values may be secret.
    fn finish(&mut self, object: Object) -> Value {
        for (key, _) in object.theirs.iter().filter(|(_, value)| says_something(value)) {
            self.note(format!("{key:?} has no equivalent, and is left out."));
        }
        object.ours.into()
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl fmt::Display for Translation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let file = match &self.services[..] {
            [only] => only.clone(),
            services => json!({ "services": services }),
        };
        let yaml = serde_saphyr::to_string(&file).unwrap_or_else(|_| format!("{file:#}"));
        writeln!(formatter, "this is a {} service definition; the equivalent service file is:\n", self.program)?;
        for note in &self.notes {
            writeln!(formatter, "# {note}")?;
        }
        // Neither program expands variables.
        formatter.write_str(yaml.replace("${", "$${").trim_end())
    }
}

/// A service or a check that is being translated, key by key. Their keys match in any letter case, with or without `_`.
pub struct Object {
    theirs: Map<String, Value>,
    ours: Map<String, Value>,
}

impl Object {
    pub fn of(theirs: Value) -> Self {
        let theirs = if let Value::Object(keys) = theirs { keys } else { Map::new() };
        Self { theirs, ours: Map::new() }
    }

    /// Reads one object or a list of them, since a repeated block of HCL becomes a list.
    pub fn all_of(theirs: Option<Value>) -> Vec<Self> {
        match theirs {
            None => Vec::new(),
            Some(Value::Array(items)) => items.into_iter().map(Self::of).collect(),
            Some(one) => vec![Self::of(one)],
        }
    }

    pub fn has_any(&self, keys: &[&str]) -> bool {
        self.theirs.keys().any(|key| keys.contains(&folded(key).as_str()))
    }

    /// Takes a key of theirs. A value that is empty, zero or false counts as absent, as it does in Consul.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        let written = self.theirs.keys().find(|written| folded(written) == folded(key))?.clone();
        self.theirs.shift_remove(&written).filter(says_something)
    }

    pub fn take_text(&mut self, key: &str) -> Option<String> {
        self.take(key).map(|value| text_of(&value))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if value != json!([]) && !value.is_null() {
            self.ours.insert(key.into(), value);
        }
    }

    /// Carries a value over to our key, and says whether there was one.
    pub fn rename(&mut self, theirs: &str, ours: &str) -> bool {
        let value = self.take(theirs);
        let is_given = value.is_some();
        self.set(ours, value);
        is_given
    }

    /// Carries over the values whose keys are ours too.
    pub fn keep(&mut self, keys: &[&str]) {
        for key in keys {
            self.rename(key, key);
        }
    }

    pub fn ours(&self, key: &str) -> Option<String> {
        self.ours.get(key).map(text_of)
    }
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn says_something(value: &Value) -> bool {
    ![json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}
