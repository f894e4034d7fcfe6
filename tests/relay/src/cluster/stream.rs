//! One simulated log stream, and its replicas.

use std::time::{Duration, Instant};

use super::bytes::crc;
use super::records::header;
use super::release::Release;

pub const GROUP_HEADER_BYTES: u64 = 56;

/// A group with one entry.
pub struct Group {
    pub lsn: u64,
    pub scn: u64,
    pub bytes: Vec<u8>,
    written_at: Instant,
}

#[derive(Clone)]
pub struct Replica {
    pub server: usize,
    /// How long a group takes to reach the replica.
    pub lag: Duration,
    /// The replica has recycled the groups before this index.
    pub first_group: usize,
}

pub struct LogStream {
    pub groups: Vec<Group>,
    pub end_lsn: u64,
    running_checksum: u32,
    /// The SCN of the last entry, or that of the stream's creation if it has none.
    pub last_scn: u64,
    pub create_scn: u64,
    /// The stream takes no more tablets, and ends once it has no transaction left.
    pub is_dropping: bool,
    pub ended_at: Option<u64>,
    /// The first is the leader.
    pub replicas: Vec<Replica>,
    /// The groups that are written in this time can be fetched only at its end, as if the stream had no leader.
    pub election: Option<(Instant, Instant)>,
    /// No view lists the stream.
    pub is_hidden: bool,
}

impl LogStream {
    pub fn new(first_lsn: u64, create_scn: u64, servers: impl Iterator<Item = usize>) -> Self {
        let replica = |server| Replica {
            server,
            lag: Duration::ZERO,
            first_group: 0,
        };
        Self {
            groups: Vec::new(),
            end_lsn: first_lsn,
            running_checksum: 0,
            last_scn: create_scn,
            create_scn,
            is_dropping: false,
            ended_at: None,
            replicas: servers.map(replica).collect(),
            election: None,
            is_hidden: false,
        }
    }

    /// Appends an entry, and returns its LSN.
    pub fn write(&mut self, release: Release, scn: u64, body: &[u8]) -> u64 {
        assert!(scn > self.last_scn && self.ended_at.is_none());
        let checksum = u64::from(crc(0, body));
        let entry_header = header(release, 0x4C48, body.len(), &[scn, checksum]);
        let of_group = u64::from(crc(0, &checksum.to_le_bytes()));
        self.running_checksum = crc(self.running_checksum, &of_group.to_le_bytes());
        let lsn = self.end_lsn;
        let fields = [1, lsn, scn, self.running_checksum.into(), self.groups.len() as u64 + 1];
        let group_header = header(release, 0x4752, entry_header.len() + body.len(), &fields);
        let bytes = [&group_header, &entry_header, body].concat();
        self.end_lsn += bytes.len() as u64;
        self.last_scn = scn;
        self.groups.push(Group {
            lsn,
            scn,
            bytes,
            written_at: Instant::now(),
        });
        lsn + GROUP_HEADER_BYTES
    }

    /// Returns the groups that a replica has now.
    pub fn groups_on(&self, replica: &Replica) -> &[Group] {
        let now = Instant::now();
        let election = self.election.filter(|(_, end)| now < *end);
        let latest = election.map_or(now, |(start, _)| start);
        let kept = &self.groups[replica.first_group..];
        &kept[..kept.partition_point(|group| group.written_at + replica.lag <= latest)]
    }
}
