//! Keeping a large reply from holding up the other connections of its thread.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio::task::coop;

/// The kernel would copy megabytes in one call.
const LONGEST_WRITE: usize = 512 << 10;
/// Tokio lets a task do 128 operations before others get their turn. This many bytes count as one.
const BYTES_PER_OPERATION: usize = LONGEST_WRITE / 128;

/// Writes the start of `slices`, and ends the task's turn if that was long.
pub fn write_in_turns(
    stream: Pin<&mut impl AsyncWrite>,
    context: &mut Context,
    slices: &[IoSlice],
) -> Poll<io::Result<usize>> {
    let written = match slices {
        [first, ..] if first.len() > LONGEST_WRITE => ready!(stream.poll_write(context, &first[..LONGEST_WRITE]))?,
        _ => ready!(stream.poll_write_vectored(context, &slices[..count_that_fit(slices)]))?,
    };
    for _ in 0..written / BYTES_PER_OPERATION {
        let Poll::Ready(operation) = coop::poll_proceed(context) else { break };
        operation.made_progress();
    }
    Poll::Ready(Ok(written))
}

fn count_that_fit(slices: &[IoSlice]) -> usize {
    let mut length = 0;
    for (count, slice) in slices.iter().enumerate() {
        length += slice.len();
        if length > LONGEST_WRITE {
            return count;
        }
    }
    slices.len()
}
