//! Keeping web pages and strangers off the main listener.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::reply::Error;
use crate::config::Live;
use crate::config::listeners::Http;

/// Refuses requests that a foreign web page makes. A page that rebinds its own name to this host still sends that name
/// as `Host`, and any page sends its `Origin`.
pub fn check_site(headers: &HeaderMap, settings: &Http) -> Result<(), Error> {
    check_host(headers, settings)?;
    if let Some(origin) = headers.get(ORIGIN)
        && !authority(headers).is_some_and(|authority| is_origin_of(origin, authority))
    {
        return Err(Error::new(StatusCode::FORBIDDEN, "requests from another site's Origin are not allowed"));
    }
    Ok(())
}

/// The half of [`check_site`] that looks at `Host`.
pub fn check_host(headers: &HeaderMap, settings: &Http) -> Result<(), Error> {
    if let Some(authority) = authority(headers)
        && !is_allowed(authority, settings)
    {
        let host = without_port(authority);
        let message = format!("the Host {host:?} is not allowed; add it to http.allowed_hosts");
        return Err(Error::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

/// Completes once the settings refuse a request with these headers.
pub async fn revoked(headers: HeaderMap, mut config: Live) {
    let refuses =
        |settings: &Http| check_site(&headers, settings).is_err() || check_token(&headers, None, settings).is_err();
    _ = config.wait_for(|config| refuses(&config.http)).await;
}

fn authority(headers: &HeaderMap) -> Option<&str> {
    headers.get(HOST).map(|host| host.to_str().unwrap_or("?"))
}

fn is_origin_of(origin: &HeaderValue, authority: &str) -> bool {
    let Ok(origin) = origin.to_str() else { return false };
    origin.split_once("://").is_some_and(|(_scheme, site)| site.eq_ignore_ascii_case(authority))
}

fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|digit| digit.is_ascii_digit()) => host,
        _ => authority,
    }
}

fn is_allowed(authority: &str, settings: &Http) -> bool {
    let host = without_port(authority);
    let host = host.strip_suffix('.').unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || settings.allowed_hosts.iter().any(|allowed| allowed.matches(host) || allowed.matches(authority))
}

/// Refuses a request without `http.token`, if that is set. It may also be the parameter `token` of `query`.
pub fn check_token(headers: &HeaderMap, query: Option<&str>, settings: &Http) -> Result<(), Error> {
    if settings.token.is_none() {
        return Ok(());
    }
    let as_for_consul = || Some(headers.get("x-consul-token")?.to_str().ok()?.into());
    let in_query = || Some(form_urlencoded::parse(query?.as_bytes()).find(|(name, _)| name == "token")?.1);
    if accepts(given_token(headers).or_else(as_for_consul).or_else(in_query).as_deref(), settings) {
        return Ok(());
    }
    let error = Error::new(StatusCode::UNAUTHORIZED, "send this agent's http.token as `Authorization: Bearer TOKEN`");
    Err(error.with_header(WWW_AUTHENTICATE, "Basic realm=\"zoocar\""))
}

/// Whether a caller who gives this token, or none, may ask.
pub fn accepts(given: Option<&str>, settings: &Http) -> bool {
    let Some(token) = &settings.token else { return true };
    given.is_some_and(|given| given.as_bytes().ct_eq(token.0.as_bytes()).into())
}

/// The token comes as a bearer token or, since browsers and Eureka clients know nothing else, as a Basic password.
pub fn given_token(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    let authorization = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.trim().into());
    }
    let decoded = BASE64_STANDARD.decode(credentials.trim()).ok()?;
    let (_user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
    Some(password.to_owned().into())
}
