//! A reply's body, kept in runs of a few dozen instances so that a change encodes and compresses one run anew.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use foldhash::HashMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::document::{self, Action, Format, Frame};
use super::encoding::Encoding;
use super::info::Info;
use super::member::{Identity, Member};
use crate::front::server::pieces::Pieces;

/// A run ends where a fingerprint says so, not at a position, so an insertion does not move the runs after it.
const USUAL_RUN: u64 = 64;
const LONGEST_RUN: usize = 256;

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
            Self::Present(member, _) => member.app(),
            Self::Deleted(identity) => &identity.app,
        }
    }

    fn fingerprint(self) -> u64 {
        match self {
            Self::Present(member, action) => member.fingerprint ^ action as u64,
            Self::Deleted(identity) => BuildHasherDefault::<DefaultHasher>::new().hash_one(identity),
        }
    }

    fn record(self) -> (Info, Action) {
        match self {
            Self::Present(member, action) => (member.info(), action),
            Self::Deleted(identity) => (identity.info(), Action::Deleted),
        }
    }
}

/// A reply's body, with what the next rendering needs to share the parts that did not change.
#[derive(Default)]
pub struct Rendering {
    pub body: Pieces,
    runs: HashMap<u128, Piece>,
}

/// A part of a body.
struct Piece {
    bytes: Bytes,
    /// That of its text, if it is compressed.
    checksum: Crc,
}

impl Rendering {
    /// `rows` are grouped by application. `earlier`, of the same encoding, lends the runs that did not change.
    pub fn new(encoding: Encoding, frame: &Frame, rows: &[Row], mut earlier: Self) -> Self {
        let Encoding { format, gzip } = encoding;
        let mut encoder = Encoder::new(gzip);
        let mut body = Vec::new();
        if gzip {
            body.push(Bytes::from_static(&GZIP_HEADER));
        }
        let Piece { bytes: head, checksum: mut whole_checksum } = encoder.encode(&frame.head(format));
        body.push(head);

        let mut runs = HashMap::default();
        let mut previous = None;
        let natural_runs = rows.chunk_by(|row, _| row.fingerprint() % USUAL_RUN != 0);
        for run in natural_runs.flat_map(|run| run.chunks(LONGEST_RUN)) {
            let key = key_of(previous, run);
            let piece = earlier.runs.remove(&key).unwrap_or_else(|| encoder.encode(&text_of(format, previous, run)));
            body.push(piece.bytes.clone());
            whole_checksum.combine(&piece.checksum);
            runs.insert(key, piece);
            previous = run.last().map(|row| row.app());
        }

        let tail = encoder.encode(&frame.tail(format, !rows.is_empty()));
        body.push(tail.bytes);
        whole_checksum.combine(&tail.checksum);
        if gzip {
            let [sum, amount] = [whole_checksum.sum(), whole_checksum.amount()].map(u32::to_le_bytes);
            body.push([&EMPTY_LAST_BLOCK[..], &sum, &amount].concat().into());
        }
        Self { body: body.into_iter().collect(), runs }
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

/// Makes the pieces of one body. It has a compressor if they are to be compressed.
struct Encoder(Option<DeflateEncoder<Vec<u8>>>);

impl Encoder {
    fn new(gzip: bool) -> Self {
        Self(gzip.then(|| DeflateEncoder::new(Vec::new(), Compression::default())))
    }

    /// Compressed text ends on a byte, in a block that is not the last, and refers to nothing before it. Such pieces
    /// join into one gzip member, which is all that some clients read.
    fn encode(&mut self, text: &str) -> Piece {
        let mut checksum = Crc::new();
        let Some(compressor) = &mut self.0 else {
            return Piece { bytes: Bytes::copy_from_slice(text.as_bytes()), checksum };
        };
        compressor.write_all(text.as_bytes()).expect("a vector takes any write");
        compressor.flush().expect("a vector takes any write");
        let bytes = Bytes::copy_from_slice(compressor.get_ref());
        compressor.reset(Vec::new()).expect("a vector takes any write");
        checksum.update(text.as_bytes());
        Piece { bytes, checksum }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use bytes::Buf;

    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    fn fleet(ids: impl Iterator<Item = u16> + Clone) -> Vec<Arc<Member>> {
        let application = |name: &'static str| {
            let instances = ids.clone().map(|id| listed(Instance::new(id.to_string(), "h", Some(1))));
            instances.map(move |listed| Arc::new(Member::new(&name.into(), &name.into(), &listed)))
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
            flate2::read::GzDecoder::new(second.body.reader()).read_to_end(&mut text).unwrap();
            let plain = render(format, false, &after, Rendering::default()).body;
            assert!(plain.iter().flatten().eq(&text));
        }
    }
}
