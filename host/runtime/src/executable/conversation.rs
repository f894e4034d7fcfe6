//! Requests to one process, and its replies.
//!
//! A crash, silence, or a reply that breaks the protocol is a fault that may pass. The task then drops the process and
//! starts over from what was stored, exactly as after a crash of its own, so nothing is lost. Each reply repeats its
//! request's number, so one that is sent twice cannot be taken for the next.

use std::borrow::Borrow;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join;
use tidewire_sdk::protocol::{self, Answer, Reply, Request};
use tidewire_sdk::{Error, Fault, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

use super::child::Child;
use super::secrets::Secrets;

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
    sent: Vec<u8>,
    received: Vec<u8>,
}

enum Failure {
    Ended,
    Silent,
    /// No frame.
    Garbage(String),
    /// A frame that is no answer to the request.
    Misshapen(String),
    /// The plugin's own, or one that keeps a request from it.
    Told(Error),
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
        Ok(Self {
            path: path.to_owned(),
            child,
            requests,
            replies,
            patience,
            secrets,
            number: 0,
            sent: Vec::new(),
            received: Vec::new(),
        })
    }

    /// `read` says what is wrong with an answer that it cannot use.
    pub async fn ask<T>(
        &mut self,
        request: &Request<'_>,
        read: impl FnOnce(Answer<'_>) -> Result<T, String>,
    ) -> Result<T> {
        let (mut read, mut made) = (Some(read), None);
        let read = |answer: Answer<'_>| {
            made = read.take().map(|read| read(answer)).transpose()?;
            Ok(())
        };
        self.ask_all(std::iter::once(request), read).await?;
        made.ok_or_else(|| Error::stop("a request had no answer", "Report this"))
    }

    /// Sends each without waiting for the answers to those before, so that both sides work at once.
    pub async fn ask_all<'r>(
        &mut self,
        all: impl ExactSizeIterator<Item = impl Borrow<Request<'r>>>,
        mut read: impl FnMut(Answer<'_>) -> Result<(), String>,
    ) -> Result<()> {
        let Self { path, child, requests, replies, secrets, sent, received, .. } = self;
        let (numbers, mut name) = (self.number + 1..self.number + 1 + all.len() as u64, "");
        self.number = numbers.end - 1;
        let send = async {
            for (number, request) in numbers.clone().zip(all) {
                name = request.borrow().name();
                protocol::pack(number, request.borrow(), sent).map_err(|why| {
                    let cause = format!("a batch cannot go to the plugin {}: {why}", path.display());
                    Failure::Told(Error::stop(cause, "Leave the column out"))
                })?;
                // What it wrote before it stopped reading says more than the broken pipe would.
                if requests.write_all(sent).await.is_err_and(|error| error.kind() != ErrorKind::BrokenPipe) {
                    return Err(Failure::Ended);
                }
            }
            Ok(())
        };
        let receive = async {
            for number in numbers.clone() {
                receive(replies, received).await?;
                interpret(received, number, secrets, &mut read)?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            biased;
            exchanged = try_join(send, receive) => exchanged.map(drop),
            // What it has started can keep its output open.
            () = child.ended() => Err(Failure::Ended),
            () = sleep(self.patience) => Err(Failure::Silent),
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.explain(name, failure).await),
        }
    }

    async fn explain(&mut self, request: &str, failure: Failure) -> Error {
        if let Failure::Told(error) = failure {
            return error;
        }
        if matches!(failure, Failure::Ended) {
            let _ = timeout(LAST_WORDS, self.child.fell_silent.raised()).await;
        }
        let status = self.child.kill().map(|status| format!(" with {status}")).unwrap_or_default();
        let _ = timeout(LAST_WORDS, self.child.fell_silent.raised()).await;
        let (what, remedy) = match failure {
            Failure::Ended | Failure::Told(_) => (format!("ended{status}"), "If it lasts, mend the plugin"),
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

fn interpret(
    frame: &[u8],
    asked: u64,
    secrets: &Secrets,
    read: impl FnOnce(Answer<'_>) -> Result<(), String>,
) -> Result<(), Failure> {
    let hide = |Fault { cause, remedy }| Fault::new(secrets.hide(&cause), secrets.hide(&remedy));
    match protocol::unpack(frame).map_err(Failure::Misshapen)? {
        (number, _) if number != asked => {
            Err(Failure::Misshapen(format!("it answered request {number} when asked {asked}")))
        }
        (_, Reply::Ok(mut answer)) => {
            answer.findings.iter_mut().for_each(|finding| finding.message = secrets.hide(&finding.message));
            answer.rejects.iter_mut().for_each(|reject| reject.fault = hide(reject.fault.clone()));
            answer.progress = answer.progress.take().filter(|progress| !secrets.are_in(&progress.to_string()));
            read(*answer).map_err(Failure::Misshapen)
        }
        (_, Reply::Retry(fault)) => Err(Failure::Told(Error::Retry(hide(fault)))),
        (_, Reply::Stop(fault)) => Err(Failure::Told(Error::Stop(hide(fault)))),
    }
}

/// Leaves a reply's body in `frame`.
async fn receive(replies: &mut pipe::Receiver, frame: &mut Vec<u8>) -> Result<(), Failure> {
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
