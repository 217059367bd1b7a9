//! Matching a request against a table of routes.

use std::borrow::Cow;

use hyper::Method;

use super::reply::Error;
use super::request::decode;

/// One method on one path. A route for GET also answers HEAD. `E` names what a route of its table does.
pub struct Route<E> {
    pub method: Method,
    /// A segment in braces is a variable, which fits any one segment.
    pub segments: &'static [&'static str],
    pub endpoint: E,
}

pub const fn route<E>(method: Method, segments: &'static [&'static str], endpoint: E) -> Route<E> {
    Route { method, segments, endpoint }
}

impl<E> Route<E> {
    /// Gives the names of the path's variables, in order.
    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.segments.iter().filter_map(|segment| variable_name(segment))
    }

    /// Gives the segment that `path` has in the place of a variable, as it was sent.
    pub fn raw_variable<'a>(&self, name: &str, path: &[&'a str]) -> Result<&'a str, Error> {
        for (segment, value) in self.segments.iter().zip(path) {
            if variable_name(segment) == Some(name) {
                return Ok(value);
            }
        }
        Err(Error::internal(format!("this route has no variable {name:?}")))
    }

    /// Gives a variable's value, percent-decoded.
    pub fn variable<'a>(&self, name: &str, path: &[&'a str]) -> Result<Cow<'a, str>, Error> {
        decode(self.raw_variable(name, path)?)
    }

    fn fits(&self, path: &[&str]) -> bool {
        self.segments.len() == path.len()
            && self.segments.iter().zip(path).all(|(segment, given)| segment.starts_with('{') || segment == given)
    }
}

fn variable_name(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

/// Gives the first row that fits a request.
pub fn find<'a, E>(table: &'a [Route<E>], method: &Method, path: &[&str]) -> Option<&'a Route<E>> {
    let method = if method == Method::HEAD { &Method::GET } else { method };
    table.iter().find(|route| route.fits(path) && route.method == method)
}

/// Lists the methods that a path takes, as in `GET, PUT`. Gives `None` if no row has the path.
pub fn allowed_methods<E>(table: &[Route<E>], path: &[&str]) -> Option<String> {
    let mut allowed = Vec::new();
    for route in table.iter().filter(|route| route.fits(path)) {
        if !allowed.contains(&route.method.as_str()) {
            allowed.push(route.method.as_str());
        }
    }
    if allowed.is_empty() { None } else { Some(allowed.join(", ")) }
}
