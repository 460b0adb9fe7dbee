//! The `modelly-spy` executable.

fn main() -> std::process::ExitCode {
    modelly_spy::cli::main()
}
