//! Links release builds with `src/cold.ld`.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=src/cold.ld");
    // The toolchain's own linkers take the script; mold and gold do not.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_own_linker = var("RUSTC_LINKER").is_ok() || flags.contains("link");
    if var("PROFILE").is_ok_and(|profile| profile == "release") && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/src/cold.ld", var("CARGO_MANIFEST_DIR").unwrap_or_default());
    }
}
