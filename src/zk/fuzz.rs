//! The fuzz target for ZooKeeper's quota nodes.

pub fn quota(input: &[u8]) {
    super::quota::fits(input, input, i64::MAX);
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![b"count=2,bytes=9=;byteHardLimit=-1;countHardLimit=3".into()]
}
