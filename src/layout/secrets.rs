//! Keeping the credentials in Dubbo's URLs out of lookups, logs and reports.

use crate::model::Metadata;

/// A path shows [`HIDDEN`] for the value of a parameter whose key has one of these.
const SECRET_WORDS: [&str; 7] = ["password", "passwd", "pwd", "secret", "token", "privatekey", "private-key"];
/// Lookups leave out a parameter whose key ends in one of these, apart from separators.
const CREDENTIAL_ENDINGS: [&str; 7] =
    ["password", "passwd", "pwd", "secret", "secretkey", "secretaccesskey", "privatekey"];
const HIDDEN: &str = "***";

/// These are `://`, `@`, `?`, `=` and `&` as a node's name has them, in lower case.
const AFTER_PROTOCOL: &str = "%3a%2f%2f";
const AFTER_USER: &str = "%40";
const BEFORE_QUERY: &str = "%3f";
const BEFORE_VALUE: &str = "%3d";
const BETWEEN_PARAMETERS: &str = "%26";

/// Whether a parameter holds a provider's own credential. Its `token` is none: callers must send that with each call.
pub fn is_credential(key: &str, value: &str) -> bool {
    let letters = key.bytes().filter(|byte| !b"-_.".contains(byte));
    let from_the_end = letters.rev().map(|byte| byte.to_ascii_lowercase());
    let is_ending = |ending: &&str| from_the_end.clone().take(ending.len()).eq(ending.bytes().rev());
    CREDENTIAL_ENDINGS.iter().any(is_ending) || is_url_with_secret(value)
}

/// A URL within a URL may be escaped once more.
fn is_url_with_secret(value: &str) -> bool {
    if !value.contains("://") && !value.contains('%') {
        return false;
    }
    let unescaped = Vec::from_iter(percent_encoding::percent_decode_str(value));
    let name = String::from_iter(form_urlencoded::byte_serialize(&unescaped));
    name_without_secrets(&name) != name
}

/// A provider's parameters as lookups show them.
pub fn without_credentials(parameters: &Metadata) -> Metadata {
    parameters.iter().filter(|(key, value)| !is_credential(key, value)).collect()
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
    let (location, query) = name.split_at(find(&name, BEFORE_QUERY).unwrap_or(name.len()));
    let parameters = Vec::from_iter(query.split(BETWEEN_PARAMETERS).map(parameter_without_secret));
    format!("{location}{}", parameters.join(BETWEEN_PARAMETERS))
}

/// Hides the user and the password of the first URL in the text. A password may have a `?` or a `=`.
fn without_user(text: &str) -> String {
    let Some(protocol_end) = find(text, AFTER_PROTOCOL) else { return text.into() };
    let (protocol, rest) = text.split_at(protocol_end + AFTER_PROTOCOL.len());
    let first_value = find(rest, BEFORE_QUERY).and_then(|query| Some(query + find(&rest[query..], BEFORE_VALUE)?));
    match rest[..first_value.unwrap_or(rest.len())].rfind(AFTER_USER) {
        Some(user_end) => format!("{protocol}{HIDDEN}{}", &rest[user_end..]),
        None => text.into(),
    }
}

/// The secret's key may come later than the parameter's own: after a `;`, or in a value that is a URL.
fn parameter_without_secret(parameter: &str) -> String {
    let parameter = without_user(parameter);
    let value_after = |key: usize| {
        let separators = [BEFORE_VALUE, "%253d"].into_iter();
        separators.filter_map(|separator| Some(key + find(&parameter[key..], separator)? + separator.len())).min()
    };
    let first_key = SECRET_WORDS.iter().filter_map(|word| find(&parameter, word)).min();
    match first_key.and_then(value_after) {
        Some(value) => format!("{}{HIDDEN}", &parameter[..value]),
        None => parameter,
    }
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
            ("dubbo://h:1/I?a=1;pwd=x", "dubbo://h:1/I?a=1;pwd=***"),
            ("dubbo://h:1/I?registry=zookeeper://u:x@z:1", "dubbo://h:1/I?registry=zookeeper://***@z:1"),
            ("dubbo://h:1/I?export=tri%3A%2F%2Fh%3Fsecret%3Dx", "dubbo://h:1/I?export=tri%3A%2F%2Fh%3Fsecret%3D***"),
        ] {
            assert_eq!(without_secrets(&format!("/d/{}", escaped(url))), format!("/d/{}", escaped(expected)));
            assert_eq!(without_secrets(&escaped(url).to_lowercase()), escaped(expected).to_lowercase());
        }
    }

    #[test]
    fn a_url_is_a_credential_only_if_it_has_a_secret() {
        for (value, expected) in [
            ("https://docs.example/orders?page=1", false),
            ("100%", false),
            ("ops@example.com", false),
            ("zookeeper://u:x@z:2181", true),
            ("tri%3A%2F%2Fh%3A1%3Fa%3D1%26password%3Dx", true),
        ] {
            assert_eq!(is_credential("key", value), expected, "{value}");
        }
    }
}
