//! `zoocar exec` as a parent: streams, signals, statuses, terminals and what it leaves behind.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Instant;

use crate::*;

#[tokio::test]
async fn a_job_is_listed_once_it_passes_and_is_gone_when_exec_exits() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, "").await;
    let gate = agent.path("gate");
    let script = format!("until [ -e {} ]; do sleep 0.05; done; exec python3 {PROGRAM}", gate.display());
    let options = "--name web --port auto --id w1 --tag v2 --meta a=b=c --weight 7 --zone z1";
    let log = Log::new("job");
    let process = Process::spawn(&mut exec(&agent, options, &["sh", "-c", &script]), &log);
    agent.judges("w1", "down").await;
    holds_for(ms(300), "it is not listed", async || nodes.children("/services/web").await.is_empty()).await;

    fs::write(gate, "").unwrap();
    let job = Job::started(process, log).await;
    agent.lists("web?tag=v2&meta.a=b%3Dc&zone=z1", &["w1"]).await;
    assert_eq!(agent.lookup("web").await["instances"][0]["weight"], 7);

    send(job.program, Signal::SIGTERM);
    assert_eq!(job.process.exit().await.code(), Some(7));
    assert_eq!(nodes.children("/services/web").await, [""; 0]);
    assert_eq!(agent.local("w1").await, Value::Null);
    assert!(!job.log.text().contains("warning"));
}

#[tokio::test]
async fn sigterm_leaves_zookeeper_and_waits_before_it_is_passed_on() {
    let zk = Zookeeper::start().await;
    let nodes = zk.client().await;
    let agent = Agent::start(&zk, "").await;
    let job = Job::start(&agent, "--name web --port auto --wait 3s").await;
    let other = Job::start(&agent, "--name web --port auto").await;
    agent.lists("web", &[&job.id, &other.id]).await;

    // As `timeout` does, this signals the process and then its group.
    let sent = Instant::now();
    job.process.signal(Signal::SIGTERM);
    eventually_eq([other.id.clone()], async || nodes.children("/services/web").await).await;
    send(Pid::from_raw(-job.process.pid().cast_signed()), Signal::SIGTERM);
    assert!(!job.log.text().contains("SIGTERM"));
    job.says("got SIGTERM").await;
    assert!(sent.elapsed() >= secs(3));
    assert_eq!(job.process.exit().await.code(), Some(7));
    assert_eq!(nodes.children("/services/web").await, [other.id]);
}

#[tokio::test]
async fn other_signals_are_passed_on_and_a_stopped_program_is_not_listed() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let job = Job::start(&agent, "--name web --port auto").await;
    for signal in [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGINT] {
        send(Pid::from_raw(-job.process.pid().cast_signed()), signal);
        job.says(signal.as_str()).await;
    }
    agent.lists("web", &[&job.id]).await;
    job.process.signal(Signal::SIGTSTP);
    agent.lists("web", &[]).await;
    job.process.signal(Signal::SIGCONT);
    agent.lists("web", &[&job.id]).await;
    assert_eq!(job.log.text().matches("got ").count(), 3);
}

#[tokio::test]
async fn the_status_is_the_one_that_a_shell_would_give() {
    let agent = offline(json!({})).await;
    let script = agent.path("script");
    fs::write(&script, "exit $1").unwrap();
    let script = script.to_str().unwrap();
    let status = async |program: &[&str]| run(&mut exec(&agent, "--name job", program)).await;
    assert_contains(exits(127, status(&["no-such-program"]).await), "cannot run no-such-program");
    assert_contains(exits(126, status(&[script]).await), "Permission denied");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    for _ in 0..5 {
        assert_eq!(exits(42, status(&[script, "42"]).await), "");
    }
    exits(137, status(&["sh", "-c", "kill -9 $$"]).await);
    exits(128 + 40, status(&["sh", "-c", "kill -40 $$"]).await);
    exits(3, run(&mut exec_under("--ignore-signal=CHLD", &agent, "--name job", &[script, "3"])).await);
    assert_eq!(agent.control.json("/v1/local").await["services"], json!([]));
}

#[tokio::test]
async fn the_program_gets_its_own_arguments_and_our_signal_settings() {
    let agent = offline(json!({})).await;
    let arguments = ["printf", "%s|", "--config", "x", "-c", "--", "--help", "$PORT", ""];
    let output = run(&mut exec(&agent, "--name job", &arguments)).await;
    assert_eq!(output.success(), "--config|x|-c|--|--help|$PORT||");
    assert_contains(exits(2, agent.cli(&words("exec --name job true")).await), "-- <CMD>");

    let variables = run(&mut exec(&agent, "--name job --port 81 --id j", &["env"])).await.success();
    let ours = variables.lines().filter(|line| line.starts_with("PORT=") || line.contains("ZOOCAR_EXEC"));
    assert_eq!(Vec::from_iter(ours), ["PORT=81"]);

    let mut command =
        exec_under("--default-signal --ignore-signal=HUP", &agent, "--name job", &["cat", "/proc/self/status"]);
    let status = run(&mut command).await.success();
    let standard_signals = |label: &str| {
        let mask = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() & 0x7fff_ffff
    };
    assert_eq!([standard_signals("SigBlk:"), standard_signals("SigIgn:")], [0, 1]);
}

