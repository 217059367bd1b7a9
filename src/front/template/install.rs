//! Putting new text in place: check it, replace the file atomically, and run the reload command.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::blocking::DISK;
use crate::config::template::Template;
use crate::process;

/// In an argument of the check command, this stands for the path of the draft.
const DRAFT_PLACEHOLDER: &str = "{file}";

/// Why a text is not in force. The update is tried again later, whichever it is.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("cannot write {}: {cause}", destination.display())]
    Disk { destination: PathBuf, cause: io::Error },
    #[error("the {step} command failed: {cause}")]
    Command { step: &'static str, cause: process::Error },
    #[error("the {step} command failed: no result within {limit:?}")]
    TimedOut { step: &'static str, limit: Duration },
}

/// A destination and the two files beside it.
#[derive(Clone)]
struct Files {
    template: Arc<Template>,
    /// Its name is hidden, so that `include *` passes over it.
    draft: PathBuf,
    /// It exists from before a change until its reload has succeeded, so that even the next process knows to reload.
    marker: PathBuf,
}

enum Prepared {
    /// The destination has the text and the mode already, and no reload is pending.
    Current,
    /// The draft is written. `previous` is the destination's text, if it exists.
    Drafted { previous: Option<Vec<u8>> },
}

/// The destination's text, or `None` if there is no such file.
pub async fn present_text(template: &Arc<Template>) -> Result<Option<Vec<u8>>, InstallError> {
    Files::of(template).on_disk(|files| unless_missing(fs::read(&files.template.destination))).await
}

/// Says whether anything had to be done. It has no deadline, and keeps one thread at most while the disk stalls.
pub async fn install(template: &Arc<Template>, text: Vec<u8>) -> Result<bool, InstallError> {
    let files = Files::of(template);
    let prepared = files.on_disk(move |files| files.prepare(&text)).await?;
    let Prepared::Drafted { previous } = prepared else { return Ok(false) };
    let draft = files.draft.to_string_lossy();
    let check = Vec::from_iter(template.check.iter().map(|word| word.replace(DRAFT_PLACEHOLDER, &draft)));
    let checks_draft = check != template.check;
    if checks_draft {
        if let Err(refusal) = run("check", &check, template.timeout).await {
            _ = files.on_disk(|files| fs::remove_file(&files.draft)).await;
            return Err(refusal);
        }
        files.on_disk(Files::replace).await?;
    } else {
        // A command that is not shown the draft, such as `nginx -t`, can only judge the file in its place.
        let was_pending = files.on_disk(Files::replace).await?;
        if let Err(refusal) = run("check", &check, template.timeout).await {
            files.on_disk(move |files| files.restore(previous, was_pending)).await?;
            return Err(refusal);
        }
    }
    run("reload", &template.reload, template.timeout).await?;
    files.on_disk(|files| fs::remove_file(&files.marker)).await?;
    Ok(true)
}

/// An empty command succeeds.
async fn run(step: &'static str, command: &[String], limit: Duration) -> Result<(), InstallError> {
    if command.is_empty() {
        return Ok(());
    }
    let start_and_finish = async {
        let running = process::start(command).await?;
        running.finish().await
    };
    match tokio::time::timeout(limit, start_and_finish).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(cause)) => Err(InstallError::Command { step, cause }),
        Err(_) => Err(InstallError::TimedOut { step, limit }),
    }
}

impl Files {
    fn of(template: &Arc<Template>) -> Self {
        let name = template.destination.file_name().unwrap_or_default().to_string_lossy();
        let beside = |suffix| template.destination.with_file_name(format!(".{name}.{suffix}"));
        Self { template: template.clone(), draft: beside("new"), marker: beside("pending") }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, InstallError> {
        let files = self.clone();
        let done = DISK.run(move || work(&files)).await;
        done.map_err(|cause| InstallError::Disk { destination: self.template.destination.clone(), cause })
    }

    fn prepare(&self, text: &[u8]) -> io::Result<Prepared> {
        let Template { destination, mode, .. } = &*self.template;
        let previous = unless_missing(fs::read(destination))?;
        if previous.as_deref() == Some(text) {
            let present_mode = destination.metadata()?.permissions().mode() & 0o777;
            if present_mode == *mode && !self.marker.exists() {
                return Ok(Prepared::Current);
            }
        }
        self.write_draft(text)?;
        Ok(Prepared::Drafted { previous })
    }

    fn write_draft(&self, text: &[u8]) -> io::Result<()> {
        create_directories(self.draft.parent().unwrap_or(Path::new("")), self.template.mode)?;
        unless_missing(fs::remove_file(&self.draft))?;
        let mut draft = File::options().write(true).create_new(true).mode(0o600).open(&self.draft)?;
        draft.write_all(text)?;
        draft.set_permissions(Permissions::from_mode(self.template.mode))?;
        draft.sync_all()
    }

    /// Moves the draft into place, and says whether a reload was pending already.
    fn replace(&self) -> io::Result<bool> {
        let was_pending = self.marker.exists();
        if !was_pending {
            File::create_new(&self.marker)?;
        }
        fs::rename(&self.draft, &self.template.destination)?;
        Ok(was_pending)
    }

    /// Undoes [`Self::replace`].
    fn restore(&self, previous: Option<Vec<u8>>, was_pending: bool) -> io::Result<()> {
        match previous {
            Some(text) => {
                self.write_draft(&text)?;
                fs::rename(&self.draft, &self.template.destination)?;
            }
            None => fs::remove_file(&self.template.destination)?,
        }
        if !was_pending {
            fs::remove_file(&self.marker)?;
        }
        Ok(())
    }
}

/// Whoever may use a file with `file_mode` may enter the directories that this creates, whatever the umask. Those that
/// exist are left as they are.
fn create_directories(directory: &Path, file_mode: u32) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    let Some(parent) = directory.parent() else { return Ok(()) };
    create_directories(parent, file_mode)?;
    match fs::create_dir(directory) {
        // Another template may share the directory.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && directory.is_dir() => {}
        outcome => outcome?,
    }
    // Bits are only added, since the directory may have inherited set-group-ID.
    let mut mode = directory.metadata()?.permissions().mode();
    if file_mode & 0o060 != 0 {
        mode |= 0o050;
    }
    if file_mode & 0o006 != 0 {
        mode |= 0o055;
    }
    fs::set_permissions(directory, Permissions::from_mode(mode))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
