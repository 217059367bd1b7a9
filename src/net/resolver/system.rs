//! What we need to know of /etc/hosts, resolv.conf and nsswitch.conf to keep good names from waiting for dead ones.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::blocking::Pool;

const READ_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// A larger hosts file is a block list, which is left to the system's resolver.
const MAX_FILE_BYTES: u64 = 256 << 10;

static LAST_READ: Mutex<Option<(Instant, Arc<Settings>)>> = Mutex::const_new(None);

/// The text of each file, which is empty if the file cannot be read.
pub struct Settings {
    pub hosts: String,
    pub resolv_conf: String,
    pub nsswitch_conf: String,
}

impl Settings {
    /// Returns the files as they were at most [`READ_AGAIN_AFTER`] ago. It reads them on `pool`.
    pub async fn current(pool: &'static Pool) -> Arc<Self> {
        let mut last_read = LAST_READ.lock().await;
        if let Some((read_at, settings)) = &*last_read
            && read_at.elapsed() < READ_AGAIN_AFTER
        {
            return settings.clone();
        }
        let settings = Arc::new(pool.run(Self::read).await);
        *last_read = Some((Instant::now(), settings.clone()));
        settings
    }

    fn read() -> Self {
        Self {
            hosts: read_small_file("/etc/hosts"),
            resolv_conf: read_small_file("/etc/resolv.conf"),
            nsswitch_conf: read_small_file("/etc/nsswitch.conf"),
        }
    }

    /// Gives `None` unless the file has the name and is the first place where the system looks.
    pub fn addresses_in_hosts_file(&self, name: &str) -> Option<Vec<IpAddr>> {
        let first_source = values(&self.nsswitch_conf, "hosts:").flatten().next();
        if first_source.is_some_and(|source| source != "files") {
            return None;
        }
        let mut addresses = Vec::new();
        for mut words in lines(&self.hosts) {
            if let Some(first) = words.next()
                && words.any(|alias| alias.eq_ignore_ascii_case(name))
                && let Ok(address) = first.parse()
                && !addresses.contains(&address)
            {
                addresses.push(address);
            }
        }
        if addresses.is_empty() { None } else { Some(addresses) }
    }

    pub fn name_server(&self) -> IpAddr {
        let first = values(&self.resolv_conf, "nameserver").flatten().find_map(|word| word.parse().ok());
        first.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// The names that the system's resolver tries for `name`, in its order.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if name.ends_with('.') {
            return vec![name.into()];
        }
        let mut candidates = Vec::new();
        for domain in self.search_domains() {
            candidates.push(format!("{name}.{domain}"));
        }
        if name.matches('.').count() >= self.ndots() {
            candidates.insert(0, name.into());
        } else {
            candidates.push(name.into());
        }
        candidates
    }

    fn search_domains(&self) -> impl Iterator<Item = &str> {
        let search = values(&self.resolv_conf, "search").last();
        let domain = values(&self.resolv_conf, "domain").last();
        search.or(domain).into_iter().flatten()
    }

    /// A name with this many dots is tried as it is before the search list.
    fn ndots(&self) -> usize {
        let options = values(&self.resolv_conf, "options").flatten();
        options.filter_map(|option| option.strip_prefix("ndots:")?.parse().ok()).last().unwrap_or(1)
    }
}

fn read_small_file(path: &str) -> String {
    match std::fs::metadata(path) {
        Ok(file) if file.len() <= MAX_FILE_BYTES => std::fs::read_to_string(path).unwrap_or_default(),
        _ => String::new(),
    }
}

/// Returns the words of each line, without its comment.
fn lines(text: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    text.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace())
}

/// Returns the other words of each line that begins with `key`.
fn values<'a>(text: &'a str, key: &str) -> impl Iterator<Item = impl Iterator<Item = &'a str>> {
    lines(text).filter_map(move |mut words| {
        let first = words.next()?;
        if first == key { Some(words) } else { None }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn settings(hosts: &str, resolv_conf: &str, nsswitch_conf: &str) -> Settings {
        Settings { hosts: hosts.into(), resolv_conf: resolv_conf.into(), nsswitch_conf: nsswitch_conf.into() }
    }

    #[test]
    fn the_hosts_file_counts_only_where_the_system_looks_there_first() {
        let hosts = "192.0.2.1 a A.test # b\n# 192.0.2.2 a.test\n::1\ta.test\n";
        let both = vec!["192.0.2.1".parse().unwrap(), "::1".parse().unwrap()];
        assert_eq!(settings(hosts, "", "hosts: files dns").addresses_in_hosts_file("a.test"), Some(both));
        assert_eq!(settings(hosts, "", "hosts: files dns").addresses_in_hosts_file("b"), None);
        assert_eq!(settings(hosts, "", "hosts: dns files").addresses_in_hosts_file("a.test"), None);
    }

    #[test]
    fn the_search_list_comes_first_for_a_name_with_few_dots() {
        let settings = settings("", "nameserver 192.0.2.53\nsearch x y\noptions timeout:1 ndots:2\n", "");
        assert_eq!(settings.name_server(), IpAddr::from([192, 0, 2, 53]));
        assert_eq!(settings.candidates("a.b"), ["a.b.x", "a.b.y", "a.b"]);
        assert_eq!(settings.candidates("a.b.c"), ["a.b.c", "a.b.c.x", "a.b.c.y"]);
        assert_eq!(settings.candidates("a."), ["a."]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_is_always_its_own_candidate(text in "((search|domain|options|ndots:|[0-9]|x|#)[ \n]?){0,12}") {
            prop_assert!(settings(&text, &text, &text).candidates("a").contains(&"a".to_owned()));
        }
    }
}
