//! The reader against simulated replicas, for the faults that one real engine cannot show.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::locate::{LOG_FILE_BYTES, locate};
use super::pace::{MAX_SILENCE, PollPacer, Silence};
use crate::fuzz::build::{self, STREAM, TABLET};
use crate::rpc::Fetcher;
use crate::rpc::frame::{self, Call, PREFIX_BYTES};
use crate::settings::{Lsn, Scn};
use crate::wire::Input;
use crate::{Address, Error, Event, Operation, RedoReader, Settings, Stream, TypeNumbers, probe};

const RECYCLED: i32 = -4233;

/// Gives one group for each of the versions from 1 to `count`. Each holds a transaction with one row.
fn log(count: u64, row_bytes: usize) -> Vec<Vec<u8>> {
    let redo = build::redo(
        1,
        &build::mutation(TABLET, Operation::Insert, 1, &vec![b'x'; row_bytes]),
    );
    let mut running_checksum = 0;
    let entry = |version| build::entry(version, &build::block(version, 0, &[redo.clone(), build::commit()]));
    (1..=count)
        .map(|version| build::group(&mut running_checksum, &entry(version)))
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Recycled,
    /// After two groups, replies have a wrong RPC checksum.
    DamagedReplies,
}

/// A call that a simulated replica receives.
enum Request {
    Locate,
    Fetch(Lsn),
}

impl Request {
    fn parse(bytes: &[u8]) -> Option<Self> {
        if Input(bytes).be32()? == Call::Locate as u32 {
            return Some(Self::Locate);
        }
        let mut fields = Input(&bytes[usize::from(bytes[4])..]).envelope()?;
        let _version_and_stream = fields.take(9)?;
        Some(Self::Fetch(fields.be64()?))
    }
}

/// Starts a server that replies to each request with the frame that `answer` gives for its channel.
async fn listen(answer: impl Fn(u32, Request) -> Vec<u8> + Clone + Send + 'static) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address {
        host: "127.0.0.1".into(),
        port: listener.local_addr().unwrap().port(),
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, answer.clone()));
        }
    });
    address
}

async fn serve(mut socket: TcpStream, answer: impl Fn(u32, Request) -> Vec<u8>) -> std::io::Result<()> {
    loop {
        let mut prefix = [0; PREFIX_BYTES];
        socket.read_exact(&mut prefix).await?;
        let (channel, length) = frame::read_prefix(&prefix).unwrap();
        let mut request = vec![0; length];
        socket.read_exact(&mut request).await?;
        let reply = answer(channel, Request::parse(&request).unwrap());
        socket.write_all(&reply).await?;
    }
}

/// Serves one group for each fetch, and compresses every other one.
struct Replica {
    groups: Vec<Vec<u8>>,
    fault: Fault,
    groups_served: AtomicUsize,
}

impl Replica {
    async fn start(groups: Vec<Vec<u8>>, fault: Fault) -> (Address, Arc<Self>) {
        let replica = Arc::new(Self {
            groups,
            fault,
            groups_served: AtomicUsize::new(0),
        });
        let served = replica.clone();
        let address = listen(move |channel, request| served.answer(channel, request)).await;
        (address, replica)
    }

    fn answer(&self, channel: u32, request: Request) -> Vec<u8> {
        let code = if self.fault == Fault::Recycled { RECYCLED } else { 0 };
        let Request::Fetch(lsn) = request else {
            return build::frame(Call::Locate, channel, &build::locate_reply(code, 0), None);
        };
        let index = lsn as usize / self.groups[0].len();
        self.groups_served.fetch_max(index + 1, Ordering::Relaxed);

        let body = build::log_reply(code, lsn, self.groups.get(index).map_or(&[], Vec::as_slice));
        let mut frame = match index % 2 {
            0 => build::frame(Call::Fetch, channel, &body, None),
            _ => build::frame(
                Call::Fetch,
                channel,
                &lz4_flex::block::compress(&body),
                Some(body.len() as u32),
            ),
        };
        if self.fault == Fault::DamagedReplies && index >= 2 {
            *frame.last_mut().unwrap() ^= 1;
        }
        frame
    }
}

fn settings(replicas: Vec<Address>) -> Settings {
    Settings {
        tenant_id: 1,
        streams: vec![Stream { id: STREAM, replicas }],
        type_numbers: TypeNumbers::Seekdb,
        timeout: Duration::from_secs(60),
        memory_limit: 100_000,
    }
}

/// Gives the versions that are read until progress reaches `until`, and the error that came first, if any.
async fn read_versions(reader: &mut RedoReader, until: u64) -> (Vec<u64>, Option<Error>) {
    let mut versions = Vec::new();
    loop {
        match reader.next().await {
            Ok(Event::Transaction(transaction)) => versions.push(transaction.version()),
            Ok(Event::Progress { scn, .. }) if scn >= until => return (versions, None),
            Ok(Event::Progress { .. }) => {}
            Err(error) => return (versions, Some(error)),
        }
    }
}

