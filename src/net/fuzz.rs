//! The fuzz targets for the host's network files, and for a server's certificate.

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::advertise::default_route;
use super::resolver::system::Settings;
use super::tls::x509::Certificate;

/// The input is taken for each of the resolver's files, and for both tables of routes.
pub fn file(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    default_route(&text, "");
    let settings = Settings { hosts: text.clone(), resolv_conf: text.clone(), nsswitch_conf: text };
    settings.addresses_in_hosts_file("a");
    settings.name_server();
    assert!(settings.candidates("a").contains(&"a".into()), "the name itself is never tried");
}

pub fn file_seeds() -> Vec<Vec<u8>> {
    let resolver = "hosts: files dns\n::1 b A # c\nnameserver 192.0.2.1\nsearch x y\noptions ndots:2\n";
    let routes = "eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0\n00 00 00 00 fe80 00000400 1 0 3 eth1\n";
    vec![resolver.into(), routes.into()]
}

pub fn certificate(input: &[u8]) {
    let Some(certificate) = Certificate::parse(input) else { return };
    assert!(!certificate.has_alternative_hosts() || !certificate.hosts().is_empty());
    certificate.hosts();
    certificate.not_before();
    certificate.not_after();
    certificate.is_authority();
    certificate.max_depth();
    certificate.constrains_names();
    certificate.allows_server_auth();
    certificate.has_key_for_serving();
    certificate.has_unknown_critical_extension();
}

pub fn certificate_seeds() -> Vec<Vec<u8>> {
    let pem = include_bytes!("../../tests/fixtures/certificate.pem");
    vec![CertificateDer::from_pem_slice(pem).expect("a certificate").to_vec()]
}
