use std::process::ExitCode;

fn main() -> ExitCode {
    zoocar::cli::main()
}