#[tokio::test]
async fn replicas_are_tried_in_turn() {
    let mut replicas = Vec::new();
    for fault in [Fault::Recycled, Fault::DamagedReplies, Fault::None] {
        replicas.push(Replica::start(log(5, 10), fault).await.0);
    }
    let (versions, error) = read_versions(&mut RedoReader::start(settings(replicas), 1).unwrap(), 5).await;
    assert_eq!(versions, [2, 3, 4, 5], "{error:?}");
}

#[tokio::test]
async fn log_is_recycled_only_if_every_replica_reports_it() {
    let (recycled, _) = Replica::start(log(5, 10), Fault::Recycled).await;
    let (damaged, _) = Replica::start(log(5, 10), Fault::DamagedReplies).await;
    let error = probe(&settings(vec![recycled.clone()]), 7777).await.unwrap_err();
    assert!(
        matches!(&error, Error::Recycled(text) if text.contains("log stream 1 at SCN 7777")),
        "{error}"
    );

    let (versions, error) =
        read_versions(&mut RedoReader::start(settings(vec![recycled, damaged]), 0).unwrap(), 5).await;
    assert_eq!(versions, [1, 2]);
    assert!(
        matches!(&error, Some(Error::Unreachable(text)) if text.contains("wrong checksum")),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_corrupt_group_is_named_and_nothing_follows_it() {
    let mut groups = log(3, 10);
    let place = format!("log stream 1, LSN {}", groups[0].len());
    groups[1][120] ^= 1;
    let (address, _) = Replica::start(groups, Fault::None).await;
    let mut reader = RedoReader::start(settings(vec![address]), 0).unwrap();
    let (versions, error) = read_versions(&mut reader, 3).await;
    assert_eq!(versions, [1]);
    assert!(
        matches!(&error, Some(Error::Corrupt(text)) if text.contains(&place)),
        "{error:?}"
    );
    assert!(reader.next().await.is_err());
}

#[tokio::test]
async fn a_reader_stays_only_a_little_ahead_of_a_slow_caller() {
    let (address, replica) = Replica::start(log(40, 20_000), Fault::None).await;
    let mut slow = RedoReader::start(settings(vec![address]), 0).unwrap();
    // In the time that another reader takes to read the same log, the first could have read all of it.
    let (other_address, _) = Replica::start(log(40, 20_000), Fault::None).await;
    read_versions(&mut RedoReader::start(settings(vec![other_address]), 0).unwrap(), 40).await;
    assert!(replica.groups_served.load(Ordering::Relaxed) <= 3);
    assert_eq!(read_versions(&mut slow, 40).await.0, (1..=40).collect::<Vec<_>>());
}

/// Locates `after` on a replica whose first log file has been recycled, and whose other three begin in microsecond 7.
/// The replica refuses the first locate, as the server does for that microsecond, and answers the next with the last file.
async fn locate_among_files(after: Scn) -> Result<Option<Lsn>, Error> {
    const FIRST_SCNS: [Option<Scn>; 4] = [None, Some(7003), Some(7400), Some(7800)];
    let has_refused = Arc::new(AtomicBool::new(false));
    let address = listen(move |channel, request| match request {
        Request::Locate => {
            let body = if has_refused.swap(true, Ordering::Relaxed) {
                build::locate_reply(0, 3 * LOG_FILE_BYTES + 500)
            } else {
                build::locate_reply(RECYCLED, 0)
            };
            build::frame(Call::Locate, channel, &body, None)
        }
        Request::Fetch(lsn) => {
            let body = match FIRST_SCNS[(lsn / LOG_FILE_BYTES) as usize] {
                Some(scn) => build::log_reply(0, lsn, &build::group(&mut 0, &build::entry(scn, &[]))),
                None => build::log_reply(RECYCLED, lsn, &[]),
            };
            build::frame(Call::Fetch, channel, &body, None)
        }
    });
    let settings = settings(vec![address.await]);
    locate(&mut Fetcher::new(&settings, &settings.streams[0]), after).await
}

#[tokio::test]
async fn the_oldest_entry_is_found_when_its_microsecond_fills_several_files() {
    assert_eq!(locate_among_files(7003).await.unwrap(), Some(LOG_FILE_BYTES));
    assert_eq!(locate_among_files(7500).await.unwrap(), Some(2 * LOG_FILE_BYTES));
    assert!(matches!(locate_among_files(7002).await, Err(Error::Recycled(_))));
}

#[test]
fn polling_slows_down_when_no_transactions_come() {
    let start = Instant::now();
    let later = start + Duration::from_secs(10);
    let mut pace = PollPacer::new(start);
    assert_eq!(pace.interval(later), Duration::from_millis(150));
    pace.saw_transaction(later);
    assert_eq!(
        pace.interval(later + Duration::from_millis(20)),
        Duration::from_millis(4)
    );
}

#[test]
fn a_silent_log_leads_to_another_replica_and_then_to_an_error() {
    let start = Instant::now();
    let late = start + MAX_SILENCE + Duration::from_secs(1);
    let mut pace = PollPacer::new(start);
    assert_eq!(pace.saw_nothing(start), Silence::Normal);
    assert_eq!(
        pace.saw_nothing(start + Duration::from_secs(3)),
        Silence::TryNextReplica
    );
    assert_eq!(pace.saw_nothing(late), Silence::TooLong);
    pace.saw_log();
    assert_eq!(pace.saw_nothing(late), Silence::Normal);
}
