//! What the benchmarks share. They read `/proc`, so they run on Linux only.

pub mod process;
pub mod usage;

/// Cargo passes `--bench` under `cargo bench`, and not under `cargo test --all-targets`.
pub fn is_cargo_bench() -> bool {
    std::env::args_os().any(|arg| arg == "--bench")
}
