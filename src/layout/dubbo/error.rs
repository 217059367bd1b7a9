//! Why one of Dubbo's nodes is skipped, and why a service cannot be a provider.

use super::application::{MAX_APPLICATIONS, MAX_EXPORTS};
use super::provider::MAX_GROWTH;
use super::rules::{MAX_COMPARISONS, MAX_WILDCARD_BYTES};
use super::writer::{MAX_INTERFACES, MAX_REPEATED_BYTES, MAX_WEIGHT};

/// Why a provider's node, a mapping, a metadata document or a rule is skipped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NodeError {
    #[error("its name is not UTF-8 once decoded")]
    NameNotUtf8,
    #[error("its name is not a Dubbo URL")]
    NotAUrl,
    #[error("its URL is not a provider's")]
    NotAProvider,
    #[error("it names more than the limit of {MAX_APPLICATIONS} applications")]
    TooManyApplications,
    #[error("it exports one interface in more than the limit of {MAX_EXPORTS} ways")]
    TooManyExports,
    #[error("its metadata document would add over {} KiB to it", MAX_GROWTH >> 10)]
    DocumentAddsTooMuch,
    #[error("only override:// rules are understood")]
    NotAnOverride,
    #[error("not a Dubbo rule in YAML, or too large once its aliases are expanded")]
    InvalidYaml,
    #[error("it has more than the limit of {MAX_COMPARISONS} rules, addresses and names")]
    TooManyRules,
    #[error("it has a wildcard address of more than {MAX_WILDCARD_BYTES} characters")]
    WildcardTooLong,
}

/// Why a local service cannot be written as a provider.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("{0:?} cannot be a Dubbo interface; set `dubbo.interfaces`, as in [com.example.Greeter]")]
    InvalidInterface(String),
    #[error("{0:?} cannot be a Dubbo application's name; set `dubbo.application` to one with no slash, comma or space")]
    InvalidApplication(String),
    #[error("`dubbo.protocol` must be the name of a protocol, such as tri, grpc, rest or dubbo")]
    InvalidProtocol,
    #[error("the largest weight in Dubbo's layout is {MAX_WEIGHT}: consumers' sums would overflow")]
    WeightTooLarge,
    #[error(
        "the limits are {MAX_INTERFACES} Dubbo interfaces, and {} KiB for their parameters together",
        MAX_REPEATED_BYTES >> 10
    )]
    TooLarge,
    #[error("the agent writes Dubbo's `{0}` itself; take it out of `dubbo.parameters`")]
    ReservedParameter(String),
    #[error("a Dubbo parameter needs a name")]
    UnnamedParameter,
    #[error("Dubbo's `{0}` must be a whole number, in milliseconds if it is a time")]
    NotANumber(&'static str),
    #[error("Dubbo's {key:?} cannot contain `{separator}`: consumers split a provider's URL there")]
    Separator { key: String, separator: char },
    #[error(
        "Dubbo's {key:?} would put `{word}` in the provider's URL; Dubbo 3 cuts that out wherever it stands, and \
         garbles the next parameter"
    )]
    StrippedWord { key: String, word: &'static str },
}
