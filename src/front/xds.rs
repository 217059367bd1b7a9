//! xDS for gRPC's own clients and for Envoy: the aggregated stream, in its state-of-the-world form.
//!
//! Every name has a listener and a cluster, which follow from its service's settings. Its endpoints come from a
//! topic, which encodes them once for all streams. A stream queues only names, so a slow one delays nobody.

mod all_clusters;
mod endpoints;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod interest;
mod resources;
mod stream;
mod target;
mod topics;
mod wire;

use std::sync::Arc;

use futures_util::stream::unfold;
use tonic::Status;

use self::stream::ClientStream;
use self::topics::Topics;
use super::app::App;
use super::server::{GrpcResponse, ListenerKind, Request};

const STATE_OF_THE_WORLD: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const DELTA: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";

/// The xDS front end. It holds nothing until a client asks.
pub struct Xds {
    app: Arc<App>,
    topics: Arc<Topics>,
}

impl Xds {
    pub fn new(app: Arc<App>) -> Self {
        Self { topics: Arc::new(Topics::new(app.node.clone())), app }
    }

    /// Answers any gRPC request. One for another service gets UNIMPLEMENTED.
    pub fn handle(&self, request: Request, listener: ListenerKind) -> GrpcResponse {
        self.open_stream(request, listener).unwrap_or_else(Status::into_http)
    }

    fn open_stream(&self, request: Request, listener: ListenerKind) -> Result<GrpcResponse, Status> {
        if listener == ListenerKind::Metrics {
            return Err(Status::unimplemented("this listener serves only the metrics and the probes"));
        }
        match request.uri().path() {
            STATE_OF_THE_WORLD => {}
            DELTA => {
                return Err(Status::unimplemented(
                    "zoocar speaks only the state-of-the-world form; use `api_type: GRPC`",
                ));
            }
            _ => return Err(Status::unimplemented("zoocar serves only the aggregated discovery service")),
        }
        if request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
            return Err(Status::unimplemented("zoocar reads no compressed requests; turn compression off"));
        }
        let stream = ClientStream::open(self.app.clone(), self.topics.clone(), listener, request)?;
        // The box keeps the stream out of the futures that carry it.
        let responses = unfold(Some(Box::new(stream)), async |stream| {
            let mut stream = stream?;
            let next = stream.next().await;
            let rest = next.is_ok().then_some(stream);
            Some((next, rest))
        });
        Ok(wire::reply(responses))
    }
}
