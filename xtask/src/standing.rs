//! `cargo xtask up` and `down`: servers that stay, owned by a keeper process.
//!
//! The keeper holds a lock for as long as it lives, and leaves when its listing is deleted. So nothing is
//! ever signalled by a remembered process id, which may since have gone to a stranger.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use tidewire_testbed::{Endpoints, Servers, check_prerequisites, wait_for};

const READY: &str = "ready";

fn lock_file() -> Result<File> {
    Ok(File::create(Endpoints::listing()?.with_extension("lock"))?)
}

pub fn up() -> Result<()> {
    check_prerequisites()?;
    if lock_file()?.try_lock().is_ok() {
        let mut keeper = Command::new(env::current_exe()?);
        keeper.arg("keep").process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let messages = BufReader::new(keeper.spawn()?.stderr.take().context("the keeper has no output")?);
        let ready = messages.lines().map_while(Result::ok).any(|line| {
            if line != READY {
                eprintln!("{line}");
            }
            line == READY
        });
        ensure!(ready, "the servers did not start");
    }
    print!("{}", wait_for("the servers", || Ok(fs::read_to_string(Endpoints::listing()?)?))?);
    Ok(())
}

pub fn keep() -> Result<()> {
    let lock = lock_file()?;
    lock.try_lock().context("the servers are already up")?;
    let servers = Servers::start()?;
    let listing = Endpoints::listing()?;
    let lines = servers.endpoints.variables().into_iter().map(|(name, value)| format!("{name}={value}\n"));
    fs::write(&listing, lines.collect::<String>())?;
    eprintln!("{READY}");
    while listing.exists() {
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

pub fn down() -> Result<()> {
    let listing = Endpoints::listing()?;
    wait_for("the servers to stop", || {
        // Again each time: servers that were still starting have not been listed yet.
        if listing.exists() {
            fs::remove_file(&listing)?;
        }
        Ok(lock_file()?.try_lock()?)
    })
}
