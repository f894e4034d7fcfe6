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
use tokio::time::{sleep, timeout};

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
    /// No frame.
    Garbage(String),
    /// A frame that is no answer to the request.
    Misshapen(String),
}

impl Conversation {
    pub fn start(path: &Path, patience: Duration, secrets: Vec<String>) -> Result<Self> {
        let secrets = Secrets::new(&secrets);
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
        let exchanged = tokio::select! {
            biased;
            exchanged = exchange(&mut self.requests, &mut self.replies, &mut self.frame) => exchanged,
            // What it has started can keep its output open.
            () = self.child.ended() => Err(Failure::Ended),
            () = sleep(self.patience) => Err(Failure::Silent),
        };
        match exchanged.and_then(|()| self.interpret(read).map_err(Failure::Misshapen)) {
            Ok(outcome) => outcome,
            Err(failure) => Err(self.explain(request.name(), failure).await),
        }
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
                answer.progress = answer.progress.take().filter(|progress| !self.secrets.are_in(&progress.to_string()));
                read(*answer).map(Ok)
            }
            (_, Reply::Retry(fault)) => Ok(Err(Error::Retry(hide(fault)))),
            (_, Reply::Stop(fault)) => Ok(Err(Error::Stop(hide(fault)))),
        }
    }

    async fn explain(&mut self, request: &str, failure: Failure) -> Error {
        if matches!(failure, Failure::Ended) {
            let _ = timeout(LAST_WORDS, self.child.fell_silent.raised()).await;
        }
        let status = self.child.kill().map(|status| format!(" with {status}")).unwrap_or_default();
        let _ = timeout(LAST_WORDS, self.child.fell_silent.raised()).await;
        let (what, remedy) = match failure {
            Failure::Ended => (format!("ended{status}"), "If it lasts, mend the plugin"),
            Failure::Silent if request == "describe" => (
                format!("did not describe itself within {:?}", self.patience),
                "Have it flush each reply, and put off slow work until open",
            ),
            Failure::Misshapen(why) => (
                format!("broke the protocol in its reply to {request}: {}", self.secrets.hide(&why)),
                "Mend the plugin. docs/protocol.md has the shape of each reply",
            ),
            Failure::Silent => (
                format!("did not answer {request} within {:?}", self.patience),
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

/// Sends `frame`, and leaves the reply's body in it.
async fn exchange(
    requests: &mut pipe::Sender,
    replies: &mut pipe::Receiver,
    frame: &mut Vec<u8>,
) -> Result<(), Failure> {
    // What it wrote before it stopped reading says more than the broken pipe would.
    if requests.write_all(frame).await.is_err_and(|error| error.kind() != ErrorKind::BrokenPipe) {
        return Err(Failure::Ended);
    }
    let mut head = [0; 5];
    replies.read_exact(&mut head).await.map_err(|_| Failure::Ended)?;
    let [header @ .., first] = head;
    let length = protocol::body_length(header).map_err(Failure::Garbage)?;
    if length == 0 || !protocol::begins_body(first) {
        return Err(Failure::Garbage(format!("\"{}\" begins no frame", head.escape_ascii())));
    }
    protocol::reuse(frame);
    frame.push(first);
    let read = replies.take(length - 1).read_to_end(frame).await;
    read.ok().filter(|_| frame.len() as u64 == length).map(drop).ok_or(Failure::Ended)
}
