//! The demo, the sweep and the benchmark of `capv-vsphere`.

fn main() -> std::process::ExitCode {
    keelson_harness::run_exercise::<keelson_e2e_vsphere::Vsphere>()
}
