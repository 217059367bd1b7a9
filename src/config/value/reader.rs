//! Turning the values of one file or request into typed values.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::variables::{self, ExpansionError, MAX_FILE_GROWTH, Variables};
use super::{FromText, Problem, Value};
use crate::config::source::{LoadError, Pipes, read_text};
use crate::model::{Metadata, Secret};

/// Expands the variables in [`Value`]s, converts them, and reads the files that they name.
///
/// One reader serves one file or request, since it counts how much that has grown and which files it has named.
pub struct Reader<'a> {
    /// A request has none, since it must not read this host's secrets.
    host: Option<Host<'a>>,
    included_files: RefCell<Vec<PathBuf>>,
    /// How each value that variables have changed is written.
    written_by_expanded: RefCell<BTreeMap<String, String>>,
    warnings: RefCell<Vec<Problem>>,
    /// The bytes that have been added to what the file says.
    growth: Cell<usize>,
    pipes: Pipes,
    takes_paths: bool,
}

/// What a file can refer to outside of itself.
#[derive(Clone, Copy)]
struct Host<'a> {
    directory: &'a Path,
    variables: Variables<'a>,
}

impl<'a> Reader<'a> {
    pub fn for_file(directory: &'a Path, variables: Variables<'a>) -> Self {
        Self { host: Some(Host { directory, variables }), ..Self::for_request() }
    }

    /// Gives a reader that takes variables from this process, and starts relative paths at the file's directory.
    pub fn for_path(path: &'a Path) -> Self {
        let directory = path.parent().unwrap_or(path);
        Self::for_file(directory, &|name| std::env::var(name).ok())
    }

    /// Gives a reader that leaves `${VAR}` as it is and refuses every path.
    pub fn for_request() -> Self {
        Self {
            host: None,
            included_files: RefCell::default(),
            written_by_expanded: RefCell::default(),
            warnings: RefCell::default(),
            growth: Cell::new(0),
            pipes: Pipes::Read,
            takes_paths: true,
        }
    }

    pub fn with(self, pipes: Pipes) -> Self {
        Self { pipes, ..self }
    }

    /// Gives a reader that still expands variables, but refuses every path.
    pub fn without_paths(self) -> Self {
        Self { takes_paths: false, ..self }
    }

    pub fn is_for_file(&self) -> bool {
        self.host.is_some()
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        let variables = self.host?.variables;
        variables(name).filter(|value| !value.is_empty())
    }

    pub fn expand(&self, text: &str) -> Result<String, ExpansionError> {
        let Some(host) = self.host else { return Ok(text.into()) };
        let expanded = variables::expand(text, host.variables)?;
        self.count_growth(expanded.len().saturating_sub(text.len()))?;
        if expanded != text {
            self.written_by_expanded.borrow_mut().insert(expanded.trim().into(), text.into());
        }
        Ok(expanded)
    }

    /// Makes a problem of the file with this text quote values as they are written, since a variable may hold a secret.
    pub fn as_written(&self, mut problem: Problem, file_text: &str) -> Problem {
        let written_by_expanded = self.written_by_expanded.borrow();
        let mut values = Vec::from_iter(written_by_expanded.iter());
        // One value may be a part of another.
        values.sort_by_key(|(expanded, _)| Reverse(expanded.len()));
        for (expanded, written) in values {
            let quoted = format!("{expanded:?}");
            for form in [expanded, &quoted[1..quoted.len() - 1], expanded.trim_start_matches('/')] {
                // What the file itself says is no secret.
                if problem.message.contains(form) && !file_text.contains(form) {
                    problem.message = replace_word(&problem.message, form, written);
                }
            }
        }
        problem
    }

    /// Fails once the file has grown by too much, so that a small one cannot fill the memory.
    pub fn count_growth(&self, bytes: usize) -> Result<(), ExpansionError> {
        let growth = self.growth.get() + bytes;
        self.growth.set(growth);
        if growth > MAX_FILE_GROWTH {
            return Err(ExpansionError::FileTooLarge);
        }
        Ok(())
    }

    pub fn get<T: FromText>(&self, value: &Value<T>) -> Result<T, Problem> {
        let text = self.text_of(value)?;
        convert(value, &text)
    }

    /// Empty text counts as absent, so that `${ZONE:-}` can leave a setting out.
    pub fn unless_empty<T: FromText>(&self, value: &Value<T>) -> Result<Option<T>, Problem> {
        let text = self.text_of(value)?;
        if text.is_empty() {
            return Ok(None);
        }
        convert(value, &text).map(Some)
    }

    fn text_of<T>(&self, value: &Value<T>) -> Result<String, Problem> {
        self.expand(value.written()).map_err(|error| Problem {
            depends_on_host: matches!(error, ExpansionError::Unset(_)),
            ..value.problem(error)
        })
    }

    pub fn optional<T: FromText>(&self, value: &Option<Value<T>>) -> Result<Option<T>, Problem> {
        match value {
            Some(value) => self.unless_empty(value),
            None => Ok(None),
        }
    }

    pub fn or<T: FromText>(&self, value: &Option<Value<T>>, default: T) -> Result<T, Problem> {
        Ok(self.optional(value)?.unwrap_or(default))
    }

    pub fn at_least<T>(&self, value: &Option<Value<T>>, least: T, default: T) -> Result<T, Problem>
    where
        T: FromText + PartialOrd + fmt::Debug,
    {
        let given = self.or(value, default)?;
        if let Some(value) = value
            && given < least
        {
            return Err(value.problem(format!("too small; the least is {least:?}")));
        }
        Ok(given)
    }

