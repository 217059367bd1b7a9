//! What is known of the listeners on a local service's published ports, and whose they are.

use serde::{Deserialize, Serialize};

use crate::health::crash::{Elsewhere, Presence, Sighting};
use crate::model::Endpoint;

/// A listener that the next process should expect, so that it notices if that is gone or is another user's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenListener {
    pub endpoint: String,
    /// The user id. Only a run-time registration is tied to one, and it stays so after the listener has gone.
    pub owner: Option<u32>,
}

/// One published port of a service.
pub struct Port {
    pub endpoint: Endpoint,
    state: State,
    elsewhere: Option<Elsewhere>,
    /// The service was just registered, so the next sighting starts the record of its listener afresh.
    is_claimed_anew: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The checks alone decide.
    Unseen,
    Listening,
    Gone,
    /// Another user listens on the port.
    Taken {
        owner: u32,
        usurper: u32,
    },
}

/// What a port must know of its service to judge a sighting.
#[derive(Clone, Copy)]
pub struct Rules {
    pub is_tied_to_owner: bool,
    /// A check reaches this port at another address, such as `localhost`.
    pub is_checked_elsewhere: bool,
}

impl Port {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, state: State::Unseen, elsewhere: None, is_claimed_anew: false }
    }

    /// Whoever listens next is the service, and a listener that has gone meanwhile was its predecessor's.
    pub fn claim_anew(&mut self) {
        self.is_claimed_anew = true;
    }

    pub fn is_listening(&self) -> bool {
        self.state == State::Listening
    }

    /// Whether the service's own listener was seen and is no longer there.
    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Gone | State::Taken { .. })
    }

    pub fn is_recorded_in(&self, seen: &[SeenListener]) -> bool {
        self.position_in(seen).is_some()
    }

    /// Whether the listener that is lost was seen since the service was last registered.
    pub fn has_outlived_registrant(&self, seen: &[SeenListener]) -> bool {
        self.is_lost() && !self.is_claimed_anew && self.is_recorded_in(seen)
    }

    fn position_in(&self, seen: &[SeenListener]) -> Option<usize> {
        let endpoint = self.endpoint.to_string();
        seen.iter().position(|listener| listener.endpoint == endpoint)
    }

    /// Takes a sighting, and brings the port's record in `seen` up to date.
    pub fn observe(&mut self, sighting: Sighting, rules: Rules, seen: &mut Vec<SeenListener>) {
        let mut record = self.position_in(seen).map(|position| seen.remove(position));
        if self.is_claimed_anew {
            self.is_claimed_anew = false;
            record = None;
        }
        let owner = record.as_ref().and_then(|record| record.owner).filter(|_| rules.is_tied_to_owner);
        self.elsewhere = sighting.elsewhere;
        self.state = match (sighting.presence, owner) {
            (Presence::Listening { user }, Some(owner)) if user != owner => State::Taken { owner, usurper: user },
            (Presence::Listening { user }, _) => {
                let owner = rules.is_tied_to_owner.then_some(user);
                record = Some(SeenListener { endpoint: self.endpoint.to_string(), owner });
                State::Listening
            }
            // A restart has moved it to the address that its check uses, where NAT or a mesh may lead.
            (Presence::Gone, _) if rules.is_checked_elsewhere && self.elsewhere.is_some() => State::Unseen,
            (Presence::Gone, _) => State::Gone,
            (Presence::Unseen, _) => State::Unseen,
        };
        if sighting.presence == Presence::Gone && owner.is_none() {
            record = None;
        }
        seen.extend(record);
        // A steady order spares the disk a write.
        seen.sort_by(|one, other| one.endpoint.cmp(&other.endpoint));
    }

    /// Why the port keeps the service out, if it does.
    pub fn loss(&self) -> Option<String> {
        let port = self.endpoint.port;
        match self.state {
            State::Unseen | State::Listening => None,
            State::Gone => Some(format!("its listening socket is gone from port {port}")),
            State::Taken { owner, usurper } => Some(format!(
                "its port {port} now belongs to another user, with uid {usurper} and not {owner}; if that is the \
                 same service, register it again"
            )),
        }
    }

    /// Says so if the service listens on another address than the published one.
    pub fn misbinding(&self) -> Option<String> {
        let Elsewhere { address, is_refused } = self.elsewhere?;
        let published = &self.endpoint;
        let effect = if is_refused {
            format!("its published address {published} refuses connections")
        } else {
            format!("only a proxy on this host can pass on calls to its published address {published}")
        };
        Some(format!("it listens on {address} only, so {effect}; bind it to all addresses, or publish another"))
    }
}

/// Says so if nothing listens on the `tls_port` of a service whose `port` is seen on this host.
pub fn unopened_tls_port(ports: &[Port]) -> Option<String> {
    let [plain, secure] = ports else { return None };
    if !plain.is_listening() || secure.state != State::Unseen || secure.elsewhere.is_some() {
        return None;
    }
    let published = &secure.endpoint;
    Some(format!(
        "nothing on this host listens at {published}, its published `tls_port`; open it, or correct `tls_port`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A digit is a listener of that user, `-` a closed port, `e` a listener elsewhere, `!` a registration and `|` a
    /// restart of the agent. After each, the answer has `U` for usable, `L` for lost, or `X` if the registrant has left.
    fn states(events: &str, rules: Rules) -> String {
        let endpoint = Endpoint { host: "192.0.2.1".into(), port: 80 };
        let mut port = Port::new(endpoint.clone());
        let mut seen = Vec::new();
        let mut states = String::new();
        for event in events.chars() {
            let presence = event.to_digit(10).map_or(Presence::Gone, |user| Presence::Listening { user });
            let elsewhere = (event == 'e').then_some(Elsewhere { address: [127, 0, 0, 1].into(), is_refused: true });
            match event {
                '!' => port.claim_anew(),
                '|' => port = Port::new(endpoint.clone()),
                _ => port.observe(Sighting { presence, elsewhere }, rules, &mut seen),
            }
            states.push(match (port.is_lost(), port.has_outlived_registrant(&seen)) {
                (false, _) => 'U',
                (true, false) => 'L',
                (true, true) => 'X',
            });
        }
        states
    }

    const RUN_TIME: Rules = Rules { is_tied_to_owner: true, is_checked_elsewhere: false };
    const DECLARED: Rules = Rules { is_tied_to_owner: false, is_checked_elsewhere: false };

    #[test]
    fn a_registration_keeps_to_its_user_until_it_is_made_again() {
        assert_eq!(states("1-2-1", RUN_TIME), "UXXXU");
        assert_eq!(states("12|2!21", RUN_TIME), "UXUXLUX");
        assert_eq!(states("1-21", DECLARED), "ULUU");
    }

    #[test]
    fn the_end_of_a_predecessor_is_not_the_registrants_exit() {
        assert_eq!(states("1!-2-", RUN_TIME), "UULUX");
    }

    #[test]
    fn a_listener_elsewhere_ends_a_crash_only_if_a_check_goes_there() {
        assert_eq!(states("1-e", DECLARED), "ULL");
        assert_eq!(states("1-e", Rules { is_checked_elsewhere: true, ..DECLARED }), "ULU");
    }
}
