//! Telling beforehand whether a command's program can be started.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const EXECUTABLE_BITS: u32 = 0o111;

/// Why a program would not start on this host.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unrunnable {
    #[error("{0:?} does not exist; install it, or correct the path")]
    Missing(String),
    #[error("{0:?} is not in this directory; give its whole path, or validate in the agent's working directory")]
    NotHere(String),
    #[error("{0:?} is not in PATH; install it, or give its whole path")]
    NotInPath(String),
    #[error("{0:?} is not an executable file; name a program, or allow it with `chmod +x`")]
    NotExecutable(String),
    #[error(
        "no program has this name with its spaces; give each argument as an item of its own, as in [curl, -f, URL]"
    )]
    HasArguments,
}

/// It blocks. A relative path starts at the working directory, as it does for the agent.
pub fn check_program(program: &str) -> Result<(), Unrunnable> {
    let path = Path::new(program);
    let fault = if program.contains('/') {
        match path.try_exists() {
            Ok(false) if path.is_relative() => Unrunnable::NotHere(program.into()),
            Ok(false) => Unrunnable::Missing(program.into()),
            Ok(true) if !is_executable(path) => return Err(Unrunnable::NotExecutable(program.into())),
            // The agent's user may see what this one cannot.
            Ok(true) | Err(_) => return Ok(()),
        }
    } else {
        let directories = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        if env::split_paths(&directories).any(|directory| is_executable(&directory.join(path))) {
            return Ok(());
        }
        Unrunnable::NotInPath(program.into())
    };
    // Arguments may hold a secret, so this message quotes nothing.
    Err(if program.contains(' ') { Unrunnable::HasArguments } else { fault })
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & EXECUTABLE_BITS != 0)
}
