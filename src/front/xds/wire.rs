//! The gRPC messages of a stream.
//!
//! Tonic's server would keep a copy of the last response for each stream. Here all streams send the same bytes.

use std::convert::Infallible;

use bytes::{BufMut, Bytes};
use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use envoy_types::pb::google::protobuf::Any;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming};
use hyper::header::CONTENT_TYPE;
use prost::Message;
use tonic::codec::BufferSettings;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Status, Streaming};
use tonic_prost::ProstDecoder;

use crate::front::server::GrpcResponse;

/// Envoy lists its extensions in its first request, and all names in each one.
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// An acknowledgement fits. The buffer grows for a longer request.
const REQUEST_BUFFER_BYTES: usize = 512;
const NOT_COMPRESSED: u8 = 0;

/// The resources of a response, encoded as a response that has no other field. A clone copies nothing.
#[derive(Clone, PartialEq)]
pub struct Resources(Bytes);

impl Resources {
    pub fn encode(resources: Vec<Any>) -> Self {
        let response = DiscoveryResponse { resources, ..Default::default() };
        Self(response.encode_to_vec().into())
    }
}

/// One message in two parts, which protobuf reads as one.
pub struct Response {
    /// gRPC's prefix, and the fields that differ between streams.
    head: Bytes,
    resources: Resources,
}

impl Response {
    pub fn new(type_url: String, version: String, resources: Resources) -> Self {
        let fields =
            DiscoveryResponse { version_info: version.clone(), nonce: version, type_url, ..Default::default() };
        let fields = fields.encode_to_vec();
        let mut head = vec![NOT_COMPRESSED];
        head.put_u32((fields.len() + resources.0.len()) as u32);
        head.extend(fields);
        Self { head: head.into(), resources }
    }
}

pub fn requests(body: Incoming) -> Streaming<DiscoveryRequest> {
    let decoder = ProstDecoder::new(BufferSettings::new(REQUEST_BUFFER_BYTES, REQUEST_BUFFER_BYTES));
    Streaming::new_request(decoder, body, None, Some(MAX_REQUEST_BYTES))
}

/// `responses` must end with one status, which becomes the trailers.
pub fn reply(responses: impl Stream<Item = Result<Response, Status>> + Send + 'static) -> GrpcResponse {
    let frames = responses.flat_map(|next| stream::iter(frames(next))).map(Ok::<_, Infallible>);
    let mut reply = GrpcResponse::new(tonic::body::Body::new(StreamBody::new(frames)));
    reply.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    reply
}

fn frames(next: Result<Response, Status>) -> Vec<Frame<Bytes>> {
    match next {
        Ok(Response { head, resources }) => {
            [head, resources.0].into_iter().filter(|part| !part.is_empty()).map(Frame::data).collect()
        }
        Err(status) => {
            let mut trailers = HeaderMap::new();
            // Only details can fail to become a header, and the code is written before them.
            _ = status.add_header(&mut trailers);
            vec![Frame::trailers(trailers)]
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;

    #[test]
    fn the_two_parts_read_as_one_message() {
        let resource = Any { type_url: "a".into(), value: vec![7; 300] };
        for resources in [vec![], vec![resource.clone(), resource]] {
            let response = Response::new("t".into(), "9".into(), Resources::encode(resources.clone()));
            let parts: Vec<Bytes> = frames(Ok(response)).into_iter().map(|frame| frame.into_data().unwrap()).collect();
            let mut message = Bytes::from(parts.concat());
            assert_eq!(message.get_u8(), 0);
            assert_eq!(message.get_u32() as usize, message.len());
            let expected = DiscoveryResponse {
                version_info: "9".into(),
                nonce: "9".into(),
                type_url: "t".into(),
                resources,
                ..Default::default()
            };
            assert_eq!(DiscoveryResponse::decode(message).unwrap(), expected);
        }
    }
}
