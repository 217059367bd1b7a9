//! Help, completions and the man page.

use std::fs;
use std::process::Command;

use crate::exits;
use crate::support::{Agent, Zookeeper, assert_contains, run, zoocar};

async fn commands() -> Vec<String> {
    let help = run(&mut zoocar(&["--help"])).await.success();
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands = Vec::from_iter(listed.filter(|name| *name != "help").map(String::from));
    assert!(commands.contains(&"lookup".into()), "{help}");
    commands
}

#[tokio::test]
async fn bash_completes_commands_and_their_options() {
    let script = run(&mut zoocar(&["completions", "bash"])).await.success();
    for (words, expected) in [("zoocar loo", "lookup\n"), ("zoocar lookup --ta", "--tag\n")] {
        let complete = format!(
            r#"{script}
            COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _zoocar zoocar "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(run(Command::new("bash").args(["-c", &complete])).await.success(), expected);
    }
    assert_contains(run(&mut zoocar(&["completions", "zsh"])).await.success(), "#compdef zoocar");
    assert_contains(run(&mut zoocar(&["completions", "fish"])).await.success(), "complete -c zoocar");
}

#[tokio::test]
async fn the_man_page_renders_cleanly_and_it_and_the_docs_have_every_command() {
    let page = tempfile::NamedTempFile::new().unwrap();
    fs::write(&page, run(&mut zoocar(&["man"])).await.success()).unwrap();
    let rendered = run(Command::new("groff").args(["-man", "-Tascii", "-P-cbou", "-wmac"]).arg(page.path())).await;
    assert_eq!(rendered.stderr, "");
    let text = rendered.success();
    let docs = include_str!("../../docs/reference/cli.md");
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    for command in commands().await {
        assert_contains(&text, &format!("zoocar {command} ["));
        assert_contains(docs, &format!("`zoocar {command}"));
    }
    assert_contains(&text, "EXIT STATUS");
}

#[tokio::test]
async fn a_mistake_on_the_command_line_is_explained() {
    for (arguments, advice) in [
        (&["lokup", "orders"][..], "'lookup'"),
        (&["lookup", "orders", "--meta", "version"], "KEY=VALUE"),
        (&["lookup", ".."], "nothing can have this name"),
        (&["status", "--url", "ftp://127.0.0.1"], "http://127.0.0.1:8761"),
        (&["drain", "orders", "--until-restart"], "--until-restart"),
    ] {
        assert_contains(exits(2, run(&mut zoocar(arguments)).await), advice);
    }
}

#[tokio::test]
async fn the_docs_have_every_metric() {
    let zk = Zookeeper::start().await;
    let agent = Agent::start(&zk, "").await;
    let text = agent.http.get("/metrics").await.expect(200).text;
    let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE zoocar_")?.split(' ').next());
    let names = Vec::from_iter(names);
    assert!(!names.is_empty());
    for name in names {
        assert_contains(include_str!("../../docs/reference/metrics.md"), &format!("`{name}`"));
    }
}
