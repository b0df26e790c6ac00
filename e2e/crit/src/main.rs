//! The demo, the sweep and the benchmark of `crit-controlplane`.

fn main() -> std::process::ExitCode {
    keelson_harness::run_exercise::<keelson_e2e_crit::Crit>()
}
