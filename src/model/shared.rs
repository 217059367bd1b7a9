//! Values that many instances have in common, such as a zone.

use std::fmt;
use std::hash::Hash;
use std::ops::Deref;

use internment::ArcIntern;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a [`Shared`] can hold.
pub trait Shareable: Eq + Hash + Send + Sync + 'static {}

impl<T: Eq + Hash + Send + Sync + 'static> Shareable for T {}

/// A value that never changes. All equal ones are one allocation, which is freed with the last of them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shared<T: Shareable>(ArcIntern<T>);

impl<T: Shareable> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(ArcIntern::new(value))
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Shareable + fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        T::fmt(self, formatter)
    }
}

impl<T: Shareable + Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Shareable + Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}
