//! The output of `zoocar xds-bootstrap` is all that a client needs.

use crate::backend::Backend;
use crate::callers::*;
use crate::envoy::Envoy;
use crate::support::*;

#[tokio::test]
async fn every_client_works_with_no_setting() {
    // Java connects to a placeholder on loopback while a name has no instance.
    isolated(async {
        let (zk, a, b) = tokio::join!(Zookeeper::start(), Backend::start("a"), Backend::start("b"));
        let nodes = zk.client().await;
        nodes.register("orders", "a", "127.0.0.1", a.port).await;
        let agent = Agent::start(&zk, "").await;
        let mut callers = Callers::start(&agent, &[]).await;
        callers
            .each(async |caller| assert_eq!(distinct(caller.call("orders", 1).await), [Ok("a".into())].into()))
            .await;
        nodes.register("orders", "b", "127.0.0.1", b.port).await;
        callers.reach("orders", &["a", "b"]).await;

        let status = agent.status().await["xds"].take();
        assert_eq!(status["streams"], callers.0.len(), "{status}");
        for client in status["clients"].as_array().unwrap() {
            assert_eq!(client["names"], json!(["orders"]), "{status}");
        }

        // A name that is dialled before its service exists fails at once, and then comes to life.
        callers
            .each(async |caller| {
                let failure = caller.call("cart", 1).await.remove(0).unwrap_err();
                assert!(!failure.to_lowercase().contains("deadline"), "{:?}: {failure}", caller.kind);
            })
            .await;
        nodes.register("cart", "b", "127.0.0.1", b.port).await;
        callers.reach("cart", &["b"]).await;
        assert_no_rejection(&agent).await;
    })
    .await;
}

#[tokio::test]
async fn a_token_admits_every_client_and_a_wrong_one_is_refused() {
    const TOKEN: &str = "a-token-for-xds-clients";
    let (zk, a) = tokio::join!(Zookeeper::start(), Backend::start("a"));
    zk.client().await.register("orders", "a", "127.0.0.1", a.port).await;
    let agent = Agent::start(&zk, json!({"http": {"token": TOKEN}})).await;
    let mut callers = Callers::start(&agent, &[]).await;
    callers.reach("orders", &["a"]).await;

    let wrong = bootstrap(&agent, &[]).await.replace(TOKEN, "another-token");
    let mut stranger = Caller::start(Kind::Go, &wrong).await;
    assert_contains(stranger.call("orders", 1).await.remove(0).unwrap_err(), "this agent has an http.token");

    // The control socket needs no token.
    let for_grpc = agent.cli(&["xds-bootstrap"]).await;
    assert_contains(&for_grpc.stderr, "Java and Python cannot use the control socket");
    for kind in [Kind::Go, Kind::Node] {
        Caller::start(kind, &for_grpc.stdout).await.reaches("orders", &["a"]).await;
    }
    if !Envoy::is_left_out() {
        let for_envoy = agent.cli(&["xds-bootstrap", "--envoy"]).await.success();
        Caller::start(Kind::Envoy, &for_envoy).await.reaches("orders", &["a"]).await;
    }
    assert!(!agent.log().contains(TOKEN) && !agent.status().await.to_string().contains(TOKEN));
    assert_no_rejection(&agent).await;
}
