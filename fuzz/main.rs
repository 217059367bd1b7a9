//! libFuzzer around one of `zoocar::fuzz::TARGETS`. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, process};

use zoocar::fuzz::{TARGETS, Target};

/// The one that `FUZZ_TARGET` names. Without a name, the program lists them.
static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    TARGETS.iter().find(|target| target.name == name).expect("no target has this name")
});

fn write_seeds() {
    for (number, seed) in TARGET.seeds().iter().enumerate() {
        if let Ok(corpus) = env::var("FUZZ_CORPUS") {
            fs::write(format!("{corpus}/seed-{number}"), seed).expect("cannot write to the corpus");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| TARGET.run(input));
