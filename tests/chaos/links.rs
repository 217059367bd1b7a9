//! The proxy's slow and overloaded links behave as the tests that rely on them assume.

use std::time::Instant;

use futures_util::future::join_all;
use zookeeper_client::{Acls, CreateMode, Error};

use crate::support::*;

const SIZE: usize = 100_000;

#[tokio::test]
async fn a_link_can_be_long_narrow_or_throttled() {
    let zk = Zookeeper::start().await;
    let link = Proxy::start(zk.address).await;
    let client = crate::support::connector().with_session_timeout(secs(60)).connect(&link.to_string()).await.unwrap();
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    client.create("/large", &[0; SIZE], &persistent).await.unwrap();
    client.create("/small", &[], &persistent).await.unwrap();

    link.latency(ms(100));
    let began = Instant::now();
    let replies = join_all((0..100).map(|_| client.get_data("/small"))).await;
    assert!(replies.iter().all(Result::is_ok));
    assert!((ms(200)..secs(5)).contains(&began.elapsed()), "{:?}", began.elapsed());

    link.latency(ms(0));
    link.bandwidth(Some(10 * SIZE));
    let began = Instant::now();
    let replies = join_all((0..5).map(|_| client.get_data("/large"))).await;
    assert!(replies.iter().all(Result::is_ok));
    assert!(began.elapsed() >= ms(450), "{:?}", began.elapsed());
    assert_eq!(link.largest_request() / SIZE, 1);
    assert_eq!(link.largest_reply() / SIZE, 1);
    assert_eq!(link.most_bytes_in_flight() / SIZE, 5);

    link.throttle_reads_of("/large", 1);
    let replies = join_all(["/small", "/large", "/large"].map(|path| client.get_data(path))).await;
    assert!(matches!(replies[..], [Ok(_), Err(Error::Throttled), Ok(_)]));
    assert_eq!(link.throttled_reads(), 1);
}
