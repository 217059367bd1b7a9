//! What is known of each service file, and from that what to read, to declare and to report. It makes no call.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use super::copies::CopiesByPath;
use super::disk::{Look, MAX_FILES, Sight, Unlisted};
use super::jobs::Size;
use super::load::{Failure, GoodCopy, Reading, Rules, declarer};
use crate::config::service::file::Contents;
use crate::file_events::{QUIET, Stamp};
use crate::node::{Declaration, Declared, ServiceSet};
use crate::telemetry::faults::Affected;
use crate::telemetry::faults::subjects::{Finding, Findings};
use crate::telemetry::history::{self, Note};

/// This bounds all good versions together. They are in memory, and are saved as one file.
const MAX_BYTES: usize = 16 << 20;
/// A failure that may pass by itself is tried again this often.
const RETRY: Duration = Duration::from_secs(4);

/// When a change is acted on.
#[derive(Clone, Copy, PartialEq)]
pub enum Haste {
    /// It must first stay as it is for a while, so that neither half a write nor an editor's renaming counts.
    OnceQuiet,
    /// This is for the start and for a reload.
    AtOnce,
}

/// The names in the `watch` lists of all files, by the trust of the file.
#[derive(Clone, Default, PartialEq)]
pub struct Watched {
    pub trusted: BTreeSet<String>,
    pub untrusted: BTreeSet<String>,
}

/// The files that exist, or did until a moment ago.
#[derive(Default)]
pub struct Directory {
    files: BTreeMap<PathBuf, File>,
    /// Why files may be missing from `files`, or out of date.
    trouble: Option<Trouble>,
    /// Whether the files have ever been looked at.
    is_surveyed: bool,
    /// The sets as they were last declared.
    declared: BTreeMap<PathBuf, ServiceSet>,
    bytes: usize,
    /// Whether the sets, the findings or the copies may differ from those last taken.
    has_changed: bool,
}

#[derive(PartialEq)]
enum Trouble {
    Unlisted(String),
    TooManyFiles,
}

struct File {
    look: Look,
    look_since: Instant,
    /// When `look` was acted on, if it has been.
    settled_at: Option<Instant>,
    /// The files that it named when it was last read.
    included: Vec<PathBuf>,
    failure: Option<Failure>,
    copy: Option<GoodCopy>,
    in_force: InForce,
}

/// What the file's last good copy declares.
enum InForce {
    Nothing,
    /// The copy comes from the last process, and has yet to be parsed.
    Unparsed,
    Contents(Contents),
}

impl File {
    fn new(look: Look, now: Instant) -> Self {
        Self {
            look,
            look_since: now,
            settled_at: None,
            included: Vec::new(),
            failure: None,
            copy: None,
            in_force: InForce::Nothing,
        }
    }

    fn is_due(&self, haste: Haste, now: Instant) -> bool {
        match (self.settled_at, &self.failure, haste) {
            (None, _, Haste::AtOnce) | (Some(_), Some(_), Haste::AtOnce) => true,
            (None, _, Haste::OnceQuiet) => now >= self.look_since + QUIET,
            (Some(settled_at), Some(failure), Haste::OnceQuiet) => failure.may_pass && now >= settled_at + RETRY,
            (Some(_), None, _) => false,
        }
    }

    /// Gives the size of a new file that this round will not finish reading.
    fn size_if_arriving(&self, haste: Haste, now: Instant) -> Option<u64> {
        let Look::File(sight) = &self.look else { return None };
        let is_new = self.copy.is_none() && self.settled_at.is_none();
        let is_later = Size::of(sight.stamp.size) == Size::Large || !self.is_due(haste, now);
        if is_new && is_later { Some(sight.stamp.size) } else { None }
    }

    /// A file that cannot be looked at has the trust of its last good version.
    fn is_trusted(&self) -> bool {
        match &self.look {
            Look::File(sight) => sight.doubt.is_none(),
            _ => self.copy.as_ref().is_some_and(|copy| copy.trusted),
        }
    }

    fn contents(&self) -> Option<&Contents> {
        match &self.in_force {
            InForce::Contents(contents) => Some(contents),
            InForce::Nothing | InForce::Unparsed => None,
        }
    }

    fn names_in_force(&self) -> impl Iterator<Item = String> {
        let services = self.contents().into_iter().flat_map(|contents| &contents.services);
        services.map(|(description, _)| description.name.clone())
    }

    fn bytes(&self) -> usize {
        self.copy.as_ref().map_or(0, |copy| copy.bytes)
    }
}

/// Taking in what the disk says.
impl Directory {
    /// Every file stays as it was.
    pub fn note_unlisted(&mut self, error: &Unlisted) {
        self.set_trouble(Some(Trouble::Unlisted(error.to_string())));
    }

