//! A place where a front end keeps what it derives from the catalog's data.

use std::any::Any;
use std::sync::OnceLock;

/// Holds at most one value of each type, and drops them all with its owner.
///
/// A front end declares a private type, such as a rendered reply or a counter, so no two front ends can clash. The
/// value starts as its type's default and is filled through its own cells. Reading a value that exists takes no lock.
#[derive(Default)]
pub struct Attachments {
    first: OnceLock<Box<Link<dyn Any + Send + Sync>>>,
}

/// The values form a chain that only grows. The number of such types in the program bounds its length.
struct Link<T: ?Sized> {
    rest: Attachments,
    value: T,
}

impl Attachments {
    /// The value of type `T`. Every caller, on any thread, gets the same one.
    pub fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let mut chain = self;
        loop {
            let link = chain.first.get_or_init(|| Box::new(Link { rest: Self::default(), value: T::default() }));
            if let Some(value) = link.value.downcast_ref() {
                return value;
            }
            chain = &link.rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

    use super::*;

    #[test]
    fn threads_share_one_value_of_each_type() {
        let attachments = Attachments::default();
        std::thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| attachments.get::<AtomicU32>().fetch_add(1, Relaxed));
                threads.spawn(|| attachments.get::<AtomicU64>().fetch_add(10, Relaxed));
            }
        });
        assert_eq!(attachments.get::<AtomicU32>().load(Relaxed), 4);
        assert_eq!(attachments.get::<AtomicU64>().load(Relaxed), 40);
    }

    #[test]
    fn values_are_dropped_with_their_owner() {
        let attachments = Attachments::default();
        attachments.get::<AtomicU32>();
        let value = Arc::downgrade(attachments.get::<Arc<u8>>());
        assert!(value.upgrade().is_some());
        drop(attachments);
        assert!(value.upgrade().is_none());
    }
}
