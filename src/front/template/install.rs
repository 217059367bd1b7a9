//! Putting new text in place: check it, replace the file atomically, and run the reload command.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::blocking::DISK;
use crate::config::template::Template;
use crate::process;

/// In an argument of the check command, the path of the draft.
const DRAFT_PLACEHOLDER: &str = "{file}";

#[derive(Clone)]
struct Files {
    template: Arc<Template>,
    /// Hidden, so that `include *` passes over it.
    draft: PathBuf,
    /// Exists from before a change until its reload has succeeded, so that even the next process knows one is owed.
    marker: PathBuf,
}

/// The destination's text, or `None` if there is no such file.
pub async fn present_text(template: &Arc<Template>) -> Result<Option<Vec<u8>>, String> {
    Files::of(template).on_disk(|files| unless_missing(fs::read(&files.template.destination))).await
}

/// Says whether anything had to be done. It has no deadline, and keeps one thread at most while the disk stalls.
pub async fn install(template: &Arc<Template>, text: Vec<u8>) -> Result<bool, String> {
    let files = Files::of(template);
    let (previous, is_due) = files.on_disk(move |files| files.prepare(&text)).await?;
    if !is_due {
        return Ok(false);
    }
    let draft = files.draft.to_string_lossy();
    let check = Vec::from_iter(template.check.iter().map(|word| word.replace(DRAFT_PLACEHOLDER, &draft)));
    // A command that is not shown the draft, such as `nginx -t`, can only judge the file in its place.
    let checks_draft = check != template.check;
    if checks_draft && let Err(refusal) = run("check", &check, template).await {
        _ = files.on_disk(|files| fs::remove_file(&files.draft)).await;
        return Err(refusal);
    }
    let was_owed = files.on_disk(Files::replace).await?;
    if !checks_draft && let Err(refusal) = run("check", &check, template).await {
        files.on_disk(move |files| files.restore(previous, was_owed)).await?;
        return Err(refusal);
    }
    run("reload", &template.reload, template).await?;
    files.on_disk(|files| fs::remove_file(&files.marker)).await.map(|()| true)
}

async fn run(step: &str, command: &[String], template: &Template) -> Result<(), String> {
    if command.is_empty() {
        return Ok(());
    }
    let outcome = tokio::time::timeout(template.timeout, async { process::start(command).await?.finish().await }).await;
    let why = match outcome {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no result within {:?}", template.timeout),
    };
    Err(format!("the {step} command failed: {why}"))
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
    ) -> Result<T, String> {
        let files = self.clone();
        let done = DISK.run(move || work(&files)).await;
        done.map_err(|error| format!("cannot write {}: {error}", self.template.destination.display()))
    }

    /// Gives the present text, and whether there is now a draft to install.
    fn prepare(&self, text: &[u8]) -> io::Result<(Option<Vec<u8>>, bool)> {
        let Template { destination, mode, .. } = &*self.template;
        let previous = unless_missing(fs::read(destination))?;
        let is_current = previous.as_deref() == Some(text)
            && destination.metadata()?.permissions().mode() & 0o777 == *mode
            && !self.marker.exists();
        if !is_current {
            self.write_draft(text)?;
        }
        Ok((previous, !is_current))
    }

    fn write_draft(&self, text: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.draft.parent().unwrap_or(Path::new("")))?;
        unless_missing(fs::remove_file(&self.draft))?;
        let mut draft = File::options().write(true).create_new(true).mode(0o600).open(&self.draft)?;
        draft.write_all(text)?;
        draft.set_permissions(Permissions::from_mode(self.template.mode))?;
        draft.sync_all()
    }

    /// Says whether a reload was owed already.
    fn replace(&self) -> io::Result<bool> {
        let was_owed = self.marker.exists();
        if !was_owed {
            File::create_new(&self.marker)?;
        }
        fs::rename(&self.draft, &self.template.destination).map(|()| was_owed)
    }

    fn restore(&self, previous: Option<Vec<u8>>, was_owed: bool) -> io::Result<()> {
        match previous {
            Some(text) => self.write_draft(&text).and_then(|()| fs::rename(&self.draft, &self.template.destination))?,
            None => fs::remove_file(&self.template.destination)?,
        }
        if was_owed { Ok(()) } else { fs::remove_file(&self.marker) }
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
