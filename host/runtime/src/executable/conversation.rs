//! Requests to one process, and its replies.
//!
//! A crash, silence, or a reply that breaks the protocol is a fault that may pass. The task then drops the process and
//! starts over from what was stored, exactly as after a crash of its own, so nothing is lost. Each reply repeats its
//! request's number, so one that is sent twice cannot be taken for the next.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tidewire_sdk::protocol::{self, Answer, Reply, Request};
use tidewire_sdk::{Error, Fault, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::child::{Child, Secrets};

/// For a process that has closed its output to end by itself, and for the end of its standard error to arrive.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Conversation {
    path: PathBuf,
    child: Child,
    requests: pipe::Sender,
    replies: pipe::Receiver,
    patience: Duration,
    secrets: Secrets,
    number: u64,
    frame: Vec<u8>,
}

enum Failure {
    Ended,
    Silent,
    Garbage(String),
}

impl Conversation {
    pub fn start(path: &Path, patience: Duration, secrets: Vec<String>) -> Result<Self> {
        let secrets = Secrets(secrets);
        let (child, requests, replies) = Child::spawn(path, secrets.clone()).map_err(|error| {
            Error::retry(
                format!("cannot start the plugin {}: {error}", path.display()),
                "Check that it is a program for this machine. A script must begin with #! and an interpreter that is \
                 installed, and be saved with no byte order mark and no CRLF",
            )
        })?;
        Ok(Self { path: path.to_owned(), child, requests, replies, patience, secrets, number: 0, frame: Vec::new() })
    }

    /// `read` says what is wrong with an answer that it cannot use.
    pub async fn ask<T>(
        &mut self,
        request: &Request<'_>,
        read: impl FnOnce(Answer<'_>) -> Result<T, String>,
    ) -> Result<T> {
        self.number += 1;
        protocol::pack(self.number, request, &mut self.frame).map_err(|why| {
            Error::stop(
                format!("a batch cannot go to the plugin {}: {why}", self.path.display()),
                "Leave the column out",
            )
        })?;
        let exchanged = timeout(self.patience, self.exchange()).await.unwrap_or(Err(Failure::Silent));
        match exchanged.and_then(|()| self.interpret(read).map_err(Failure::Garbage)) {
            Ok(outcome) => outcome,
            Err(failure) => Err(self.explain(failure).await),
        }
    }

    async fn exchange(&mut self) -> Result<(), Failure> {
        // What it wrote before it stopped reading says more than the broken pipe would.
        if self.requests.write_all(&self.frame).await.is_err_and(|error| error.kind() != ErrorKind::BrokenPipe) {
            return Err(Failure::Ended);
        }
        let mut header = [0; 4];
        self.replies.read_exact(&mut header).await.map_err(|_| Failure::Ended)?;
        let length = protocol::body_length(header).map_err(Failure::Garbage)?;
        protocol::reuse(&mut self.frame);
        let read = (&mut self.replies).take(length).read_to_end(&mut self.frame).await;
        read.ok().filter(|&count| count as u64 == length).map(drop).ok_or(Failure::Ended)
    }

    fn interpret<T>(&self, read: impl FnOnce(Answer<'_>) -> Result<T, String>) -> Result<Result<T>, String> {
        let hide = |Fault { cause, remedy }| Fault::new(self.secrets.hide(&cause), self.secrets.hide(&remedy));
        match protocol::unpack(&self.frame)? {
            (number, _) if number != self.number => {
                Err(format!("it answered request {number} when asked {}", self.number))
            }
            (_, Reply::Ok(mut answer)) => {
                answer.findings.iter_mut().for_each(|finding| finding.message = self.secrets.hide(&finding.message));
                answer.rejects.iter_mut().for_each(|reject| reject.fault = hide(reject.fault.clone()));
                read(*answer).map(Ok)
            }
            (_, Reply::Retry(fault)) => Ok(Err(Error::Retry(hide(fault)))),
            (_, Reply::Stop(fault)) => Ok(Err(Error::Stop(hide(fault)))),
        }
    }

    async fn explain(&mut self, failure: Failure) -> Error {
        if matches!(failure, Failure::Ended) {
            let _ = timeout(LAST_WORDS, self.child.fell_silent.raised()).await;
        }
        let status = self.child.kill().map(|status| format!(" with {status}")).unwrap_or_default();
        let _ = timeout(LAST_WORDS, self.child.fell_silent.raised()).await;
        let (what, remedy) = match failure {
            Failure::Ended => (format!("ended{status}"), "If it lasts, mend the plugin"),
            Failure::Silent => (
                format!("did not answer within {:?}", self.patience),
                "Have it flush each reply. If it is only slow, raise the worker's plugin.timeout.ms",
            ),
            Failure::Garbage(why) => (
                format!("broke the protocol: {}", self.secrets.hide(&why)),
                "Mend the plugin. It may write only replies to its standard output",
            ),
        };
        let output = Some(self.child.last_lines()).filter(|lines| !lines.is_empty());
        let output = output.map(|lines| format!(". Its standard error ends:\n{lines}")).unwrap_or_default();
        Error::retry(format!("the plugin {} {what}", self.path.display()), format!("{remedy}{output}"))
    }
}
