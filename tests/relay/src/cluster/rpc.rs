//! Answers the three calls that read the log, as one server of the cluster.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use super::bytes::{counted, envelope, i64_bytes, list, take_envelope, take_i64, take_varint, varint, varint32};
use super::engine_log::{FETCH, FETCH_MISSING, Frame};
use super::release::Release;
use super::state::{Shared, State, TENANT_ID};
use super::stream::{GROUP_HEADER_BYTES, Group};

const NOT_INITIALIZED: i32 = -4006;
const SYSTEM_ERROR: i32 = -4015;
const NO_SUCH_ENTRY: i32 = -4018;
/// A server gives this error both for recycled log and for a stream that it does not have.
const OUT_OF_LOWER_BOUND: i32 = -4233;
const NO_FEEDBACK: i32 = -1;
const FOLLOWER_IS_BEHIND: i32 = 0;
const LOG_IS_NOT_HERE: i32 = 1;
const MAX_REPLY_BYTES: usize = 24 << 20;
/// A follower that lags by this much knows that it is behind.
const OUT_OF_SYNC_LAG: Duration = Duration::from_secs(1);

pub fn serve(mut client: TcpStream, server: usize, shared: &Shared) -> io::Result<()> {
    client.set_nodelay(true)?;
    loop {
        let mut frame = Frame::read(&mut client)?;
        let mut state = shared.state();
        if state.is_closed || state.demands_tls || state.stopped_server == Some(server) {
            return Ok(());
        }
        let mut request = take_envelope(&mut &frame.body[..]);
        take_varint(&mut request);
        let fields = match frame.call {
            _ if frame.tenant_id != TENANT_ID => varint32(NOT_INITIALIZED),
            FETCH => fetch(request, server, &mut state),
            FETCH_MISSING => fetch_missing(request, server, &mut state),
            _ => locate(request, server, &mut state),
        };
        drop(state);
        let is_compressed = frame.call == FETCH && fields.len() > 1000;
        frame.body = [envelope(&[vec![0; 3]]), envelope(&[varint(1), fields])].concat();
        frame.write(is_compressed, &mut client)?;
    }
}

/// Returns the groups that the server has of a stream and how far its replica lags, if it has one.
fn replica_on(server: usize, stream: i64, state: &State) -> Option<(&[Group], Duration)> {
    let stream = state.streams.get(&stream).filter(|stream| !stream.is_down)?;
    let replica = stream.replicas.iter().find(|replica| replica.server == server)?;
    Some((stream.groups_on(replica), replica.lag))
}

fn locate(mut request: &[u8], server: usize, state: &mut State) -> Vec<u8> {
    take_varint(&mut request);
    let mut wanted = take_envelope(&mut request);
    let stream = take_i64(&mut wanted) as i64;
    let scn = take_varint(&mut wanted) / 1000 * 1000;
    let groups_early = state.random.usize(..=3);
    let (code, lsn) = match replica_on(server, stream, state) {
        None => (OUT_OF_LOWER_BOUND, 0),
        Some(([first, ..], _)) if first.scn > scn => (OUT_OF_LOWER_BOUND, 0),
        Some((groups, _)) => match groups.partition_point(|group| group.scn < scn) {
            index if index == groups.len() => (NO_SUCH_ENTRY, 0),
            index => (0, groups[index.saturating_sub(groups_early)].lsn),
        },
    };
    let located = envelope(&[varint32(code), i64_bytes(lsn), varint(scn)]);
    [varint32(0), list([located].into_iter())].concat()
}

#[derive(Default)]
struct LogReply {
    code: i32,
    detail: i32,
    feedback: Option<i32>,
    is_at_end: bool,
    data: Vec<u8>,
}

impl LogReply {
    fn write(self, stream: i64, lsn: u64) -> Vec<u8> {
        let fields = [
            varint32(self.code),
            varint32(self.detail),
            i64_bytes(stream as u64),
            varint32(self.feedback.unwrap_or(NO_FEEDBACK)),
            envelope(&[vec![self.is_at_end.into(), 0, 0, 0, 0, 0, 0]]),
            i64_bytes(lsn + self.data.len() as u64),
            varint(1),
            counted(&self.data),
        ];
        fields.concat()
    }
}

fn fetch(mut request: &[u8], server: usize, state: &mut State) -> Vec<u8> {
    let stream = take_i64(&mut request) as i64;
    let lsn = take_i64(&mut request);
    let [limit, client] = [(); 2].map(|()| take_varint(&mut request));
    state.contexts.insert((server, client, stream));
    let mut reply = LogReply::default();
    let has_log = |groups: &[Group]| groups.first().is_none_or(|first| first.lsn <= lsn);
    let is_refused = state.refused.contains(&(server, client, stream));
    match replica_on(server, stream, state).filter(|(groups, _)| has_log(groups) && !is_refused) {
        None => {
            state.refused.insert((server, client, stream));
            reply.code = OUT_OF_LOWER_BOUND;
            reply.feedback = Some(LOG_IS_NOT_HERE);
        }
        Some((groups, lag)) => {
            reply.is_at_end = true;
            for (index, group) in groups[groups.partition_point(|group| group.lsn < lsn)..]
                .iter()
                .enumerate()
            {
                reply.data.extend(&group.bytes);
                if (index > 0 && group.scn > limit) || reply.data.len() > MAX_REPLY_BYTES {
                    reply.is_at_end = false;
                    break;
                }
            }
            reply.feedback = Some(FOLLOWER_IS_BEHIND).filter(|_| reply.is_at_end && lag >= OUT_OF_SYNC_LAG);
        }
    }
    reply.write(stream, lsn)
}

fn fetch_missing(mut request: &[u8], server: usize, state: &mut State) -> Vec<u8> {
    let stream = take_i64(&mut request) as i64;
    let count = take_varint(&mut request) as usize;
    let lsns = Vec::from_iter((0..count).map(|_| take_i64(&mut take_envelope(&mut request))));
    let client = take_varint(&mut request);
    let answered = state.random.usize(1..=count);
    let groups = replica_on(server, stream, state).map_or(&[][..], |(groups, _)| groups);
    let entry_at = |lsn: &u64| {
        let index = groups.binary_search_by_key(lsn, |group| group.lsn + GROUP_HEADER_BYTES);
        Some(&groups[index.ok()?].bytes[GROUP_HEADER_BYTES as usize..])
    };
    let mut reply = LogReply::default();
    match lsns[..answered].iter().map(entry_at).collect::<Option<Vec<_>>>() {
        _ if !state.contexts.contains(&(server, client, stream)) => reply.detail = NO_SUCH_ENTRY,
        None if state.plan.release == Release::V4_2 => {
            reply.data = Vec::from_iter(lsns.iter().filter_map(entry_at)).concat()
        }
        None => reply.detail = OUT_OF_LOWER_BOUND,
        Some(entries) => reply.data = entries.concat(),
    }
    if reply.detail != 0 {
        reply.code = SYSTEM_ERROR;
    }
    state.count("fetches of missing entries");
    reply.write(stream, 0)
}
