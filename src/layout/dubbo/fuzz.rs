//! The fuzz target for the replies of Dubbo's metadata service.

use super::metadata_service::document;

pub fn reply(input: &[u8]) {
    let Ok(document) = document(input) else { return };
    for export in document.exports("a.B").unwrap_or_default() {
        assert_ne!(export.port, Some(0));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let json = br#"{"services":{"k":{"name":"a.B","group":"g","protocol":"tri","port":80,"params":{"weight":"5"}}}}"#;
    let grpc = b"\0\0\0\0\x1b\x1a\x19\x0a\x01k\x12\x14\x0a\x03a.B\x22\x03tri\x28\x50\x3a\x06\x0a\x01k\x12\x01v";
    vec![json.into(), grpc.into()]
}
