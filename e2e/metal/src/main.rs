//! The demo, the sweep and the benchmark of `metal-firewall`.

fn main() -> std::process::ExitCode {
    keelson_harness::run_exercise::<keelson_e2e_metal::Gardener>()
}
