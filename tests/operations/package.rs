use std::process::Command;

use crate::shipped::{self, command};
use crate::support::*;

#[tokio::test]
async fn the_debian_package_runs_outside_the_checkout() {
    let directory = tempfile::tempdir().unwrap();
    let mut build = Command::new(shipped::path("scripts/deb"));
    build.arg("--binary").arg(agent::binary()).args(["--output", "."]).current_dir(&directory);
    // This is work, not waiting, and a debug binary is large.
    let log = Log::new("scripts/deb");
    let mut building = Process::spawn(build.env("DPKG_DEB_COMPRESSOR_LEVEL", "1"), &log);
    assert!(within(secs(300), "the package is built", async || building.ended()).await.success());
    let package = log.text().lines().last().unwrap().to_owned();
    let here = async |line: &str| run(command(line).current_dir(&directory)).await.success();
    assert_contains(here(&format!("dpkg-deb --field {package} Depends")).await, "libc6");
    here(&format!("dpkg-deb --extract {package} .")).await;

    assert_contains(here("usr/bin/zoocar validate --config etc/zoocar/agent.yaml").await, "is valid");
    assert_eq!(here("stat -c %A etc/zoocar/services.d").await.trim(), "drwxr-xr-x");
    assert_contains(here("zcat usr/share/man/man1/zoocar.1.gz").await, ".TH");
    here("bash -n usr/share/bash-completion/completions/zoocar").await;
    assert_eq!(here("cat lib/systemd/system/zoocar.service").await, shipped::adapted("systemd/zoocar.service", &[]));
}

#[tokio::test]
async fn the_crate_has_all_of_the_source_and_none_of_the_tests() {
    let mut list = Command::new(env!("CARGO"));
    list.args(["package", "--list", "--allow-dirty", "--offline"]).current_dir(shipped::path(""));
    let packed = run(&mut list).await.success();
    for file in run(command("find src -type f").current_dir(shipped::path(""))).await.success().lines() {
        assert!(packed.lines().any(|line| line == file), "{file} is left out");
    }
    assert!(!packed.lines().any(|line| line.starts_with("tests/")), "{packed}");
}
