//! Who asks for a change, and whether `http.writable` admits them.

use wildmatch::WildMatch;

use super::Refusal;
use super::user::User;
use crate::config::Config;
use crate::config::listeners::Writable;
use crate::net::ends::Ends;

/// How a request reached the agent, which decides what it may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// It came through the control socket, which file permissions guard.
    Trusted,
    /// It came over this TCP connection. Its user is looked up only if an entry of `http.writable` asks for one.
    Connection(Ends),
    /// It came over TCP, from a socket of this user.
    User(User),
    /// It came over TCP, and its user cannot be told.
    Network,
}

impl Caller {
    /// Succeeds if this caller may change the services of this name. After [`Refusal::UnknownUser`], the
    /// [`Self::identified`] caller may still be admitted.
    pub fn may_change(self, name: &str, config: &Config) -> Result<(), Refusal> {
        if self == Self::Trusted {
            return Ok(());
        }
        let entries: Vec<&Writable> = config.http.writable.iter().filter(|entry| admits(&entry.names, name)).collect();
        if entries.is_empty() {
            return Err(Refusal::NotWritable(name.into()));
        }
        if entries.iter().any(|entry| entry.users.is_none()) {
            return Ok(());
        }
        let Self::User(user) = self else { return Err(Refusal::UnknownUser(name.into())) };
        let mut admitted = entries.iter().flat_map(|entry| entry.users.iter().flatten());
        if admitted.any(|written| user.is(written)) {
            return Ok(());
        }
        Err(Refusal::UserNotAdmitted { name: name.into(), user: user.to_string() })
    }

    /// A declared `ttl` check invites heartbeats, so they need no entry. An entry that names users still binds them.
    pub fn may_feed_declared(self, name: &str, config: &Config) -> Result<(), Refusal> {
        match self.may_change(name, config) {
            Err(Refusal::NotWritable(_)) => Ok(()),
            verdict => verdict,
        }
    }

    /// As [`Self::may_change`], but it looks the user up if need be.
    pub async fn check(self, name: &str, config: &Config) -> Result<(), Refusal> {
        match self.may_change(name, config) {
            Err(Refusal::UnknownUser(_)) => self.identified().await.may_change(name, config),
            verdict => verdict,
        }
    }

    /// Gives the same caller, with the user of its connection looked up.
    pub async fn identified(self) -> Self {
        let Self::Connection(ends) = self else { return self };
        User::behind(ends).await.map_or(Self::Network, Self::User)
    }
}

/// A pattern with no slash must match the first part of a nested name too. Otherwise `*-worker` would admit
/// `orders/a-worker`, which lies in the directory of `orders`.
pub fn admits(pattern: &WildMatch, name: &str) -> bool {
    let outermost = name.split('/').next().unwrap_or(name);
    let has_slash = pattern.pattern_chars().contains(&'/');
    pattern.matches(name) && (has_slash || pattern.matches(outermost))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::with;

    #[test]
    fn any_entry_that_covers_a_name_can_admit_a_caller() {
        let config = with(
            "http: { writable: [open, 7, { name: 'o*', users: [ann, 1002] }, { name: orders, users: [cy] }, \
             { name: closed, users: [] }] }",
        );
        let ann = Caller::User(User::new(1001, Some("ann")));
        let nameless = Caller::User(User::new(1002, None));
        let cy = Caller::User(User::new(1003, Some("cy")));
        let named_like_an_id = Caller::User(User::new(1004, Some("1002")));
        let callers = [ann, nameless, cy, named_like_an_id, Caller::Network, Caller::Trusted];
        for (name, expected) in
            [("open", "++++++"), ("7", "++++++"), ("ORDERS", "+++--+"), ("other", "++---+"), ("closed", "-----+")]
        {
            let verdicts = callers.map(|caller| if caller.may_change(name, &config).is_ok() { "+" } else { "-" });
            assert_eq!(verdicts.concat(), expected, "{name}");
        }
    }
}
