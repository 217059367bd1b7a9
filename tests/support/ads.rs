//! A bare client of xDS's aggregated stream, which sends exactly what a test tells it to.

use std::net::SocketAddr;

use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::config::core::v3::{Node, address};
use envoy_types::pb::envoy::config::endpoint::v3::lb_endpoint::HostIdentifier;
use envoy_types::pb::envoy::config::endpoint::v3::{ClusterLoadAssignment, LbEndpoint};
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use futures_util::stream::poll_fn;
use prost::{Message, Name};
use tokio::sync::mpsc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use super::promptly;

pub type Client = AggregatedDiscoveryServiceClient<Channel>;

pub async fn connect(address: SocketAddr) -> Client {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    // The protocol's own first window, so that a stream that is not read soon holds up its sender.
    let endpoint = endpoint.initial_stream_window_size(65_535);
    Client::new(endpoint.connect().await.unwrap())
}

/// One stream. It names its node only in its first request.
pub struct Ads {
    node: Option<Node>,
    requests: mpsc::UnboundedSender<DiscoveryRequest>,
    responses: Streaming<DiscoveryResponse>,
}

impl Ads {
    /// Opens a stream on a connection of its own.
    pub async fn open(address: SocketAddr) -> Self {
        let node = Node { id: "bare".into(), ..Default::default() };
        Self::on(connect(address).await, node).await.unwrap()
    }

    pub async fn on(mut client: Client, node: Node) -> Result<Self, Status> {
        let (requests, mut queue) = mpsc::unbounded_channel();
        let opened = client.stream_aggregated_resources(poll_fn(move |context| queue.poll_recv(context))).await?;
        Ok(Self { node: Some(node), requests, responses: opened.into_inner() })
    }

    pub fn send(&mut self, mut request: DiscoveryRequest) {
        request.node = self.node.take();
        // The next read shows why a stream has ended.
        _ = self.requests.send(request);
    }

    pub fn ask<T: Name>(&mut self, names: &[&str]) {
        self.send(request::<T>(names));
    }

    pub async fn next(&mut self) -> DiscoveryResponse {
        promptly("an xDS response", self.responses.message()).await.unwrap().expect("the stream is open")
    }

    /// Gives the resources of the next response, which must be of this type.
    pub async fn resources<T: Name + Default>(&mut self) -> Vec<T> {
        unpack(&self.next().await)
    }

    /// Gives the name and the addresses in the next response, which must hold one name's endpoints.
    pub async fn endpoints(&mut self) -> (String, Vec<String>) {
        let [assignment] = &self.resources::<ClusterLoadAssignment>().await[..] else { panic!("not one resource") };
        (assignment.cluster_name.clone(), addresses(assignment))
    }

    /// Reads to the end of the stream, and gives the error that ended it.
    pub async fn error(&mut self) -> Status {
        loop {
            match promptly("the stream's end", self.responses.message()).await {
                Ok(Some(_)) => {}
                Ok(None) => panic!("the stream ended without an error"),
                Err(status) => return status,
            }
        }
    }
}

pub fn request<T: Name>(names: &[&str]) -> DiscoveryRequest {
    let resource_names = names.iter().map(ToString::to_string).collect();
    DiscoveryRequest { type_url: T::type_url(), resource_names, ..Default::default() }
}

pub fn acknowledgement(response: &DiscoveryResponse, names: &[&str]) -> DiscoveryRequest {
    DiscoveryRequest {
        type_url: response.type_url.clone(),
        version_info: response.version_info.clone(),
        response_nonce: response.nonce.clone(),
        resource_names: names.iter().map(ToString::to_string).collect(),
        ..Default::default()
    }
}

pub fn unpack<T: Name + Message + Default>(response: &DiscoveryResponse) -> Vec<T> {
    assert_eq!(response.type_url, T::type_url());
    response.resources.iter().map(|resource| T::decode(&resource.value[..]).unwrap()).collect()
}

/// Each as `ip:port`, sorted.
pub fn addresses(assignment: &ClusterLoadAssignment) -> Vec<String> {
    let mut found = Vec::from_iter(assignment.endpoints.iter().flat_map(|group| &group.lb_endpoints).map(address_of));
    found.sort();
    found
}

fn address_of(member: &LbEndpoint) -> String {
    let Some(HostIdentifier::Endpoint(endpoint)) = &member.host_identifier else { panic!("no endpoint") };
    let Some(address::Address::SocketAddress(socket)) = &endpoint.address.as_ref().unwrap().address else {
        panic!("no socket address");
    };
    let Some(PortSpecifier::PortValue(port)) = socket.port_specifier else { panic!("no port") };
    format!("{}:{port}", socket.address)
}
