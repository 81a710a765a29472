fn main() -> std::process::ExitCode {
    halfhalt::cli::main()
}
