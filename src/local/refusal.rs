//! The reasons for which a change to a local service is refused.

use crate::config::service::Misfit;
use crate::layout;
use crate::model::service::Declarer;

/// Why a change was not made. Its text is meant for the caller, and [`Self::kind`] says how to react.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no local service has the id {id:?}{}", suggestion(meant.as_deref()))]
    UnknownId { id: String, meant: Option<String> },

    #[error(
        "{0} cannot be changed over TCP; add it to http.writable in agent.yaml, as in `http: {{ writable: [{0}] }}`, \
         or use the control socket"
    )]
    NotWritable(String),
    #[error(
        "the user {user} may not change {name}; add that user to the `users` of its entry in http.writable in \
         agent.yaml, or use the control socket"
    )]
    UserNotAdmitted { name: String, user: String },
    #[error(
        "http.writable admits only some local users to {0}, and this caller's user cannot be told; call from the \
         agent's host and network namespace and wait for the reply, or list {0} there without `users`"
    )]
    UnknownUser(String),
    #[error(
        "over TCP, only this host's addresses can be checked, and {0} is not one; give a `lease` and no checks, or \
         use the control socket"
    )]
    ChecksAnotherHost(String),
    #[error(
        "over TCP, an `http` check is a GET or HEAD with no `body` or `request_body`, and no check has \
         `headers` or a `server_name`; for more, use the control socket or agent.yaml"
    )]
    CheckIsNotPlain,

    #[error("the body's id {body:?} is not the path's id {path:?}")]
    TwoIds { path: String, body: String },
    #[error("only agent.yaml can declare an `exec` check, or a trusted service file")]
    ExecCheck,
    #[error("a run-time registration can only check its own address and port, {0}")]
    ChecksAnotherPort(String),
    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error(transparent)]
    Layout(#[from] layout::CheckError),

    #[error("{id:?} is declared in {declarer}; change it there, or drain it")]
    Declared { id: String, declarer: Declarer },
    #[error("{0:?} has no `ttl` check and no lease to feed")]
    ExpectsNoHeartbeat(String),
    #[error(
        "no registry of {0:?} can carry a weight, as a `plain` one cannot, nor a `curator` one with `extras: false`; \
         drain it instead"
    )]
    CarriesNoWeight(String),
    #[error(transparent)]
    Clash(#[from] layout::Conflict),

    #[error("the limit is {0} run-time registrations")]
    TooManyRegistrations(usize),
    #[error(
        "the limit is {0} probes a second for all run-time registrations; use fewer checks, a longer `interval`, or a \
         `lease`"
    )]
    TooManyProbes(f64),

    #[error("the agent is stopping")]
    Stopping,
}

/// The classes of [`Refusal`], each of which calls for another reaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    /// No service has the id.
    Unknown,
    /// A trusted caller could do it.
    Forbidden,
    /// The description breaks a rule, or does not fit the settings.
    Invalid,
    /// The change does not suit the service, or another service is in the way.
    Conflict,
    /// A limit on run-time registrations is reached.
    Full,
    /// The next process may accept it.
    Stopping,
}

impl Refusal {
    pub fn kind(&self) -> RefusalKind {
        match self {
            Self::UnknownId { .. } => RefusalKind::Unknown,
            Self::NotWritable(_) | Self::ChecksAnotherHost(_) | Self::CheckIsNotPlain => RefusalKind::Forbidden,
            Self::UserNotAdmitted { .. } | Self::UnknownUser(_) => RefusalKind::Forbidden,
            Self::TwoIds { .. } | Self::ExecCheck | Self::ChecksAnotherPort(_) | Self::Misfit(_) | Self::Layout(_) => {
                RefusalKind::Invalid
            }
            Self::Declared { .. } | Self::ExpectsNoHeartbeat(_) | Self::CarriesNoWeight(_) | Self::Clash(_) => {
                RefusalKind::Conflict
            }
            Self::TooManyRegistrations(_) | Self::TooManyProbes(_) => RefusalKind::Full,
            Self::Stopping => RefusalKind::Stopping,
        }
    }
}

fn suggestion(meant: Option<&str>) -> String {
    match meant {
        Some(meant) => format!("; did you mean {meant:?}?"),
        None => String::new(),
    }
}
