//! Why a node cannot be read, and why a service cannot be written.

use serde_json::error::Category;

use super::{MAX_NODE_BYTES, MAX_TAGS, curator, dubbo, serverset};

/// Why a node is skipped. The status shows the message, so no message quotes the node's data.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("its data is over the limit of {} KiB", MAX_NODE_BYTES >> 10)]
    TooLarge,
    #[error(transparent)]
    TooManyTags(#[from] TooManyTags),
    #[error("not {whose} JSON ({category:?} error at column {column})")]
    Json { whose: &'static str, category: Category, column: usize },
    #[error("no address")]
    NoAddress,
    #[error("no host name or address")]
    InvalidHost,
    #[error("no port")]
    NoPort,
    #[error("the port is not a number from 1 to 65535")]
    InvalidPort,
    #[error("its name has no host:port")]
    NameHasNoAddress,
    #[error("its name is not {}<number>", serverset::MEMBER)]
    NotAMember,
    #[error("its uriSpec expands to more than {limit} bytes")]
    UriTooLong { limit: usize },
    #[error(transparent)]
    Dubbo(#[from] dubbo::NodeError),
}

/// Why a service cannot be written to a registry. The message tells its owner what to change.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error("this instance's node would be over the limit of {} KiB", MAX_NODE_BYTES >> 10)]
    TooLarge,
    #[error(transparent)]
    TooManyTags(#[from] TooManyTags),
    #[error("a name cannot end in {}, which marks where disabled instances are kept", curator::DISABLED)]
    ReservedSuffix,
    #[error("Curator's consumers cannot read a list as `payload`; put it inside an object")]
    ListPayload,
    #[error(
        "the registry {registry:?} has the {layout} layout, whose consumers need a port; give one, or write this \
         service only to a registry with the curator layout"
    )]
    NoPort { registry: String, layout: &'static str },
    #[error(transparent)]
    Dubbo(#[from] dubbo::ProviderError),
    /// The service's nodes in two of its own registries do not fit together.
    #[error(transparent)]
    Conflict(#[from] super::Conflict),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("it has more than the limit of {MAX_TAGS} tags")]
pub struct TooManyTags;
