//! Builds vcsim from Debian's govmomi library and `xtask/vcsim/main.go`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use super::cache::Draft;
use super::{Sources, apt, conda, find};
use crate::{cargo, command};

pub const PROGRAM: &str = "vcsim";
/// Where Debian's Go libraries are, below the root.
const GOCODE: &str = "usr/share/gocode";
const SIMULATOR: &str = "src/github.com/vmware/govmomi/simulator";
const LIBRARIES: [&str; 2] = ["golang-github-vmware-govmomi-dev", "golang-github-google-uuid-dev"];
const HOW_TO_GET_ONE: &str =
    "Put the vcsim of govmomi v0.24.2 on PATH. `go build ./vcsim` in that source builds it.";

pub fn get(sources: &Sources) -> Result<PathBuf> {
    match find(sources.assets.iter().chain(&sources.path), PROGRAM) {
        Some(path) => Ok(path),
        None => build(sources).map_err(|error| {
            anyhow!("vcsim is not on PATH, and could not be built: {error:#}\n{HOW_TO_GET_ONE}")
        }),
    }
}

/// Runs `gofmt` and `go vet` on our `main.go`.
pub fn lint(sources: &Sources) -> Result<()> {
    let go = match Go::get(sources) {
        Ok(go) => go,
        // A user who supplies a vcsim may do so because ours cannot be built. Do not fail their run.
        Err(error) if find(sources.assets.iter().chain(&sources.path), PROGRAM).is_some() => {
            eprintln!("warning: {} can be neither built nor checked here: {error:#}", source().display());
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    let root = command::read(go.prepare(Command::new(&go.program)).args(["env", "GOROOT"]))?;
    let gofmt = find(&[Path::new(root.trim()).join("bin")], "gofmt")
        .unwrap_or_else(|| go.program.with_file_name("gofmt"));
    let unformatted = command::read(Command::new(&gofmt).arg("-l").arg(source()))?;
    ensure!(unformatted.is_empty(), "run `{} -w {}`", gofmt.display(), source().display());
    command::run(go.prepare(Command::new(&go.program)).arg("vet").arg(source()))
}

fn source() -> PathBuf {
    cargo::workspace_root().join("xtask/vcsim/main.go")
}

fn build(sources: &Sources) -> Result<PathBuf> {
    let mut version = DefaultHasher::new();
    fs::read(source()).with_context(|| format!("read {}", source().display()))?.hash(&mut version);
    sources.cache.install(&format!("vcsim-{:016x}", version.finish()), PROGRAM, |draft| {
        let go = Go::get(sources)?;
        eprintln!("Building vcsim into {}", draft.directory.display());
        let mut build = go.prepare(draft.command(&go.program)?);
        command::run(build.args(["build", "-o"]).arg(draft.directory.join("bin").join(PROGRAM)).arg(source()))
    })
}

/// A Go toolchain that finds govmomi.
struct Go {
    program: PathBuf,
    libraries: PathBuf,
    build_cache: PathBuf,
}

impl Go {
    fn get(sources: &Sources) -> Result<Self> {
        // Get the libraries first. Without them, installing a toolchain would be wasted.
        let libraries = libraries(sources)?;
        Ok(Self { program: toolchain(sources)?, libraries, build_cache: sources.cache.0.join("go-build") })
    }

    fn prepare(&self, mut go: Command) -> Command {
        go.env("GOPATH", &self.libraries).env("GOCACHE", &self.build_cache);
        go.envs([("GO111MODULE", "off"), ("CGO_ENABLED", "0"), ("GOFLAGS", ""), ("GOTOOLCHAIN", "local")]);
        go
    }
}

fn libraries(sources: &Sources) -> Result<PathBuf> {
    let installed = sources.root.join(GOCODE);
    if installed.join(SIMULATOR).is_dir() {
        return Ok(installed);
    }
    let unpack = |draft: &Draft| apt::unpack(&LIBRARIES, &sources.path, draft);
    let entry =
        sources.cache.fill("debian-govmomi", |entry| entry.join(GOCODE).join(SIMULATOR).is_dir(), unpack);
    Ok(entry.context("get Debian's govmomi")?.join(GOCODE))
}

/// Debian's Go is preferred to conda-forge's, which brings a C compiler along and takes twice as long.
fn toolchain(sources: &Sources) -> Result<PathBuf> {
    let present = find(&sources.path, "go").or_else(|| sources.cache.find("conda-go", "go"));
    if let Some(go) = present {
        return Ok(go);
    }
    let from_debian = sources.cache.install("debian-go", "go", |draft| {
        apt::unpack(&["golang-go"], &sources.path, draft)?;
        Ok(std::os::unix::fs::symlink("usr/bin", draft.directory.join("bin"))?)
    });
    from_debian.or_else(|from_debian| {
        conda::create("conda-go", "go-nocgo", "go", &sources.path, &sources.cache).map_err(|from_conda| {
            anyhow!("go is not on PATH, and could not be installed from Debian ({from_debian:#}) or conda-forge ({from_conda:#})")
        })
    })
}
