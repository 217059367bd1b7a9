//! The query string of a request to Consul.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;

use super::shown::TAG_RULE;
use crate::config::Config;
use crate::front::params::{MAX_PARAMS, parse_value};
use crate::front::server::reply::Error;
use crate::node::Filter;

const DEFAULT_DATACENTER: &str = "dc1";
const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// What a request asks for, beside its route.
pub struct Query {
    pub filter: Filter,
    /// The datacenter that the reply names.
    pub datacenter: Arc<str>,
    /// The index that the client has, if it wants to wait for another.
    pub index: Option<u64>,
    pub wait: Duration,
    /// Whether the client would rather have an error than a stale list.
    pub is_consistent: bool,
}

/// The name of the datacenter that stands for all registries together.
pub fn own_datacenter(config: &Config) -> &str {
    config.dns.datacenter.as_deref().unwrap_or(DEFAULT_DATACENTER)
}

impl Query {
    /// A parameter that would narrow Consul's reply is obeyed or refused, and never ignored.
    pub fn parse(query: Option<&str>, config: &Config) -> Result<Self, Error> {
        let mut parsed = Self {
            filter: Filter::default(),
            datacenter: own_datacenter(config).into(),
            index: None,
            wait: DEFAULT_WAIT,
            is_consistent: false,
        };
        let mut allows_stale = false;
        for (position, (name, value)) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()).enumerate() {
            if position == MAX_PARAMS {
                return Err(Error::bad_request(format!("the limit is {MAX_PARAMS} parameters")));
            }
            match (&*name, &*value) {
                ("stale", _) => allows_stale = true,
                ("consistent", _) => parsed.is_consistent = true,
                // Every instance passes, every reply is from the cache, and all instances count as equally near.
                ("passing", "" | "1" | "t" | "T" | "true" | "TRUE" | "True")
                | ("passing", "0" | "f" | "F" | "false" | "FALSE" | "False")
                | ("cached" | "max_stale" | "near" | "pretty" | "token", _)
                | ("ns" | "partition", "default") => {}
                ("passing", _) => return Err(Error::bad_request("`passing`: use true or false")),
                ("tag" | "dc" | "index" | "wait" | "filter" | "ns" | "partition" | "peer", "") => {}
                ("tag", tag) => {
                    parsed.filter.tags.push(tag.into());
                    parsed.filter.tag_rule = Some(&TAG_RULE);
                }
                ("dc", datacenter) => parsed.set_datacenter(datacenter, config)?,
                ("index", index) => parsed.set_index(index)?,
                ("wait", wait) => parsed.set_wait(wait)?,
                _ => {
                    return Err(Error::bad_request(format!(
                        "`{name}` is not supported; zoocar filters by `tag` and `dc`"
                    )));
                }
            }
        }
        if allows_stale && parsed.is_consistent {
            return Err(Error::bad_request("give `stale` or `consistent`, not both"));
        }
        Ok(parsed)
    }

    /// A registry's name comes before the agent's own datacenter, as in DNS.
    fn set_datacenter(&mut self, name: &str, config: &Config) -> Result<(), Error> {
        if config.placement.registries.iter().any(|registry| registry.name == name) {
            self.filter.registry = Some(name.into());
        } else if name != own_datacenter(config) {
            let message = format!("No path to datacenter {name:?}; /v1/catalog/datacenters lists them");
            return Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, message));
        }
        self.datacenter = name.into();
        Ok(())
    }

    fn set_index(&mut self, text: &str) -> Result<(), Error> {
        let index =
            text.parse().map_err(|_| Error::bad_request("`index`: use the X-Consul-Index of an earlier reply"))?;
        self.index = Some(index).filter(|index| *index != 0);
        Ok(())
    }

    fn set_wait(&mut self, text: &str) -> Result<(), Error> {
        let wait: Duration = parse_value("wait", text)?;
        self.wait = if wait.is_zero() { DEFAULT_WAIT } else { wait.min(LONGEST_WAIT) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(query: &str) -> Result<Query, u16> {
        let config = crate::config::tests::with("registries: [{ name: home }, { name: dc2, root: /b }]");
        Query::parse(Some(query), &config).map_err(|error| error.status.as_u16())
    }

    #[test]
    fn it_reads_what_real_clients_send() {
        let query = parse("passing=1&stale=&wait=120000ms&index=7&tag=a&tag=b&near=_agent&dc=dc2&filter=").unwrap();
        assert_eq!((query.index, query.wait), (Some(7), Duration::from_secs(120)));
        assert_eq!((query.filter.tags.join(","), query.filter.registry.as_deref()), ("a,b".into(), Some("dc2")));
        let query = parse("passing=false&index=0&wait=1m30s&dc=dc1&ns=default").unwrap();
        assert_eq!((query.index, query.wait, query.filter), (None, Duration::from_secs(90), Filter::default()));
        assert_eq!(parse("wait=2h").unwrap().wait, LONGEST_WAIT);
    }

    #[test]
    fn it_refuses_what_it_cannot_obey() {
        for query in
            ["filter=a", "node-meta=a:b", "ns=team", "peer=a", "passing=x", "index=-1", "wait=x", "stale&consistent"]
        {
            assert_eq!(parse(query).err(), Some(400), "{query}");
        }
        assert_eq!(parse("dc=dc3").err(), Some(500));
    }
}
