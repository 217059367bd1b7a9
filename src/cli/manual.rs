//! The man page and the shell completions, both made from the command line's definition.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::exit::MEANINGS;

const CLOSING_SECTIONS: &str = r".SH SIGNALS
The agent takes these signals.
.TP
.B SIGHUP
Read the config file again.
.TP
.BR SIGTERM ,\  SIGINT
Deregister, keep answering for \fIshutdown_grace\fR, and exit.
.TP
.B SIGUSR2
Exit, and leave the nodes in ZooKeeper for the next process to take over.
.SH FILES
.TP
.IR ./agent.yaml ,\  /etc/zoocar/agent.yaml
The config file: the first of these that exists.
.TP
.IR /var/lib/zoocar ,\  ~/.local/state/zoocar
The state directory, with the cache, the drains and the control socket.
";

pub fn completions(shell: Shell, mut command: Command) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "zoocar", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// Makes one page for all commands, where `clap_mangen` would refer to a page for each.
pub fn page(command: Command) -> io::Result<String> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let whole = Man::new(command.clone()).title("ZOOCAR").manual("User Commands");
    let mut page = Vec::new();
    whole.render_title(&mut page)?;
    // Justified lines would stretch and hyphenate the options.
    writeln!(page, ".ad l\n.nh")?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_description_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for subcommand in command.get_subcommands() {
        render_subcommand(subcommand, &mut page)?;
    }
    writeln!(page, ".SH \"EXIT STATUS\"")?;
    for (code, meaning) in MEANINGS {
        writeln!(page, ".TP\n.B {code}\n{}.", meaning.replace('-', r"\-"))?;
    }
    Ok(String::from_utf8_lossy(&page).into_owned() + CLOSING_SECTIONS)
}

/// Writes a command's own page as one subsection, without that page's headings and preamble.
fn render_subcommand(subcommand: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let own_page = Man::new(subcommand.clone());
    let mut sections = Vec::new();
    own_page.render_synopsis_section(&mut sections)?;
    own_page.render_description_section(&mut sections)?;
    own_page.render_options_section(&mut sections)?;

    writeln!(page, ".SS {}", subcommand.get_name())?;
    for line in String::from_utf8_lossy(&sections).lines().filter(|line| !line.contains(".ds Aq")) {
        match line.strip_prefix(".SH ") {
            Some("DESCRIPTION") => writeln!(page, ".PP")?,
            Some(_) => {}
            None => writeln!(page, "{line}")?,
        }
    }
    Ok(())
}
