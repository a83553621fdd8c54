fn main() {
    cc::Build::new()
        .file("src/apply.c")
        .flag("-fexceptions")
        .compile("apply");
    println!("cargo:rerun-if-changed=src/apply.c");
}
