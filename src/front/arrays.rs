//! JSON arrays of instances. Each run's text is kept with the run, so a change renders only the run that it touched,
//! and all readers of all versions share the rest.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::server::pieces::Pieces;
use crate::blocking::COMPUTE;
use crate::locked;
use crate::node::{Filter, Instances, Listed, Run};

/// A run keeps its text in this many shapes of one type, the latest ones.
const MAX_SHAPES: usize = 3;
/// Finding a run's text takes the serving thread too long for more runs than this.
const RUNS_IN_PLACE: usize = 500;

/// Callers choose the filters, and each filter has runs of its own. Their texts are kept up to this many bytes in all.
static ROOM_FOR_FILTERS: Semaphore = Semaphore::const_new(16 << 20);

/// How a front end shows an instance. A value holds all that the text depends on, apart from the instance.
pub trait Shape: Clone + PartialEq + Send + Sync + 'static {
    /// The serving thread can render this many instances without holding up other requests.
    const IN_PLACE: usize = 100;

    /// Appends one JSON value, or nothing to leave the instance out.
    fn write(&self, listed: &Listed, text: &mut Vec<u8>);
}

/// A run's texts. The lock is held while one is rendered, so that it is rendered once.
struct Kept<S>(Mutex<Vec<Text<S>>>);

struct Text<S> {
    shape: S,
    bytes: Bytes,
    _room: Option<SemaphorePermit<'static>>,
}

impl<S> Default for Kept<S> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// Gives one array of all the lists' instances, which have passed `filter`. Much work is done on another thread.
pub async fn array<S: Shape>(lists: Vec<(S, Instances)>, filter: &Filter) -> Pieces {
    if is_little_work(&lists) {
        return render(&lists, filter);
    }
    let filter = filter.clone();
    COMPUTE.run(move || render(&lists, &filter)).await
}

fn is_little_work<S: Shape>(lists: &[(S, Instances)]) -> bool {
    let mut runs = 0;
    let mut to_render = 0;
    for (shape, instances) in lists {
        for run in instances.runs() {
            // The serving thread must not wait for another thread's rendering.
            let Ok(kept) = run.attachment::<Kept<S>>().0.try_lock() else { return false };
            if kept.iter().all(|text| text.shape != *shape) {
                to_render += run.items().len();
            }
            runs += 1;
            if runs > RUNS_IN_PLACE || to_render > S::IN_PLACE {
                return false;
            }
        }
    }
    true
}

/// The same as [`array`], on the calling thread.
pub fn render<S: Shape>(lists: &[(S, Instances)], filter: &Filter) -> Pieces {
    let is_filtered = *filter != Filter { all: filter.all, tag_rule: filter.tag_rule, ..Filter::default() };
    let mut pieces = vec![Bytes::from_static(b"[")];
    for (shape, instances) in lists {
        pieces.extend(instances.runs().map(|run| text_of(shape, run, is_filtered)).filter(|text| !text.is_empty()));
    }
    if let [_, .., last] = &mut pieces[..] {
        *last = last.slice(..last.len() - ",".len());
    }
    pieces.push(Bytes::from_static(b"]"));
    pieces.into_iter().collect()
}

fn text_of<S: Shape>(shape: &S, run: &Run<Arc<Listed>>, is_filtered: bool) -> Bytes {
    let mut kept = locked(&run.attachment::<Kept<S>>().0);
    if let Some(text) = kept.iter().find(|text| text.shape == *shape) {
        return text.bytes.clone();
    }
    let mut written = Vec::new();
    write_each(shape, run.items().iter(), &mut written);
    // A copy of the exact size leaves no gaps between the texts that stay in memory.
    let bytes = Bytes::copy_from_slice(&written);
    let mut room = None;
    if is_filtered {
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let Ok(permit) = ROOM_FOR_FILTERS.try_acquire_many(length) else { return bytes };
        room = Some(permit);
    }
    kept.truncate(MAX_SHAPES - 1);
    kept.reserve_exact(1);
    kept.insert(0, Text { shape: shape.clone(), bytes: bytes.clone(), _room: room });
    bytes
}

/// Appends an array that shares nothing, which is the cheaper kind for a short list.
pub fn write_whole(shape: &impl Shape, instances: &Instances, text: &mut Vec<u8>) {
    text.push(b'[');
    write_each(shape, instances.iter(), text);
    text.pop_if(|last| *last == b',');
    text.push(b']');
}

/// Puts a comma after each value.
fn write_each<'a>(shape: &impl Shape, instances: impl Iterator<Item = &'a Arc<Listed>>, text: &mut Vec<u8>) {
    for listed in instances {
        let start = text.len();
        shape.write(listed, text);
        if text.len() > start {
            text.push(b',');
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;
    use crate::catalog::list::tests::listed;
    use crate::model::Instance;

    /// Shows the ports from this one on.
    #[derive(Clone, PartialEq)]
    struct PortsFrom(u16);

    impl Shape for PortsFrom {
        fn write(&self, listed: &Listed, text: &mut Vec<u8>) {
            if let Some(port) = listed.instance.port.filter(|port| *port >= self.0) {
                text.extend(port.to_string().bytes());
            }
        }
    }

    fn twenty() -> Instances {
        (10..30).map(|port| listed(Instance::new(port.to_string(), "h", Some(port)))).collect()
    }

    #[test]
    fn instances_that_are_left_out_leave_no_comma() {
        let instances = twenty();
        for first in 10..=30 {
            let expected = serde_json::to_vec(&Vec::from_iter(first..30)).unwrap();
            let mut pieces = render(
                &[(PortsFrom(first), instances.clone()), (PortsFrom(30), instances.clone())],
                &Filter::default(),
            );
            assert_eq!(pieces.copy_to_bytes(pieces.remaining()), expected);
            let mut whole = Vec::new();
            write_whole(&PortsFrom(first), &instances, &mut whole);
            assert_eq!(whole, expected);
        }
    }

    #[test]
    fn a_change_shares_the_text_of_the_other_runs() {
        let before = twenty();
        let after = before.updated([((None, "15"), None)]);
        let [old, new] =
            [&before, &after].map(|instances| render(&[(PortsFrom(0), instances.clone())], &Filter::default()));
        let texts = new.iter().filter(|piece| piece.len() > 1);
        assert_eq!(texts.filter(|piece| old.iter().all(|known| known.as_ptr() != piece.as_ptr())).count(), 1);
    }
}
