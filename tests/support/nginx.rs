//! A real nginx.

use std::path::Path;
use std::process::Command;

use super::process::{Log, Process};

/// nginx with these `server` blocks. Its files go in `directory`.
pub fn nginx(server: &str, directory: &Path, log: &Log) -> Process {
    let file = directory.join("nginx.conf");
    let paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config =
        format!("daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths} {server} }}");
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"PATH=$PATH:/usr/sbin; exec nginx -e stderr -p "${0%/*}" -c "$0""#]).arg(file);
    Process::spawn(&mut command, log)
}
