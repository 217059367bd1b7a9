//! Keeping the credentials in Dubbo's URLs out of lookups, logs and reports.

use std::borrow::Cow;

use crate::model::Metadata;

/// A path shows [`HIDDEN`] for the value of a parameter whose key has one of these.
const SECRET_WORDS: [&str; 7] = ["password", "passwd", "pwd", "secret", "token", "privatekey", "private-key"];
/// Lookups leave out a parameter whose key ends in one of these, apart from separators.
const CREDENTIAL_ENDINGS: [&str; 7] =
    ["password", "passwd", "pwd", "secret", "secretkey", "secretaccesskey", "privatekey"];
const HIDDEN: &str = "***";

/// These are `://`, `@`, `?`, `;`, `=` and `&` as a node's name has them, in lower case.
const AFTER_PROTOCOL: &str = "%3a%2f%2f";
const AFTER_USER: &str = "%40";
const BEFORE_QUERY: &str = "%3f";
const SEMICOLON: &str = "%3b";
const BEFORE_VALUE: &str = "%3d";
const BETWEEN_PARAMETERS: &str = "%26";

/// Whether a parameter holds a provider's own credential. Its `token` is none: callers must send that with each call.
pub fn is_credential(key: &str, value: &str) -> bool {
    names_a_credential(key) || has_url_with_credential(value)
}

fn names_a_credential(key: &str) -> bool {
    let letters = key.bytes().filter(|byte| !b"-_.".contains(byte));
    let from_the_end = letters.rev().map(|byte| byte.to_ascii_lowercase());
    CREDENTIAL_ENDINGS.iter().any(|ending| from_the_end.clone().take(ending.len()).eq(ending.bytes().rev()))
}

/// A URL within a URL may be escaped once more.
fn has_url_with_credential(value: &str) -> bool {
    if !value.contains('%') && !value.contains("://") {
        return false;
    }
    let text = unescaped(value);
    text.split("://").skip(1).any(|url| {
        let authority = url.split(['/', '?']).next().unwrap_or_default();
        let has_password = authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'));
        let mut parameters = url.split(['?', '&', ';']).skip(1).filter_map(|parameter| parameter.split_once('='));
        has_password || parameters.any(|(key, _)| names_a_credential(key))
    })
}

fn unescaped(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy()
}

/// Takes out what release 0.1 stored of a Dubbo provider's credentials. Its files do not say which instances those are.
pub fn remove_stored_credentials(metadata: &mut Metadata) {
    let is_from_url = metadata.get("protocol").is_some() && metadata.get("interface").is_some();
    if is_from_url || metadata.iter().any(|(key, _)| key.starts_with("dubbo.")) {
        *metadata = metadata.iter().filter(|(key, value)| !is_credential(key, value)).collect();
    }
}

/// A node's path for a log or a report. Dubbo names its nodes with URLs, which may hold credentials.
pub fn without_secrets(path: &str) -> String {
    Vec::from_iter(path.split('/').map(name_without_secrets)).join("/")
}

fn name_without_secrets(name: &str) -> String {
    if find(name, AFTER_PROTOCOL).is_none() {
        return name.into();
    }
    let name = without_user(name);
    let query_start = [BEFORE_QUERY, SEMICOLON].into_iter().filter_map(|start| find(&name, start)).min();
    let (location, query) = name.split_at(query_start.unwrap_or(name.len()));
    let parameters = Vec::from_iter(query.split(BETWEEN_PARAMETERS).map(parameter_without_secret));
    format!("{location}{}", parameters.join(BETWEEN_PARAMETERS))
}

/// Hides the user and the password of a URL. A password may have a `?` or a `=`.
fn without_user(text: &str) -> String {
    let Some(protocol_end) = find(text, AFTER_PROTOCOL) else { return text.into() };
    let (protocol, rest) = text.split_at(protocol_end + AFTER_PROTOCOL.len());
    let first_value = find(rest, BEFORE_QUERY).and_then(|query| Some(query + find(&rest[query..], BEFORE_VALUE)?));
    match rest[..first_value.unwrap_or(rest.len())].rfind(AFTER_USER) {
        Some(user_end) => format!("{protocol}{HIDDEN}{}", &rest[user_end..]),
        None => text.into(),
    }
}

/// Hides the value, if that holds a secret. One may also come after a `;`, or within a URL.
fn parameter_without_secret(parameter: &str) -> String {
    let Some(key_end) = find(parameter, BEFORE_VALUE) else { return parameter.into() };
    let text = unescaped(parameter);
    let mut keys = text.split(';').filter_map(|part| Some(part.split_once('=')?.0));
    let is_secret = keys.any(|key| SECRET_WORDS.iter().any(|word| find(key, word).is_some()));
    if is_secret || has_url_with_credential(&text) {
        return format!("{}{HIDDEN}", &parameter[..key_end + BEFORE_VALUE.len()]);
    }
    parameter.into()
}

fn find(text: &str, lower_case: &str) -> Option<usize> {
    text.as_bytes().windows(lower_case.len()).position(|window| window.eq_ignore_ascii_case(lower_case.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escaped(url: &str) -> String {
        form_urlencoded::byte_serialize(url.as_bytes()).collect()
    }

    #[test]
    fn a_path_shows_no_secret_however_it_is_written() {
        for (url, expected) in [
            (
                "dubbo://h:1/TokenService?owner=a@b&interface=TokenService",
                "dubbo://h:1/TokenService?owner=a@b&interface=TokenService",
            ),
            ("dubbo://u:x@h:1/I?a=1&db.Password=x;y&b=2", "dubbo://***@h:1/I?a=1&db.Password=***&b=2"),
            ("dubbo://u:x?x@h:1/I?a=1", "dubbo://***@h:1/I?a=1"),
            ("dubbo://u:x/x==@h:1/I", "dubbo://***@h:1/I"),
            ("dubbo://h:1/I?a=1;pwd=x", "dubbo://h:1/I?a=***"),
            ("dubbo://h:1/I;token=x", "dubbo://h:1/I;token=***"),
            ("dubbo://h:1/I?r=zk%3A%2F%2Fu%3Ax%40z", "dubbo://h:1/I?r=***"),
            ("dubbo://h:1/I?r=zk://z:1?a=1|zk://u:x@y:1", "dubbo://h:1/I?r=***"),
            ("dubbo://h:1/I?registry=zookeeper://u:x@z:1", "dubbo://h:1/I?registry=***"),
            ("dubbo://h:1/I?export=tri%3A%2F%2Fh%3Fsecret%3Dx", "dubbo://h:1/I?export=***"),
        ] {
            assert_eq!(without_secrets(&format!("/d/{}", escaped(url))), format!("/d/{}", escaped(expected)));
            assert_eq!(without_secrets(&escaped(url).to_lowercase()), escaped(expected).to_lowercase());
        }
    }

    #[test]
    fn a_url_is_a_credential_only_if_it_has_a_secret() {
        for (value, expected) in [
            ("https://docs.example/orders?page=1", false),
            ("https://unpkg.com/pkg@1.0/x.js?tokenizer=ik", false),
            ("ssh://git@example.com/orders.git", false),
            ("100%", false),
            ("ops@example.com", false),
            ("zookeeper://u:x@z:2181", true),
            ("tri%3A%2F%2Fh%3A1%3Fa%3D1%26password%3Dx", true),
        ] {
            assert_eq!(is_credential("key", value), expected, "{value}");
        }
    }
}