#[tokio::test]
async fn a_sigkill_of_any_process_leaves_no_node_and_no_descendant() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let script = format!("setsid python3 {PROGRAM} & wait");
    for victim in ["exec", "its group", "the shell", "the supervisor"] {
        let job = Job::of(&mut exec(&agent, "--name job", &["sh", "-c", &script])).await;
        agent.lists("job?all=true", &[&job.id]).await;
        let exec = job.process.pid().cast_signed();
        let supervisor = fs::read_to_string(format!("/proc/{}/stat", job.parent)).unwrap();
        let supervisor = Pid::from_raw(words(&supervisor)[3].parse().unwrap());
        let pid = match victim {
            "exec" => Pid::from_raw(exec),
            "its group" => Pid::from_raw(-exec),
            "the shell" => job.parent,
            _ => supervisor,
        };
        send(pid, Signal::SIGKILL);
        within(secs(10), format!("nothing is left of {victim}"), async || agent.ids("job?all=true").await.is_empty())
            .await;
        for pid in [job.program, job.parent, supervisor] {
            ends(pid).await;
        }
        assert!(matches!(job.process.exit().await.code(), None | Some(137)));
    }
}

#[tokio::test]
async fn as_pid_1_it_collects_orphans_and_takes_signals() {
    let agent = offline(json!({})).await;
    let orphans =
        "for n in 1 2 3; do orphan=$(sh -c 'true & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.02; done; done";
    let script = format!("{orphans}; cat /proc/1/comm; exec python3 {PROGRAM}");
    let wrapper = ["unshare", "--map-root-user --pid --fork --mount-proc --kill-child"].join(" ");
    let job =
        Job::of(&mut exec_under(&wrapper, &agent, "--name web --port auto --wait 0s", &["sh", "-c", &script])).await;
    job.says("zoocar\n").await;
    agent.judges(&job.id, "up").await;
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.process.pid())).unwrap();
    send(Pid::from_raw(children.trim().parse().unwrap()), Signal::SIGTERM);
    assert_eq!(job.process.exit().await.code(), Some(7));
    assert_eq!(agent.local(&job.id).await, Value::Null);
}

#[tokio::test]
async fn on_a_terminal_ctrl_c_comes_once_and_job_control_works() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let log = Log::new("terminal");
    let (input, mut keyboard) = std::io::pipe().unwrap();
    let mut terminal = Command::new("python3");
    // A test run in the background inherits SIGINT as ignored.
    let shell = "pty.spawn(['bash', '--norc', '--noediting', '-ib'])";
    terminal.args(["-c", &format!("import pty, signal; signal.signal(signal.SIGINT, signal.SIG_DFL); {shell}")]);
    terminal.env("ZOOCAR_SOCKET", agent.socket()).env("HISTFILE", "");
    let process = Process::spawn_as_is(terminal.stdin(input).stdout(log.writer()).stderr(Stdio::null()));
    let mut types = |keys: &str| keyboard.write_all(keys.as_bytes()).unwrap();
    types(&format!("{} exec --name web --port auto -- python3 {PROGRAM}\n", agent::binary().display()));
    let job = Job::started(process, log).await;
    agent.lists("web", &[&job.id]).await;
    types("one\n");
    job.says("read one").await;
    types("\x03");
    job.says("got SIGINT").await;

    types("\x1a");
    job.says("Stopped").await;
    agent.lists("web", &[]).await;
    types("fg; echo status $?\n");
    agent.lists("web", &[&job.id]).await;
    types("two\n");
    job.says("read two").await;
    assert_eq!(job.log.text().matches("got SIGINT").count(), 1);
    send(job.program, Signal::SIGTERM);
    job.says("status 7").await;

    let program = r#"import signal; signal.signal(2, signal.SIG_DFL); print("asleep", 6 * 7); signal.pause()"#;
    let sleeper = format!("{} exec --name nap -- python3 -c '{program}'", agent::binary().display());
    types(&format!("for round in 1 2; do {sleeper}; done\n"));
    job.says("asleep 42").await;
    types("\x03echo the loop ended with $?\n");
    job.says("the loop ended with 130").await;
}
