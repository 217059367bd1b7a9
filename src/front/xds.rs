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

use std::sync::Arc;

use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};
use tonic::codegen::Service;
use tonic::{Request, Response, Status, Streaming};

use self::stream::ClientStream;
use self::topics::Topics;
use super::app::App;
use super::server::{self, GrpcResponse, ListenerKind};

/// Envoy lists its extensions in its first request, and all names in each one.
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The xDS front end. It holds nothing until a client asks.
pub struct Xds {
    app: Arc<App>,
    topics: Arc<Topics>,
}

/// The service as one listener offers it.
struct Offer {
    app: Arc<App>,
    topics: Arc<Topics>,
    listener: ListenerKind,
}

impl Xds {
    pub fn new(app: Arc<App>) -> Self {
        Self { topics: Arc::new(Topics::new(app.node.clone())), app }
    }

    /// Answers any gRPC request. One for another service gets UNIMPLEMENTED.
    pub async fn handle(&self, request: server::Request, listener: ListenerKind) -> GrpcResponse {
        if listener == ListenerKind::Metrics {
            return Status::unimplemented("this listener serves only the metrics and the probes").into_http();
        }
        let offer = Offer { app: self.app.clone(), topics: self.topics.clone(), listener };
        let mut service = AggregatedDiscoveryServiceServer::new(offer).max_decoding_message_size(MAX_REQUEST_BYTES);
        let Ok(response) = service.call(request).await;
        response
    }
}

#[async_trait::async_trait]
impl AggregatedDiscoveryService for Offer {
    type StreamAggregatedResourcesStream = BoxStream<'static, Result<DiscoveryResponse, Status>>;
    type DeltaAggregatedResourcesStream = BoxStream<'static, Result<DeltaDiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let stream = ClientStream::open(self.app.clone(), self.topics.clone(), self.listener, request)?;
        let responses = unfold(stream, async |mut stream| Some((stream.next().await.transpose()?, stream)));
        Ok(Response::new(responses.boxed()))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        Err(Status::unimplemented("zoocar speaks only the state-of-the-world form; use `api_type: GRPC`"))
    }
}
