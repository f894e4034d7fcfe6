//! A plugin's process, which never outlives its owner.
//!
//! It runs in a process group of its own, which whatever it starts inherits. The group's leader is a shell that waits
//! for the end of a pipe from this process, and then kills the group, and any that the plugin leads. The kernel
//! closes that pipe however this process dies, so neither a SIGKILL here nor a plugin that hangs can leave one behind.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal::SIGKILL, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use tokio::net::unix::pipe;

use super::secrets::Secrets;
use crate::threads::{Signal, lock};

const LINES_KEPT: usize = 30;
const LINE_BYTES: u64 = 64 << 10;
const SHOWN_CHARACTERS: usize = 500;

pub struct Child {
    guard: std::process::Child,
    process: Option<std::process::Child>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    pub fell_silent: Signal,
}

impl Child {
    /// Also returns its standard input and output.
    pub fn spawn(path: &Path, secrets: Secrets) -> io::Result<(Self, pipe::Sender, pipe::Receiver)> {
        let mut guard = Command::new("/bin/sh");
        guard
            .args(["-c", "read id; read _; [ -z $id ] || kill -s KILL -- -$id $id; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let (last_lines, fell_silent) = Default::default();
        let mut child = Self { guard: guard.process_group(0).spawn()?, process: None, last_lines, fell_silent };

        let ((stdin, requests), (replies, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let (requests, replies) = (OwnedFd::from(requests), OwnedFd::from(replies));
        // So that a batch crosses in one write. A user's share of such pipes can run out, which only slows it.
        #[cfg(target_os = "linux")]
        for end in [&requests, &replies] {
            let _ = nix::fcntl::fcntl(end, nix::fcntl::F_SETPIPE_SZ(512 << 10));
        }
        let group = child.guard.id() as i32;
        let process = Command::new(path).stdin(stdin).stdout(stdout).stderr(stderr).process_group(group).spawn()?;
        let id = child.process.insert(process).id();
        child.guard.stdin.iter_mut().try_for_each(|guard| writeln!(guard, "{id}"))?;
        child.follow(path, errors, secrets)?;
        Ok((child, pipe::Sender::from_owned_fd(requests)?, pipe::Receiver::from_owned_fd(replies)?))
    }

    /// Logs what it writes to its standard error, and keeps the end.
    fn follow(&self, path: &Path, errors: io::PipeReader, secrets: Secrets) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (last_lines, fell_silent, span) =
            (self.last_lines.clone(), self.fell_silent.clone(), tracing::Span::current());
        let work = move || {
            let (_span, mut errors, mut line) = (span.entered(), BufReader::new(errors), Vec::new());
            while (&mut errors).take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                let shown = format!("{:.SHOWN_CHARACTERS$}", secrets.hide(String::from_utf8_lossy(&line).trim_end()));
                tracing::info!("{name}: {shown}");
                let mut last_lines = lock(&last_lines);
                last_lines.push_back(shown);
                if last_lines.len() > LINES_KEPT {
                    last_lines.pop_front();
                }
                line.clear();
            }
            fell_silent.raise();
        };
        std::thread::Builder::new().name("plugin-stderr".into()).spawn(work).map(drop)
    }

    pub fn last_lines(&self) -> String {
        lock(&self.last_lines).make_contiguous().join("\n")
    }

    /// It is not waited for, so its id stays its own.
    pub async fn ended(&self) {
        let Some(id) = self.process.as_ref().map(|process| Pid::from_raw(process.id() as i32)) else { return };
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            if waitid(Id::Pid(id), flags) != Ok(WaitStatus::StillAlive) {
                return;
            }
        }
    }

    /// Returns how it ended, the first time.
    pub fn kill(&mut self) -> Option<ExitStatus> {
        // The guard has not been waited for, so its id is still this group's.
        let _ = killpg(Pid::from_raw(self.guard.id() as i32), SIGKILL);
        let mut process = self.process.take()?;
        // It may have made a group of its own, as `timeout` does.
        let _ = killpg(Pid::from_raw(process.id() as i32), SIGKILL);
        let _ = process.kill();
        process.wait().ok()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        let _ = self.guard.wait();
    }
}
