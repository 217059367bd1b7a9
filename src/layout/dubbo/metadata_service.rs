//! The call by which a consumer asks a provider for its revision's document, over Triple.

use std::collections::BTreeMap;

use prost::Message;

use super::NodeError;
use super::application::{Document, Entry, MAX_ENTRIES, MetadataService};
use crate::layout::{DecodeError, Question};
use crate::model::Endpoint;

/// A gRPC message is preceded by a compression flag and its length.
const FRAME_HEAD_BYTES: usize = 5;

#[derive(Message)]
struct MetadataInfo {
    #[prost(btree_map = "string, message", tag = "3")]
    services: BTreeMap<String, ServiceInfo>,
}

/// Reads a [`MetadataInfo`] only to count its entries, which takes no memory.
#[derive(Message)]
struct Outline {
    #[prost(message, repeated, tag = "3")]
    services: Vec<()>,
}

#[derive(PartialEq, Message)]
struct ServiceInfo {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(string, optional, tag = "2")]
    group: Option<String>,
    #[prost(string, optional, tag = "3")]
    version: Option<String>,
    #[prost(string, optional, tag = "4")]
    protocol: Option<String>,
    #[prost(int32, tag = "5")]
    port: i32,
    #[prost(string, optional, tag = "6")]
    path: Option<String>,
    #[prost(btree_map = "string, string", tag = "7")]
    params: BTreeMap<String, String>,
}

/// The question for a revision's document. The first version of the service is called with JSON, which needs Dubbo 3.3.
pub fn question(application: &str, revision: &str, service: MetadataService, endpoints: Vec<Endpoint>) -> Question {
    let (path, version, content_type, body) = if service.has_version_2 {
        // The request has a single field, number 1, which is how prost encodes a bare string.
        let message = revision.to_owned().encode_to_vec();
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        ("/org.apache.dubbo.metadata.MetadataServiceV2/GetMetadataInfo", "2.0.0", "application/grpc+proto", frame)
    } else {
        let arguments = serde_json::json!([revision]).to_string().into_bytes();
        ("/org.apache.dubbo.metadata.MetadataService/getMetadataInfo", "1.0.0", "application/json", arguments)
    };
    let headers = vec![
        ("content-type", content_type.into()),
        ("te", "trailers".into()),
        ("tri-service-group", application.into()),
        ("tri-service-version", version.into()),
    ];
    let check = |reply: &[u8]| document(reply).map(drop);
    Question { key: format!("{application}/{revision}"), endpoints, path, headers, body, check }
}

/// The document in the body of a reply to either version.
pub fn document(reply: &[u8]) -> Result<Document, DecodeError> {
    let document = if reply.starts_with(b"{") {
        Document::parse(reply).map_err(|_| NodeError::NoDocumentInReply)?
    } else {
        from_grpc(reply)?
    };
    // A provider that does not know the revision sends an empty one.
    if document.services.is_empty() {
        return Err(NodeError::NoDocumentInReply.into());
    }
    Ok(document)
}

/// The message in a gRPC frame that is not compressed.
fn message(reply: &[u8]) -> Option<&[u8]> {
    let ([0, length @ ..], message) = reply.split_first_chunk::<FRAME_HEAD_BYTES>()? else { return None };
    message.get(..u32::from_be_bytes(*length) as usize)
}

fn from_grpc(reply: &[u8]) -> Result<Document, NodeError> {
    let message = message(reply).ok_or(NodeError::NoDocumentInReply)?;
    let outline = Outline::decode(message).map_err(|_| NodeError::NoDocumentInReply)?;
    if outline.services.len() > MAX_ENTRIES {
        return Err(NodeError::TooManyEntries { limit: MAX_ENTRIES });
    }
    let info = MetadataInfo::decode(message).map_err(|_| NodeError::NoDocumentInReply)?;
    let mut services = BTreeMap::new();
    for (key, ServiceInfo { name, group, version, protocol, port, path, params }) in info.services {
        let params = params.into_iter().collect();
        services.insert(key, Entry { name, path, group, version, protocol, port: Some(port.into()), params });
    }
    Ok(Document { services })
}