    /// A known file that has no look is gone.
    pub fn note_looks(&mut self, mut looks: BTreeMap<PathBuf, Look>, is_cut_short: bool, now: Instant) {
        self.is_surveyed = true;
        self.set_trouble(is_cut_short.then_some(Trouble::TooManyFiles));
        for (path, file) in &mut self.files {
            let look = looks.remove(path).unwrap_or(Look::Gone);
            if look != file.look {
                file.look = look;
                file.look_since = now;
                file.settled_at = None;
            }
        }
        for (path, look) in looks {
            self.files.insert(path, File::new(look, now));
        }
    }

    /// Takes the file's stamp if a writer has it open.
    pub fn note_writer(&mut self, path: &Path, being_written: Option<Stamp>) {
        if let Some(copy) = self.files.get_mut(path).and_then(|file| file.copy.as_mut()) {
            self.has_changed |= copy.being_written != being_written;
            copy.being_written = being_written;
        }
    }

    fn set_trouble(&mut self, trouble: Option<Trouble>) {
        self.has_changed |= trouble != self.trouble;
        self.trouble = trouble;
    }

    /// Acts on the looks that are due and need no reading, and gives the files that do.
    pub fn settle(&mut self, haste: Haste, now: Instant) -> Vec<(PathBuf, Sight)> {
        // A file that is renamed stays in force under its old name until it has been read under the new one.
        let arriving = BTreeSet::from_iter(self.files.values().filter_map(|file| file.size_if_arriving(haste, now)));
        let is_gone = |_: &PathBuf, file: &mut File| {
            let is_moving = file.copy.as_ref().is_some_and(|copy| arriving.contains(&(copy.text.len() as u64)));
            file.look == Look::Gone && file.is_due(haste, now) && !is_moving
        };
        for (path, file) in self.files.extract_if(.., is_gone) {
            if file.contents().is_some() {
                info!(path = %path.display(), "a service file is gone");
            }
            self.bytes -= file.bytes();
            self.has_changed = true;
        }
        let mut to_read = Vec::new();
        let mut due = Vec::from_iter(
            self.files.iter_mut().filter(|(_, file)| file.look != Look::Gone && file.is_due(haste, now)),
        );
        // Only a few large files are read at once, so the one that has waited longest comes first.
        due.sort_by_key(|(_, file)| file.look_since);
        for (path, file) in due {
            if let Look::File(sight) = &file.look {
                to_read.push((path.clone(), sight.clone()));
                continue;
            }
            let failure = file.look.obstacle().map(|obstacle| Failure::of_whole_file(path, obstacle));
            self.has_changed |= failure != file.failure;
            file.failure = failure;
            file.settled_at = Some(now);
        }
        to_read
    }

    /// `None` stands for a reading that hangs. After a failure, the last good version stays in force.
    pub fn note_reading(&mut self, path: &Path, reading: Option<Reading>, now: Instant) {
        let Some(file) = self.files.get_mut(path) else { return };
        let outcome = match reading {
            Some(Reading::Outdated) => return,
            Some(Reading::Done { sight, included, outcome }) => {
                file.look = Look::File(*sight);
                file.included = included;
                outcome
            }
            None => Err(Failure::of_whole_file(path, Look::Stalled.obstacle().unwrap_or_default())),
        };
        file.settled_at = Some(now);
        self.has_changed = true;
        let others_bytes = self.bytes - file.bytes();
        match outcome {
            Ok((copy, _)) if others_bytes + copy.bytes > MAX_BYTES => {
                let cause = format!("the limit is {} MiB for all service files together", MAX_BYTES >> 20);
                file.failure = Some(Failure::of_whole_file(path, cause));
            }
            Ok((copy, contents)) => {
                if file.copy.as_ref() != Some(&copy) {
                    let services = contents.services.len();
                    info!(path = %path.display(), services, trusted = copy.trusted, "read a service file");
                    if file.copy.is_some() {
                        Note::new(history::Kind::Reloaded, "the service file changed").about(path.display()).record();
                    }
                }
                self.bytes = others_bytes + copy.bytes;
                file.failure = None;
                file.copy = Some(copy);
                file.in_force = InForce::Contents(contents);
            }
            Err(failure) => file.failure = Some(failure),
        }
    }

    /// Takes the last process's copies, for the files that have had no good version in this one.
    pub fn inherit(&mut self, copies: CopiesByPath, now: Instant) {
        self.has_changed = true;
        for (path, copy) in copies {
            let is_gone = self.is_surveyed && !self.files.contains_key(&path);
            if is_gone {
                continue;
            }
            let file = self.files.entry(path).or_insert_with(|| File::new(Look::Stalled, now));
            if file.copy.is_none() {
                self.bytes += copy.bytes;
                file.copy = Some(copy);
                file.in_force = InForce::Unparsed;
            }
        }
    }

    pub fn note_restored(&mut self, path: &Path, contents: Option<Contents>) {
        if let Some(file) = self.files.get_mut(path)
            && matches!(file.in_force, InForce::Unparsed)
        {
            file.in_force = contents.map_or(InForce::Nothing, InForce::Contents);
            self.has_changed = true;
        }
    }

    /// Call this when the rules have changed, since any file may then read differently.
    pub fn read_all_again(&mut self) {
        self.has_changed = true;
        for file in self.files.values_mut() {
            file.settled_at = None;
        }
    }
}

