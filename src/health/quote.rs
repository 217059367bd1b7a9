//! Quoting a server's reply without the secrets of the request, which error pages often repeat.

use crate::process::{MAX_OUTPUT_BYTES, excerpt};

const MASK: &[u8] = b"***";
/// A shorter part of a secret says nothing of it, and would match all over a reply.
const SHORTEST_PART: usize = 4;
/// These headers are made of common words, so only their whole values are masked.
const PLAIN_HEADERS: [&str; 4] = ["accept", "content-type", "host", "user-agent"];

/// Gives the start of the reply as one printable line, with the values of these headers masked.
pub fn quote<'a>(reply: &[u8], headers: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let secrets = Vec::from_iter(headers.flat_map(|(name, value)| secrets_in(name, value.trim())));
    let mut shown = Vec::new();
    let mut masked_until = 0;
    for (at, byte) in reply.iter().enumerate().take(MAX_OUTPUT_BYTES) {
        let length = secrets.iter().map(|secret| matched_length(&reply[at..], secret.as_bytes())).max().unwrap_or(0);
        if at >= masked_until {
            shown.extend(if length > 0 { MASK } else { std::slice::from_ref(byte) });
        }
        masked_until = masked_until.max(at + length);
    }
    excerpt(&shown)
}

/// A server may repeat the token without its scheme, pick out one cookie, or escape the punctuation.
fn secrets_in<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    if PLAIN_HEADERS.iter().any(|plain| name.eq_ignore_ascii_case(plain)) {
        return vec![value];
    }
    let token = match value.split_once(' ') {
        Some((scheme, token)) if scheme.chars().all(char::is_alphabetic) => token.trim(),
        _ => value,
    };
    let parts = token.split(|c: char| !c.is_alphanumeric()).filter(|part| part.len() >= SHORTEST_PART);
    [value, token].into_iter().chain(parts).collect()
}

/// How much of the text's start is the secret. The reply may have broken off in the middle of it.
fn matched_length(text: &[u8], secret: &[u8]) -> usize {
    let is_cut_short = text.len() >= SHORTEST_PART && secret.starts_with(text);
    if text.starts_with(secret) || is_cut_short { secret.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_in_each_form() {
        let headers = [
            ("Authorization", "Bearer hunter2/swordfish"),
            ("Cookie", "a=biscuit; b=c"),
            ("Accept", "application/json"),
            ("X-Empty", ""),
        ];
        let padding = ".".repeat(MAX_OUTPUT_BYTES - MASK.len());
        for (reply, expected) in [
            ("got Bearer hunter2/swordfish!", "got ***!"),
            ("Bearer token hunter2/swordfish has expired", "Bearer token *** has expired"),
            (r#"{"t":"hunter2\/swordfish"}"#, r#"{"t":"***\/***"}"#),
            ("the application refuses biscuit", "the application refuses ***"),
            ("got hunte", "got ***"),
            (&format!("{padding}hunter2"), &format!("{padding}***")),
        ] {
            assert_eq!(quote(reply.as_bytes(), headers.into_iter()), expected);
        }
    }
}
