//! The CPU time, memory and traffic of a process, as the kernel counts them.

use std::fs;

use crate::support::{Process, sh};
use crate::table::megabytes;

const TICKS_PER_SECOND: f64 = 100.0;

/// The process and its descendants.
pub fn process_tree(pid: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let mut tree = Vec::new();
    for child in children.split_whitespace() {
        tree.extend(process_tree(child.parse().unwrap()));
    }
    tree.push(pid);
    tree
}

/// The user and system time so far. It includes descendants, because NSD answers from a child.
pub fn cpu_seconds(pid: u32) -> f64 {
    process_tree(pid).into_iter().map(cpu_ticks).sum::<f64>() / TICKS_PER_SECOND
}

/// The CPU time so far of the process's threads with this name.
pub fn thread_cpu_seconds(pid: u32, name: &str) -> f64 {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let thread = thread.unwrap().path();
        if fs::read_to_string(thread.join("comm")).is_ok_and(|comm| comm.trim_end() == name) {
            let counters = fs::read_to_string(thread.join("schedstat")).unwrap();
            nanoseconds += counters.split_whitespace().next().unwrap().parse::<f64>().unwrap();
        }
    }
    nanoseconds / 1e9
}

fn cpu_ticks(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // The program's name, in parentheses, may hold spaces.
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    user_and_system.map(|field| field.parse::<f64>().unwrap()).sum()
}

/// A table's cell with the [private memory](Process::private_memory), and all resident memory beside it.
pub fn memory(process: &Process) -> String {
    format!("{} ({} resident)", megabytes(process.private_memory()), megabytes(process.rss()))
}

/// The bytes both ways on a process's connections to these ports.
pub async fn traffic(pid: u32, ports: &[u16]) -> u64 {
    let conditions: Vec<_> = ports.iter().map(|port| format!("dport = :{port}")).collect();
    let sockets = sh(&format!("ss -HOtinp '{}'", conditions.join(" or "))).await;
    let owner = format!("pid={pid},");
    let mut bytes = 0;
    for field in sockets.lines().filter(|line| line.contains(&owner)).flat_map(str::split_whitespace) {
        if let Some(("bytes_sent" | "bytes_received", count)) = field.split_once(':') {
            bytes += count.parse::<u64>().unwrap();
        }
    }
    bytes
}

/// The bytes that the process has sent towards any disk so far.
pub fn bytes_written(pid: u32) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap()
}
