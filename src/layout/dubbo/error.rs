//! Why one of Dubbo's nodes is skipped, and why a service cannot be a provider.

/// Why a provider's node, a mapping, a metadata document or a rule is skipped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NodeError {
    #[error("its name is not UTF-8 once decoded")]
    NameNotUtf8,
    #[error("its name is not a Dubbo URL")]
    NotAUrl,
    #[error("its URL is not a provider's")]
    NotAProvider,
    #[error("it names more than the limit of {limit} applications")]
    TooManyApplications { limit: usize },
    #[error("it exports one interface in more than the limit of {limit} ways")]
    TooManyExports { limit: usize },
    #[error("the metadata document has more than the limit of {limit} entries")]
    TooManyEntries { limit: usize },
    #[error("it gives one interface over {} KiB of parameters", .limit >> 10)]
    ExportsTooLarge { limit: usize },
    #[error("its metadata document would add over {} KiB to it", .limit >> 10)]
    DocumentAddsTooMuch { limit: usize },
    #[error("the reply holds no metadata document")]
    NoDocumentInReply,
    #[error("only override:// and absent:// rules are understood")]
    NotAnOverride,
    #[error("not a Dubbo rule in YAML with no class tag, or too large once its aliases are expanded")]
    InvalidYaml,
    #[error("`{0}` is missing or invalid, so Dubbo ignores the whole rule")]
    InvalidRule(&'static str),
    #[error("it has a regular expression that is too large, or that only Java understands")]
    InvalidRegex,
    #[error("it has no rules, and Dubbo ignores such a change; delete the node, or set `enabled: false`")]
    NoRules,
    #[error("{0}; its last good version stays in force")]
    LastGoodKept(Box<Self>),
    #[error("its rules would take more than the limit of {limit} comparisons for each provider")]
    TooManyRules { limit: usize },
    #[error("it has a name or a wildcard of more than {limit} bytes")]
    PatternTooLong { limit: usize },
}

/// Why a local service cannot be written as a provider.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("{0:?} cannot be a Dubbo interface; set `dubbo.interfaces`, as in [com.example.Greeter]")]
    InvalidInterface(String),
    #[error("{0:?} cannot be a Dubbo application's name; set `dubbo.application` to one with no slash, comma or space")]
    InvalidApplication(String),
    #[error("Dubbo keeps other nodes under {0:?} where both levels share a root; set another `dubbo.application`")]
    ApplicationNameTaken(String),
    #[error("`dubbo.protocol` must be the name of a protocol, such as tri, grpc, rest or dubbo")]
    InvalidProtocol,
    #[error("the largest weight in Dubbo's layout is {limit}: consumers' sums would overflow")]
    WeightTooLarge { limit: u32 },
    #[error("the limits are {interfaces} Dubbo interfaces, and {} KiB for their parameters together", .bytes >> 10)]
    TooLarge { interfaces: usize, bytes: usize },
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
