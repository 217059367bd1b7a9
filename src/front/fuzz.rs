//! The fuzz targets for what is read out of a request's head.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use hyper::header::{ACCEPT, AUTHORIZATION, HOST, HeaderValue, ORIGIN};
use hyper::{HeaderMap, Method};

pub use super::eureka::fuzz as eureka;
use super::native::history;
use super::native::orders::{DrainRequest, WeightRequest};
use super::params::Params;
use super::server::guard;
pub use super::xds::fuzz as xds;
use super::{consul, dashboard, routes};
use crate::catalog::Catalog;
use crate::catalog::directory::{Directory, Slot, View};
use crate::catalog::list::List;
use crate::catalog::listed::Listed;
use crate::fuzz::CONFIG;
use crate::model::Instance;
use crate::node::CatalogReader;

/// It knows one service, which is too large for a small DNS reply.
pub(super) static CATALOG: LazyLock<CatalogReader> = LazyLock::new(|| {
    let listed = |n: u8| {
        let ip: IpAddr =
            if n < 35 { [192, 0, 2, n].into() } else { Ipv4Addr::new(192, 0, 2, n).to_ipv6_compatible().into() };
        let instance =
            Instance { tags: vec!["v2".into()].into(), ..Instance::new(format!("{n:02}"), ip.to_string(), Some(80)) };
        Listed::new(None, instance)
    };
    let (catalog, _) = Catalog::new();
    let slot = Slot::new("a.b".into());
    let own = Arc::new(List::new("a.b".into(), 1, None, (0..40).map(listed).collect()));
    slot.show(Some(View::Lists { own, nested: Default::default(), hidden: Default::default() }));
    let mut directory = Directory::of(vec![(slot, true)]);
    directory.is_known = true;
    catalog.set_directory(directory);
    CatalogReader::new(catalog)
});

/// The input is taken for the query of each route, for the body of an order, and for a path.
pub fn query(input: &[u8]) {
    let query = String::from_utf8_lossy(input);
    let (_sender, config) = tokio::sync::watch::channel(CONFIG.clone());
    _ = Params::parse(Some(&query), &["all", "index", "wait", "strategy", "key"], &config);
    _ = consul::query::Query::parse(Some(&query), &CONFIG);
    _ = dashboard::detail::Page::parse(&query);
    _ = history::parse(Some(&query));
    eureka::query(&query);
    for (body, query) in [(input, None), (b"", Some(&*query))] {
        _ = DrainRequest::read(body, query);
        _ = WeightRequest::read(body, query);
    }
    if let Ok(path) = routes::split(&query, &mut Default::default())
        && let Some(route) = routes::find(&Method::GET, path)
    {
        for name in route.variables() {
            assert!(route.raw_variable(name, path).is_ok_and(|value| !value.is_empty()));
            _ = route.variable(name, path);
        }
    }
}

pub fn query_seeds() -> Vec<Vec<u8>> {
    [
        "tag=a+b&zone=%C3%A9&meta.k=v&prefer_zone=true&_=1",
        "all=yes&index=17&wait=1m30.5s&strategy=hash&key=k",
        "dc=curator&tag=a&passing=1&stale&index=3&wait=5m&ns=default",
        "service=a&since=2027-01-02T09:00:00Z&after=3",
        "value=OUT_OF_SERVICE&lastDirtyTimestamp=17",
        "weight=5&reason=a&expires_in=1h",
        r#"{"weight": "5", "reason": "a", "expires_in": "1h"}"#,
        "/v1/services/a%2Fb/pick",
    ]
    .map(Vec::from)
    .into()
}

/// The input has a line each for `Host`, `Origin`, `Authorization` and `Accept`.
pub fn headers(input: &[u8]) {
    let values = input.split(|byte| *byte == b'\n').filter_map(|line| HeaderValue::from_bytes(line).ok());
    let headers: HeaderMap = [HOST, ORIGIN, AUTHORIZATION, ACCEPT].into_iter().zip(values).collect();
    _ = guard::check_site(&headers, &CONFIG.http);
    _ = guard::check_token(&headers, str::from_utf8(input).ok(), &CONFIG.http);
    eureka::headers(&headers);
}

pub fn header_seeds() -> Vec<Vec<u8>> {
    ["[::1]:80\nhttp://[::1]:80\nBearer secret\na/json;q=0.5, b", "a.example.\nnull\nBasic YTpzZWNyZXQ="]
        .map(Vec::from)
        .into()
}