    pub fn all<T: FromText>(&self, values: &[Value<T>]) -> Result<Vec<T>, Problem> {
        values.iter().map(|value| self.get(value)).collect()
    }

    /// Leaves out the items that expand to nothing.
    pub fn all_given<T: FromText>(&self, values: &[Value<T>]) -> Result<Vec<T>, Problem> {
        let mut given = Vec::with_capacity(values.len());
        for value in values {
            if let Some(item) = self.unless_empty(value)? {
                given.push(item);
            }
        }
        Ok(given)
    }

    /// Expands the values of a map, but not its keys.
    pub fn map(&self, values: &BTreeMap<String, Value<String>>) -> Result<Metadata, Problem> {
        let mut pairs = Vec::new();
        for (key, value) in values {
            pairs.push((key, self.get(value)?));
        }
        Ok(Metadata::from_iter(pairs))
    }

    /// A relative path starts at the file's directory.
    pub fn path(&self, value: &Option<Value<PathBuf>>) -> Result<Option<PathBuf>, Problem> {
        let Some(value) = value else { return Ok(None) };
        let Some(path) = self.unless_empty(value)? else { return Ok(None) };
        if is_content(&path.to_string_lossy()) {
            return Err(
                value.problem("this setting takes a path, and not a file's content; put that in a file, and name it")
            );
        }
        match self.host.filter(|_| self.takes_paths) {
            Some(host) => Ok(Some(host.directory.join(path))),
            None => Err(value.problem("only agent.yaml or a trusted service file can name a file")),
        }
    }

    /// The path of a default that lies in the file's directory.
    pub fn beside_file(&self, name: &str) -> PathBuf {
        self.host.map_or(Path::new(""), |host| host.directory).join(name)
    }

    /// Reads the file that a value names, without any byte order mark or final line breaks.
    pub fn file(&self, value: &Option<Value<PathBuf>>) -> Result<Option<Secret>, Problem> {
        let (Some(value), Some(path)) = (value, self.path(value)?) else { return Ok(None) };
        self.included_files.borrow_mut().push(path.clone());
        let text = read_text(&path, self.pipes).map_err(|error| Problem {
            depends_on_host: matches!(error, LoadError::Unreadable { .. }),
            ..value.problem(error)
        })?;
        let content = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        Ok(Some(Secret(content.into())))
    }

    /// Reads a secret that is given either in place, as `key`, or in the file that `key_file` names.
    pub fn secret(
        &self,
        key: &str,
        in_place: &Option<Value<Secret>>,
        in_file: &Option<Value<PathBuf>>,
    ) -> Result<Option<Secret>, Problem> {
        let given = self.optional(in_place)?;
        let (Some(file_setting), Some(read)) = (in_file, self.file(in_file)?) else { return Ok(given) };
        if given.is_some() {
            return Err(file_setting.problem(format!("give `{key}` or `{key}_file`, not both")));
        }
        if read.0.is_empty() {
            return Err(file_setting.problem("this file is empty"));
        }
        Ok(Some(read))
    }

    /// Notes a likely mistake that must not keep the file from loading. `validate` shows it.
    pub fn warn(&self, problem: Problem) {
        self.warnings.borrow_mut().push(problem);
    }

    pub fn take_warnings(&self) -> Vec<Problem> {
        self.warnings.take()
    }

    /// The files that have been read or tried so far.
    pub fn included_files(&self) -> Vec<PathBuf> {
        self.included_files.borrow().clone()
    }
}

/// Replaces `word` wherever it is not a part of a longer one.
fn replace_word(text: &str, word: &str, replacement: &str) -> String {
    let mut replaced = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(word) {
        let is_part = before.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric);
        replaced += before;
        replaced += if is_part { word } else { replacement };
        rest = after;
    }
    replaced + rest
}

/// Whether a file's content stands in place of its path. It may be a private key, and messages quote paths.
fn is_content(path: &str) -> bool {
    const PEM_IN_BASE64: &str = "LS0tLS1CRUdJTi";
    // The shortest key, an Ed25519 one, has this many characters. DER starts with a sequence, which is an M in Base64.
    const SHORTEST_KEY: usize = 64;
    let is_base64 = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/= ".contains(&byte));
    let is_bare_key = is_base64 && path.starts_with('M') && path.len() >= SHORTEST_KEY;
    path.contains(['\n', '\r']) || path.contains("-----BEGIN") || path.starts_with(PEM_IN_BASE64) || is_bare_key
}

fn convert<T: FromText>(value: &Value<T>, expanded: &str) -> Result<T, Problem> {
    // The message quotes what was written, since a variable's value may be a secret.
    let written = value.written();
    T::from_text(expanded).map_err(|why| {
        let quoted = if holds_credentials(written) { "this value".into() } else { format!("{written:?}") };
        value.problem(format!("{quoted} is not valid here: {why}"))
    })
}

/// Whether the text is an address such as Dubbo's `zookeeper://user:password@host`, with a password in it,
/// or an ACL's entry with a digest.
fn holds_credentials(text: &str) -> bool {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let has_user_info = after_scheme.split_once('@').is_some_and(|(user_info, _)| user_info.contains(':'));
    has_user_info || text.contains("password=") || text.contains("digest:")
}
