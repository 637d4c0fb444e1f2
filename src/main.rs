fn main() -> std::process::ExitCode {
    parkes::cli::main()
}
