//! Compiles the C core with `$CC` and `$CFLAGS`, so that the crate has no dependency.

use std::{env, path::PathBuf, process::Command};

fn run(command: &mut Command) {
    match command.status() {
        Ok(status) if status.success() => {}
        other => panic!("{command:?} failed: {other:?}"),
    }
}

fn setting(name: &str, default: &str) -> Vec<String> {
    println!("cargo:rerun-if-env-changed={name}");
    let value = env::var(name).ok().filter(|value| !value.trim().is_empty());
    let words = value.as_deref().unwrap_or(default).split_whitespace();
    words.map(String::from).collect()
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let sodium = env::var_os("CARGO_FEATURE_SODIUM").is_some();
    let (compiler, flags, archiver) = (
        setting("CC", "cc"),
        setting("CFLAGS", "-O2"),
        setting("AR", "ar"),
    );

    let mut archive = Command::new(&archiver[0]);
    archive
        .args(&archiver[1..])
        .arg("crs")
        .arg(out.join("libocclum-loader-core.a"));
    let core = ["check", "layout", "place", "status", "trust"];
    for name in core.into_iter().chain(sodium.then_some("sodium")) {
        let object = out.join(format!("{name}.o"));
        run(Command::new(&compiler[0])
            .args(&compiler[1..])
            .args([
                "-std=c11",
                "-fPIC",
                "-ffreestanding",
                "-fno-stack-protector",
                "-I../include",
            ])
            .args(&flags)
            .args(["-c", &format!("../core/{name}.c"), "-o"])
            .arg(&object));
        archive.arg(object);
    }
    run(&mut archive);

    println!("cargo:rerun-if-changed=../core");
    println!("cargo:rerun-if-changed=../include/occlum_loader.h");
    println!("cargo:rustc-link-search=native={}", out.display());
    println!("cargo:rustc-link-lib=static=occlum-loader-core");
    if sodium {
        println!("cargo:rustc-link-lib=sodium");
    }
}
