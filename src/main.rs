//! The `runlog` command.

fn main() -> ! {
    runlog::cli::main()
}
