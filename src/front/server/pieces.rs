//! The bytes of a reply, in pieces that other replies may share.

use std::io::IoSlice;
use std::sync::Arc;

use bytes::{Buf, Bytes};

/// A clone copies no text, and is read from its own position.
#[derive(Clone, Default)]
pub struct Pieces {
    /// What is left of the piece that is being read. It is empty only at the end.
    current: Bytes,
    /// None of them is empty. A text of one piece needs no list.
    all: Option<Arc<[Bytes]>>,
    /// The position in `all` of the piece after `current`.
    next: usize,
    remaining: usize,
}

impl Pieces {
    /// Goes through what has not been read.
    pub fn iter(&self) -> impl Iterator<Item = &Bytes> {
        let current = Some(&self.current).filter(|piece| !piece.is_empty());
        current.into_iter().chain(self.later())
    }

    fn later(&self) -> &[Bytes] {
        self.all.as_deref().and_then(|all| all.get(self.next..)).unwrap_or_default()
    }

    /// Copies the text into one piece.
    pub fn join(mut self) -> Bytes {
        self.copy_to_bytes(self.remaining)
    }

    /// The same text, with more before it and after it.
    pub fn between(&self, before: impl Into<Bytes>, after: impl Into<Bytes>) -> Self {
        [before.into()].into_iter().chain(self.iter().cloned()).chain([after.into()]).collect()
    }
}

impl<T: Into<Bytes>> From<T> for Pieces {
    fn from(text: T) -> Self {
        let current = text.into();
        Self { remaining: current.len(), current, all: None, next: 0 }
    }
}

impl FromIterator<Bytes> for Pieces {
    fn from_iter<I: IntoIterator<Item = Bytes>>(pieces: I) -> Self {
        let all: Arc<[Bytes]> = pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
        Self {
            current: all.first().cloned().unwrap_or_default(),
            remaining: all.iter().map(Bytes::len).sum(),
            all: Some(all),
            next: 1,
        }
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        &self.current
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let mut filled = 0;
        for (slice, piece) in slices.iter_mut().zip(self.iter()) {
            *slice = IoSlice::new(piece);
            filled += 1;
        }
        filled
    }

    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while count >= self.current.len()
            && let Some(following) = self.later().first().cloned()
        {
            count -= self.current.len();
            self.current = following;
            self.next += 1;
        }
        self.current.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_steps_read_the_joined_text(texts in vec(vec(any::<u8>(), 0..4), 0..8), steps in vec(0..6usize, 0..8)) {
            let mut expected = texts.concat();
            let mut pieces = Pieces::from_iter(texts.into_iter().map(Bytes::from));
            for step in steps {
                let step = step.min(expected.len());
                pieces.advance(step);
                expected.drain(..step);
                let mut slices = [IoSlice::new(&[]); 8];
                let filled = pieces.chunks_vectored(&mut slices);
                prop_assert!(slices[..filled].iter().flat_map(|slice| slice.iter()).eq(&expected));
                prop_assert_eq!(pieces.remaining(), expected.len());
                prop_assert_eq!(pieces.chunk().is_empty(), expected.is_empty());
            }
        }
    }
}
