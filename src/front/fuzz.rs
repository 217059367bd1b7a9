//! The fuzz targets for what is read out of a request's head.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN};

pub use super::eureka::fuzz as eureka;
use super::params::Params;
use super::server::guard;
use crate::fuzz::CONFIG;

pub fn query(input: &[u8]) {
    let query = String::from_utf8_lossy(input);
    let (_sender, config) = tokio::sync::watch::channel(CONFIG.clone());
    _ = Params::parse(Some(&query), &["all", "index", "wait", "strategy", "key"], &config);
}

pub fn query_seeds() -> Vec<Vec<u8>> {
    ["tag=a+b&zone=%C3%A9&meta.k=v&prefer_zone=true&_=1", "all=yes&index=17&wait=1m30.5s&strategy=hash&key=k"]
        .map(Vec::from)
        .into()
}

/// The input has a line each for `Host`, `Origin` and `Authorization`.
pub fn headers(input: &[u8]) {
    let values = input.split(|byte| *byte == b'\n').filter_map(|line| HeaderValue::from_bytes(line).ok());
    let headers: HeaderMap = [HOST, ORIGIN, AUTHORIZATION].into_iter().zip(values).collect();
    _ = guard::check_site(&headers, &CONFIG.http);
    _ = guard::check_token(&headers, str::from_utf8(input).ok(), &CONFIG.http);
}

pub fn header_seeds() -> Vec<Vec<u8>> {
    ["[::1]:80\nhttp://[::1]:80\nBearer secret", "a.example.\nnull\nBasic YTpzZWNyZXQ="].map(Vec::from).into()
}
