//! Keeping web pages and strangers off the main listener.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::reply::Error;
use crate::config::listeners::Http;

/// A page that rebinds its own name to this host still sends that name as `Host`, and any page sends its `Origin`.
pub fn check_site(headers: &HeaderMap, settings: &Http) -> Result<(), Error> {
    let authority = headers.get(HOST).map(|host| host.to_str().unwrap_or("?"));
    if let Some(host) = authority.filter(|authority| !is_allowed(authority, settings)).map(without_port) {
        return Err(Error::new(
            StatusCode::FORBIDDEN,
            format!("the Host {host:?} is not allowed; add it to http.allowed_hosts"),
        ));
    }
    let origin = headers.get(ORIGIN).map(|origin| origin.to_str().ok().and_then(|origin| origin.split_once("://")));
    match (origin, authority) {
        (None, _) => Ok(()),
        (Some(Some((_, site))), Some(authority)) if site.eq_ignore_ascii_case(authority) => Ok(()),
        _ => Err(Error::new(StatusCode::FORBIDDEN, "requests from another site's Origin are not allowed")),
    }
}

fn without_port(authority: &str) -> &str {
    let port = authority.rsplit_once(':').filter(|(_, port)| port.bytes().all(|digit| digit.is_ascii_digit()));
    port.map_or(authority, |(host, _)| host)
}

fn is_allowed(authority: &str, settings: &Http) -> bool {
    let host = without_port(authority);
    let host = host.strip_suffix('.').unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || settings.allowed_hosts.iter().any(|allowed| allowed.matches(host) || allowed.matches(authority))
}

/// The token comes as a bearer token or, since browsers and Eureka clients know nothing else, as a Basic password.
pub fn check_token(headers: &HeaderMap, settings: &Http) -> Result<(), Error> {
    let Some(token) = &settings.token else { return Ok(()) };
    let given = headers.get(AUTHORIZATION).and_then(|value| match value.to_str().ok()?.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().to_owned()),
        (_, encoded) => {
            Some(String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?.split_once(':')?.1.into())
        }
    });
    if given.is_some_and(|given| given.as_bytes().ct_eq(token.0.as_bytes()).into()) {
        return Ok(());
    }
    let error = Error::new(StatusCode::UNAUTHORIZED, "send this agent's http.token as `Authorization: Bearer TOKEN`");
    Err(error.with_header(WWW_AUTHENTICATE, "Basic realm=\"zoocar\""))
}