/// What to ask of the disk.
impl Directory {
    pub fn paths(&self) -> BTreeSet<PathBuf> {
        self.files.keys().cloned().collect()
    }

    /// The files that each file names, for those that name any.
    pub fn included_files(&self) -> BTreeMap<PathBuf, Vec<PathBuf>> {
        let including = self.files.iter().filter(|(_, file)| !file.included.is_empty());
        including.map(|(path, file)| (path.clone(), file.included.clone())).collect()
    }

    pub fn copies_to_restore(&self) -> CopiesByPath {
        self.copies_where(|file| matches!(file.in_force, InForce::Unparsed))
    }

    /// Gives `None` if no change is waiting to settle.
    pub fn until_next_is_quiet(&self, now: Instant) -> Option<Duration> {
        if matches!(self.trouble, Some(Trouble::Unlisted(_))) {
            return None;
        }
        let waiting = self.files.values().filter(|file| file.settled_at.is_none());
        waiting.map(|file| (file.look_since + QUIET).saturating_duration_since(now)).min()
    }
}

/// What follows from the files.
impl Directory {
    pub fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Gives the sets that differ from those last taken.
    pub fn take_declaration(&mut self, rules: &Rules) -> Declaration {
        let mut declaration = Declaration::default();
        let mut before = std::mem::take(&mut self.declared);
        for (path, file) in &self.files {
            let (Some(copy), Some(contents)) = (&file.copy, file.contents()) else { continue };
            let mut services = Vec::new();
            for (description, places) in &contents.services {
                services.push(Declared { description: description.clone(), line: Some(places.start.line()) });
            }
            let set = ServiceSet { services, privilege: rules.privilege(copy.trusted) };
            if before.remove(path).as_ref() != Some(&set) {
                declaration.set(declarer(path), set.clone());
            }
            self.declared.insert(path.clone(), set);
        }
        for path in before.keys() {
            declaration.remove(declarer(path));
        }
        declaration
    }

    pub fn watched(&self) -> Watched {
        let mut watched = Watched::default();
        for file in self.files.values() {
            let (Some(copy), Some(contents)) = (&file.copy, file.contents()) else { continue };
            let names = if copy.trusted { &mut watched.trusted } else { &mut watched.untrusted };
            names.extend(contents.watch.iter().cloned());
        }
        watched
    }

    pub fn copies(&self) -> CopiesByPath {
        self.copies_where(|_| true)
    }

    fn copies_where(&self, is_wanted: fn(&File) -> bool) -> CopiesByPath {
        let wanted = self.files.iter().filter(|(_, file)| is_wanted(file));
        wanted.filter_map(|(path, file)| Some((path.clone(), file.copy.clone()?))).collect()
    }

    /// A file's fault counts for the services that it has in force, and for those that it seems to declare.
    pub fn findings(&self, rules: &Rules) -> Findings {
        let mut findings = Findings::new();
        for (path, file) in &self.files {
            let Some(failure) = &file.failure else { continue };
            let summary = match file.contents() {
                Some(_) => "a service file is refused, and its last good version stays",
                None => "a service file is refused",
            };
            let names = BTreeSet::from_iter(file.names_in_force().chain(failure.names.clone()));
            let services = Affected::named_by_source(names.into_iter().collect(), file.is_trusted());
            findings.insert(path.display().to_string(), Finding { summary, cause: failure.message.clone(), services });
        }
        if let Some(trouble) = &self.trouble {
            findings.insert(rules.directory.display().to_string(), self.finding_of(trouble));
        }
        findings
    }

    fn finding_of(&self, trouble: &Trouble) -> Finding {
        match trouble {
            Trouble::Unlisted(cause) => Finding {
                summary: "changes to the service files are not followed",
                cause: cause.clone(),
                services: Affected::Services(self.files.values().flat_map(File::names_in_force).collect()),
            },
            Trouble::TooManyFiles => Finding {
                summary: "new service files are not read",
                cause: format!("the limit is {MAX_FILES} files"),
                services: Affected::NO_SERVICE,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_file_stays_until_its_new_name_is_due_even_if_that_is_seen_a_round_later() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "text").unwrap();
        let stamp = Stamp::of(file.path()).unwrap();
        let sight = Sight { resolved: "new".into(), stamp, doubt: None, may_be_secret: false, included: Vec::new() };
        let copy = GoodCopy { text: "text".into(), trusted: true, bytes: 4, being_written: None };
        let start = Instant::now();
        let mut directory = Directory::default();
        directory.inherit([("old".into(), copy)].into(), start);
        directory.note_looks(BTreeMap::new(), false, start);
        directory.note_looks([("new".into(), Look::File(sight))].into(), false, start + QUIET / 2);

        assert!(directory.settle(Haste::OnceQuiet, start + QUIET).is_empty());
        assert!(directory.files.contains_key(Path::new("old")));
        assert_eq!(directory.settle(Haste::OnceQuiet, start + QUIET * 2).len(), 1);
        assert!(!directory.files.contains_key(Path::new("old")));
    }
}
