//! A reply's body, kept in runs of a few dozen instances so that a change encodes and compresses one run anew.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use foldhash::HashMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::document::{self, Action, Format, Frame};
use super::encoding::Encoding;
use super::info::Info;
use super::member::{Identity, Member};

/// A run ends where a fingerprint says so, not at a position, so an insertion does not move the runs after it.
const USUAL_RUN: u64 = 64;
const LONGEST_RUN: usize = 256;
/// A new body starts with this many bytes more than the earlier one had.
const ROOM_TO_GROW: usize = 4 << 10;

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

/// One instance in a reply.
#[derive(Clone, Copy)]
pub enum Row<'a> {
    Present(&'a Member, Action),
    Deleted(&'a Identity),
}

impl<'a> Row<'a> {
    pub fn of(member: &'a Arc<Member>) -> Self {
        Self::Present(member, Action::Added)
    }

    fn app(self) -> &'a str {
        match self {
            Self::Present(member, _) => &member.summary.identity.app,
            Self::Deleted(identity) => &identity.app,
        }
    }

    fn fingerprint(self) -> u64 {
        match self {
            Self::Present(member, action) => member.summary.fingerprint ^ action as u64,
            Self::Deleted(identity) => xxh3_64(format!("{identity:?}").as_bytes()),
        }
    }

    fn record(self) -> (Info, Action) {
        match self {
            Self::Present(member, action) => (member.info(), action),
            Self::Deleted(identity) => (identity.info(), Action::Deleted),
        }
    }
}

/// A reply's body, with what the next rendering needs to copy the parts that did not change.
#[derive(Default)]
pub struct Rendering {
    pub body: Bytes,
    /// Where each run lies in the body, with the checksum of its text.
    runs: HashMap<u128, (Range<usize>, Crc)>,
}

impl Rendering {
    /// `rows` are grouped by application. `earlier`, of the same encoding, lends the runs that did not change.
    pub fn new(encoding: Encoding, frame: &Frame, rows: &[Row], mut earlier: Self) -> Self {
        let Encoding { format, gzip } = encoding;
        let mut body = Vec::with_capacity(earlier.body.len() + ROOM_TO_GROW);
        if gzip {
            body.extend(GZIP_HEADER);
        }
        let mut whole_checksum = append(&mut body, &frame.head(format), gzip);

        let mut runs = HashMap::default();
        let mut previous = None;
        let natural_runs = rows.chunk_by(|row, _| row.fingerprint() % USUAL_RUN != 0);
        for run in natural_runs.flat_map(|run| run.chunks(LONGEST_RUN)) {
            let key = key_of(previous, run);
            let start = body.len();
            let checksum = match earlier.runs.remove(&key) {
                Some((range, checksum)) => {
                    body.extend_from_slice(&earlier.body[range]);
                    checksum
                }
                None => append(&mut body, &text_of(format, previous, run), gzip),
            };
            whole_checksum.combine(&checksum);
            runs.insert(key, (start..body.len(), checksum));
            previous = run.last().map(|row| row.app());
        }

        let tail_checksum = append(&mut body, &frame.tail(format, !rows.is_empty()), gzip);
        whole_checksum.combine(&tail_checksum);
        if gzip {
            body.extend(EMPTY_LAST_BLOCK);
            body.extend(whole_checksum.sum().to_le_bytes());
            body.extend(whole_checksum.amount().to_le_bytes());
        }
        Self { body: body.into_boxed_slice().into(), runs }
    }
}

/// A hash of all that decides a run's text. `previous` is the application of the row before the run.
fn key_of(previous: Option<&str>, run: &[Row]) -> u128 {
    let continues_application = previous == run.first().map(|row| row.app());
    let mut key = Xxh3Default::new();
    key.update(&[previous.is_some().into(), continues_application.into()]);
    for row in run {
        key.update(&row.fingerprint().to_le_bytes());
    }
    key.digest128()
}

fn text_of<'a>(format: Format, mut previous: Option<&'a str>, run: &[Row<'a>]) -> String {
    let mut text = String::new();
    for row in run {
        let (info, action) = row.record();
        document::append(&mut text, format, previous, &info, action);
        previous = Some(row.app());
    }
    text
}

/// Appends text to a body, and gives the text's checksum if it is compressed.
///
/// Compressed text ends on a byte, in a block that is not the last, and refers to nothing before it. Such pieces
/// join into one gzip member, which is all that some clients read.
fn append(body: &mut Vec<u8>, text: &str, gzip: bool) -> Crc {
    let mut checksum = Crc::new();
    if gzip {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes()).expect("a vector takes any write");
        encoder.flush().expect("a vector takes any write");
        body.extend_from_slice(encoder.get_ref());
        checksum.update(text.as_bytes());
    } else {
        body.extend_from_slice(text.as_bytes());
    }
    checksum
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::super::member::members;
    use super::*;
    use crate::catalog::list::List;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    fn fleet(ids: impl Iterator<Item = u16> + Clone) -> Vec<Arc<Member>> {
        let application = |name: &str| {
            let instances = ids.clone().map(|id| listed(Instance::new(id.to_string(), "h", Some(1)))).collect();
            members(&name.into(), &[Arc::new(List::new(name.into(), 1, None, instances))], &[])
        };
        ["A", "B"].into_iter().flat_map(application).collect()
    }

    #[test]
    fn a_change_reuses_the_other_runs_and_gives_the_same_text() {
        let before = fleet(0..400);
        let after = fleet((0..400).filter(|id| *id != 7));
        let render = |format, gzip, members: &[Arc<Member>], earlier| {
            let frame = Frame::Applications { version: 1, hash_code: String::new() };
            Rendering::new(Encoding { format, gzip }, &frame, &Vec::from_iter(members.iter().map(Row::of)), earlier)
        };
        for format in [Format::Json, Format::Xml] {
            let first = render(format, true, &before, Rendering::default());
            let old_keys = Vec::from_iter(first.runs.keys().copied());
            let second = render(format, true, &after, first);
            let fresh = second.runs.keys().filter(|key| !old_keys.contains(key)).count();
            assert!(fresh <= 2 && second.runs.len() > 6, "{fresh} of {}", second.runs.len());
            let mut text = Vec::new();
            flate2::read::GzDecoder::new(&*second.body).read_to_end(&mut text).unwrap();
            assert!(text == render(format, false, &after, Rendering::default()).body);
        }
    }
}
