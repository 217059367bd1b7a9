//! One entry of the `templates` list.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::value::{FromText, InvalidValue, List, Problem, Reader, Value};
use crate::model::Secret;

/// A file to render, with the text of its source. No two templates have the same destination.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The source's path, for messages.
    pub name: String,
    pub text: Secret,
    pub destination: PathBuf,
    pub mode: u32,
    /// This and `reload` are each a program with its arguments, or empty if there is none.
    pub check: Vec<String>,
    pub reload: Vec<String>,
    pub debounce: Duration,
    pub timeout: Duration,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateFile {
    /// The file with the template, in Jinja syntax.
    #[schemars(with = "Value<PathBuf>")]
    source: Option<Value<PathBuf>>,
    /// The file to write.
    #[schemars(with = "Value<PathBuf>")]
    destination: Option<Value<PathBuf>>,
    /// The destination's permissions, in octal. Default: 0644.
    mode: Option<Value<Mode>>,
    /// A program and its arguments that must accept the new text. `{file}` stands for a draft of it.
    #[serde(default)]
    check: Vec<Value<String>>,
    /// A program and its arguments to run after the destination has changed.
    #[serde(default)]
    reload: Vec<Value<String>>,
    /// Changes within this long of the first are written together. Default: 500ms.
    debounce: Option<Value<Duration>>,
    /// For each of the two commands. Default: 30s.
    timeout: Option<Value<Duration>>,
}

impl Template {
    pub fn resolve_all(list: &List<TemplateFile>, reader: &Reader) -> Result<Vec<Arc<Self>>, Problem> {
        let mut all = Vec::<Arc<Self>>::new();
        for entry in list.entries("templates")?.unwrap_or_default() {
            let template = Self::resolve(entry, reader)?;
            let is_read = reader.included_files().contains(&template.destination);
            if is_read || all.iter().any(|other| other.destination == template.destination) {
                return Err(Problem::at(entry.referenced, "this `destination` is already in use in this file"));
            }
            all.push(Arc::new(template));
        }
        Ok(all)
    }

    fn resolve(entry: &Spanned<TemplateFile>, reader: &Reader) -> Result<Self, Problem> {
        let file = &entry.value;
        let here = |message: String| Problem::at(entry.referenced, message);
        let destination = reader.path(&file.destination)?.filter(|path| path.file_name().is_some());
        let source = reader.path(&file.source)?;
        let text = reader.file(&file.source)?;
        let (Some(source), Some(text), Some(destination)) = (source, text, destination) else {
            return Err(here("a template needs a `source` file and a `destination` file".into()));
        };
        let name = source.display().to_string();
        if text.0.trim().is_empty() {
            return Err(here(format!("{name} is empty")));
        }
        // Reading took the last line's end off, and HAProxy refuses a file without one.
        let text = Secret(text.0 + "\n");
        Ok(Self {
            name,
            text,
            destination,
            mode: reader.or(&file.mode, Mode(0o644))?.0,
            check: reader.all(&file.check)?,
            reload: reader.all(&file.reload)?,
            debounce: reader.at_least(&file.debounce, Duration::from_millis(10), Duration::from_millis(500))?,
            timeout: reader.at_least(&file.timeout, Duration::from_millis(10), Duration::from_secs(30))?,
        })
    }
}

/// The permission bits of a file.
pub struct Mode(u32);

impl FromText for Mode {
    fn from_text(text: &str) -> Result<Self, InvalidValue> {
        match u32::from_str_radix(text.trim(), 8) {
            Ok(bits) if bits <= 0o777 && bits & 0o400 != 0 => Ok(Self(bits)),
            _ => Err("use octal permissions that let the owner read, such as 0640".into()),
        }
    }
}
