//! `cargo xtask test`.
//!
//! Every cargo command here selects the whole workspace. Cargo then gives the dependencies the same features each time,
//! and builds them only once.

use std::process::Command;
use std::{env, thread};

use anyhow::{Result, ensure};
use tidewire_testbed::{Servers, check_browser, check_prerequisites, mypy, preinstall, ruff};

use crate::cargo::{self, cargo};
use crate::test_targets::TestTargets;
use crate::weakenings;

const CARGO_TEST: [&str; 4] = ["test", "--workspace", "--locked", "--no-fail-fast"];

#[derive(Clone, Copy, PartialEq)]
pub enum Suite {
    /// The tests that CI runs.
    Default,
    /// The default suite, the tests that are marked `#[ignore]`, the weakened redo readers, and more chaos runs.
    Full,
}

/// Runs the lints, the unit tests, the doc tests, and each integration test target that needs no server.
pub fn run_quick(filter: Option<&str>) -> Result<()> {
    check_prerequisites()?;
    if filter.is_none() {
        lint_rust()?;
        lint_python()?;
    }
    let targets = TestTargets::of_workspace()?;
    let mut tests = cargo(&CARGO_TEST);
    tests.args(["--lib", "--bins"]);
    for name in &targets.without_servers {
        tests.args(["--test", name]);
    }
    cargo::run(tests.arg("--").args(filter))?;
    cargo::run(cargo(&CARGO_TEST).args(["--doc", "--"]).args(filter))?;
    println!(
        "These test targets need servers, and were not run: {}. `cargo xtask test` runs them.",
        targets.with_servers.join(", ")
    );
    Ok(())
}

/// Runs the lints, the tests and the chaos runs of `suite`. With a `filter`, it runs only the tests whose names have it.
pub fn run(suite: Suite, filter: Option<&str>) -> Result<()> {
    check_prerequisites()?;
    if filter.is_some() {
        return run_tests(suite, filter);
    }
    check_browser()?;
    thread::scope(|scope| {
        scope.spawn(preinstall);
        lint_rust()?;
        lint_python()
    })?;
    run_tests(suite, None)?;
    if suite == Suite::Full {
        weakenings::run()?;
    }
    run_chaos(suite)
}

fn lint_rust() -> Result<()> {
    cargo::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    cargo::run(&mut cargo(&[
        "clippy",
        "--workspace",
        "--all-targets",
        "--locked",
        "--",
        "--deny",
        "warnings",
    ]))
}

fn lint_python() -> Result<()> {
    cargo::run(ruff()?.args(["check", "--no-cache"]))?;
    cargo::run(ruff()?.args(["format", "--no-cache", "--check"]))?;
    // The package msgpack has no type annotations.
    cargo::run(mypy()?.args(["--strict", "--disable-error-code=import-not-found", "examples/python"]))
}

fn run_tests(suite: Suite, filter: Option<&str>) -> Result<()> {
    let servers = start_servers_while_building()?;
    let mut tests = cargo(&CARGO_TEST);
    tests.envs(servers.endpoints.variables());
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // A system test spends half of its time waiting, so a small machine gets more threads than it has cores.
        let threads = thread::available_parallelism()?.get().clamp(4, 16);
        tests.env("RUST_TEST_THREADS", threads.to_string());
    }
    tests.arg("--").args(filter);
    if suite == Suite::Full {
        tests.arg("--include-ignored");
    }
    cargo::run(&mut tests)
}

/// Builds all targets, because the tests also run other packages' programs, and starts the shared servers meanwhile.
fn start_servers_while_building() -> Result<Servers> {
    thread::scope(|scope| {
        let build = scope.spawn(|| cargo::run(&mut cargo(&["build", "--workspace", "--locked", "--all-targets"])));
        // A server is killed when the thread that started it ends, so the calling thread must start them.
        let servers = Servers::start();
        build.join().expect("running cargo does not panic")?;
        servers
    })
}

fn run_chaos(suite: Suite) -> Result<()> {
    cargo::run(chaos()?.arg("--minutes=1"))?;
    if suite == Suite::Full {
        cargo::run(chaos()?.args(["--minutes=1", "--log=binlog"]))?;
        cargo::run(chaos()?.args(["--minutes=1", "--log=cluster"]))?;
        expect_audit_failure(
            "source",
            &["a gap or a wrong before image", "a duplicate", "and first differs at"],
        )?;
        expect_audit_failure("skip", &["a gap or a wrong before image", "and first differs at"])?;
        expect_audit_failure("sink", &["is not the source's"])?;
    }
    Ok(())
}

fn chaos() -> Result<Command> {
    let mut command = Command::new(cargo::target()?.join("debug/tidewire-chaos"));
    command.arg("--seed=2");
    Ok(command)
}

/// Runs chaos with one guarantee turned off, and checks that the audit fails with one of `expected_errors`.
fn expect_audit_failure(sabotage: &str, expected_errors: &[&str]) -> Result<()> {
    let output = chaos()?
        .args([
            "--minutes=2",
            "--fault=kill-worker,delay-target-commit",
            "--sabotage",
            sabotage,
        ])
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let is_caught = !output.status.success() && expected_errors.iter().any(|expected| errors.contains(expected));
    ensure!(is_caught, "the audit missed --sabotage {sabotage}:\n{errors}");
    println!("The audit caught --sabotage {sabotage}.");
    Ok(())
}
