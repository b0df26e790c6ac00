//! The demo, the sweep and the benchmark of `hive-machineset`.

fn main() -> std::process::ExitCode {
    keelson_harness::run_exercise::<keelson_e2e_hive::Hive>()
}
