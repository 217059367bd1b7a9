//! A real Podman, with its storage, networks, cgroups and socket apart from any that this machine has.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::network::unshared;
use crate::support::*;

const IMAGE: &str = "localhost/web";

/// Runs the body in new namespaces, as the real root. This call must be the whole test.
///
/// Every container ends with the namespace of processes, in which the shell reaps Podman's orphans.
pub async fn apart(body: impl Future<Output = ()>) {
    let namespaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let init = ["sh", "-c", r#""$@"; exit $?"#, "init"];
    unshared(&[&namespaces[..], &init].concat(), body).await;
}

pub struct Podman {
    service: Option<Process>,
    /// The parent of the containers' cgroups, which no namespace hides.
    cgroup: String,
    log: Log,
    dir: TempDir,
}

impl Podman {
    /// Call it inside [`apart`]. Its one image has a web server that answers `/health`.
    pub async fn start() -> Self {
        assert!(network::is_isolated());
        let dir = TempDir::new().unwrap();
        let root = dir.path().display();
        // Podman has a few fixed paths. An overlay keeps what it writes below /var/lib from the machine.
        sh(&format!(
            "cd {root}
             mkdir -p image/bin image/www upper
             cp \"$(command -v busybox)\" image/bin
             echo ok >image/www/health
             tar -C image -cf image.tar .
             for fixed in /run /dev/shm upper; do mount -t tmpfs tmpfs $fixed; done
             mkdir upper/data upper/work
             mount -t overlay overlay -o lowerdir=/var/lib,upperdir=upper/data,workdir=upper/work /var/lib
             umount -l upper"
        ))
        .await;
        let settings = format!(
            "[containers]\ndefault_ulimits = []\ndefault_sysctls = []\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\ntmp_dir = '{root}/tmp'\n\
             [network]\nnetwork_backend = 'netavark'\nnetwork_config_dir = '{root}/networks'\n"
        );
        let storage = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{root}/storage'\nrunroot = '{root}/run'\n");
        fs::write(dir.path().join("containers.conf"), settings).unwrap();
        fs::write(dir.path().join("storage.conf"), storage).unwrap();

        let cgroup = format!("zoocar-test-{:016x}", fastrand::u64(..));
        let mut podman = Self { service: None, cgroup, log: Log::new("podman"), dir };
        podman.cli(&format!("import --quiet image.tar {IMAGE}")).await;
        podman.serve().await;
        podman
    }

    pub fn config(&self) -> Value {
        json!({ "containers": { "socket": self.socket() } })
    }

    fn socket(&self) -> PathBuf {
        self.dir.path().join("podman.sock")
    }

    /// Starts the API. Containers run with or without it.
    pub async fn serve(&mut self) {
        let mut command = self.command(&format!("system service --time 0 unix://{}", self.socket().display()));
        self.service = Some(Process::spawn(&mut command, &self.log));
        eventually("Podman listens", async || Http::unix(&self.socket()).try_get("/_ping").await).await;
    }

    pub fn kill_service(&mut self) {
        self.service = None;
        fs::remove_file(self.socket()).unwrap();
    }

    /// Starts a web server on this port in a container, and gives the short form of its id.
    pub async fn run(&self, options: &str, port: u16) -> String {
        let server = format!("/bin/busybox httpd -f -p {port} -h /www");
        let id = self
            .cli(&format!("run -d --stop-timeout 0 --cgroup-parent /{} {options} {IMAGE} {server}", self.cgroup))
            .await;
        // Unless its address is set, a bridge takes that of its lowest port. A later container would then cut off
        // those that have learnt the old one.
        sh("ip -brief link show type bridge | while read -r name _ mac _; do ip link set $name address $mac; done")
            .await;
        id[..12].into()
    }

    /// Runs a command that must succeed. Its words are separated by spaces.
    pub async fn cli(&self, arguments: &str) -> String {
        run(&mut self.command(arguments)).await.success()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let dir = self.dir.path();
        let mut command = Command::new("podman");
        // No variable of the caller's may point it at another engine.
        command.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("HOME", dir).env("TMPDIR", dir).current_dir(dir);
        command.env("CONTAINERS_CONF", dir.join("containers.conf"));
        command.env("CONTAINERS_STORAGE_CONF", dir.join("storage.conf"));
        command.args(arguments.split_whitespace());
        command
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        self.service = None;
        _ = self.command("rm --all --force").output();
        // A cgroup can be removed only once the last of Podman's helpers has left it.
        let remove = format!(
            "for try in $(seq 50); do
               find /sys/fs/cgroup -depth -type d -path '*/{}*' -exec rmdir {{}} + && break
               sleep 0.1
             done",
            self.cgroup
        );
        _ = Command::new("sh").args(["-c", &remove]).output();
    }
}
