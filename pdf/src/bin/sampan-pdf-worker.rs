//! The child process by itself, for tests and for programs that cannot be their own.

fn main() -> std::process::ExitCode {
    sampan_pdf::worker_main()
}
