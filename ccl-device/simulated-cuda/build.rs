//! Compiles the product's kernel for the CPU.

const KERNEL: &str = "../src/gpu/kernel";

fn main() {
    println!("cargo::rerun-if-changed={KERNEL}");
    println!("cargo::rerun-if-changed=src/block.c");
    cc::Build::new()
        .file("src/block.c")
        .include(KERNEL)
        .opt_level(2)
        .debug(false)
        .flags(["-ffp-contract=off", "-fno-strict-aliasing"])
        .compile("block");
}
