//! HTTPS checks of servers with the certificates and settings that people really have, beside curl.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::oracle::Trials;
use crate::responders::{read_request, serve};
use crate::service;
use crate::support::nginx::nginx;
use crate::support::*;

/// Each certificate is `NAME.pem`. All but `rsa` share the key `leaf.key`.
const RECIPES: &str = r#"
for key in ca middle leaf; do openssl ecparam -genkey -name prime256v1 -out $key.key; done
openssl req -x509 -key ca.key -subj /CN=ca -out ca.pem
openssl req -x509 -key middle.key -subj /CN=ca -out impostor.pem
openssl req -x509 -key middle.key -subj /CN=middle -CA ca.pem -CAkey ca.key -out middle.pem
openssl req -x509 -newkey rsa:2048 -nodes -keyout rsa.key -subj /CN=localhost -out rsa.pem
own() { name=$1; shift; openssl req -x509 -key leaf.key -subj /CN=localhost -out $name.pem "$@"; }
leaf() { own "$@" -addext basicConstraints=CA:FALSE; }
ip="-addext subjectAltName=IP:127.0.0.1"
by_ca="-CA ca.pem -CAkey ca.key"
own self $ip
own marked-as-ca $by_ca $ip
leaf ip $by_ca $ip
leaf cn-only $by_ca
leaf dns $by_ca -addext 'subjectAltName=DNS:*.shop.example'
leaf for-clients $by_ca $ip -addext extendedKeyUsage=clientAuth
leaf chain -CA middle.pem -CAkey middle.key $ip
cp chain.pem no-chain.pem; cat middle.pem >> chain.pem
openssl req -new -key leaf.key -subj /CN=localhost | openssl x509 -req $by_ca -set_serial 1 -out version-1.pem
faketime '2020-01-01 12:00' openssl req -x509 -key leaf.key -subj /CN=localhost $ip -days 1 -out expired.pem
cat ip.pem leaf.key > combined.pem
openssl pkey -in leaf.key -aes128 -passout pass:word -out encrypted.key
"#;

/// Chains that break one rule each. An issuer is `NAME.pem` with the key `middle.key`, and `of-NAME.pem` is its leaf.
const CHAIN_RECIPES: &str = r#"
make() {
  name=$1; key=$2; subject=$3; extensions=$4; shift 4
  echo "$extensions" | tr ' ' '\n' > extensions
  openssl req -new -key $key.key -subj /CN=$subject | openssl x509 -req -extfile extensions -out $name.pem "$@"
}
ca=basicConstraints=CA:TRUE
ip=subjectAltName=IP:127.0.0.1
by_ca="-CA ca.pem -CAkey ca.key"
of() { make $2 leaf shop.example "$3" -CA $1.pem -CAkey middle.key; }
issuer() { n=$1; e=$2; shift 2; make $n middle $n "$e" "$@"; of $n of-$n $ip; }
root() { issuer "$@" -signkey middle.key; }
version_1() { openssl req -new -key leaf.key -subj /CN=shop.example | openssl x509 -req -CA $1.pem -CAkey middle.key -out $2.pem; }
root no-ca basicConstraints=CA:FALSE
version_1 no-ca old-of-no-ca
root unmarked subjectKeyIdentifier=hash
root by-usage keyUsage=keyCertSign
root client-ca "$ca extendedKeyUsage=clientAuth"
root odd-ca "$ca 1.2.3.4=critical,ASN1:NULL"
(openssl() { faketime '2020-01-01 12:00' openssl "$@"; }; make lapsed middle lapsed $ca -signkey middle.key)
of lapsed of-lapsed $ip
make renewed middle lapsed $ca -signkey middle.key; cat lapsed.pem >> renewed.pem
root limited "$ca nameConstraints=permitted;DNS:corp.example"
make of-limited leaf a $ip -CA limited.pem -CAkey middle.key
of limited cn-of-limited basicConstraints=CA:FALSE
version_1 limited old-of-limited
issuer limited-middle "$ca nameConstraints=permitted;DNS:corp.example" $by_ca
of limited-middle cn-of-limited-middle basicConstraints=CA:FALSE
issuer no-signing "$ca keyUsage=digitalSignature" $by_ca
make shallow ca shallow $ca,pathlen:0 -signkey ca.key
issuer too-deep $ca -CA shallow.pem -CAkey ca.key
make address-as-dns leaf 127.0.0.1 subjectAltName=DNS:127.0.0.1 $by_ca
make ca-for-clients leaf a "$ip $ca extendedKeyUsage=clientAuth" $by_ca
make signer leaf a "$ip $ca keyUsage=keyCertSign" $by_ca
make netscape leaf a "$ip nsCertType=client" $by_ca
make odd leaf a "$ip $ca 1.2.3.4=critical,ASN1:NULL" $by_ca
for name in first second; do make $name leaf a "$ip $ca" -signkey leaf.key; done
openssl x509 -in ca.pem -addtrust serverAuth -out trusted-form.pem
"#;

/// The certificates, and the servers that were started with them.
struct Lab {
    directory: TempDir,
    servers: Vec<Process>,
    log: Log,
}

impl Lab {
    async fn create() -> Self {
        let directory = tempfile::tempdir().unwrap();
        sh(&format!("cd {}\n{RECIPES}", directory.path().display())).await;
        Self { directory, servers: Vec::new(), log: Log::new("TLS servers") }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts OpenSSL's own server. Its options may name another key.
    async fn serve(&mut self, certificate: &str, options: &str) -> u16 {
        let address = free_address();
        let arguments = format!("s_server -www -accept {address} -cert {certificate}.pem -key leaf.key {options}");
        let mut command = Command::new("openssl");
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        self.servers.push(Process::spawn(&mut command, &self.log));
        eventually("it listens", async || std::net::TcpStream::connect(address)).await;
        address.port()
    }

    fn trusting(&self, certificate: &str) -> Value {
        json!({"http": "/", "ca_file": self.file(&format!("{certificate}.pem"))})
    }
}

fn with(mut check: Value, key: &str, value: impl serde::Serialize) -> Value {
    check[key] = json!(value);
    check
}

#[tokio::test]
async fn certificates_are_judged_as_curl_judges_them() {
    let mut lab = Lab::create().await;
    let mut trials = Trials::default();
    let by_ca = lab.trusting("ca");
    let named = |check: &Value, name: &str| with(check.clone(), "server_name", name);
    let unknown = "put its CA, or the certificate itself, in `ca_file`";

    let port = lab.serve("self", "").await;
    trials.passes("self-signed", port, lab.trusting("self"));
    trials.fails("self-signed-unknown", port, by_ca.clone(), unknown);
    trials.fails("cn-beside-other-names", port, named(&lab.trusting("self"), "other.example"), "only for 127.0.0.1");
    trials.fails("plain", port, json!({"http": "/"}), "`tls: true`");
    let port = lab.serve("rsa", "-key rsa.key -tls1_2").await;
    trials.passes("plain-recipe", port, named(&lab.trusting("rsa"), "localhost"));
    trials.fails("plain-recipe-by-address", port, lab.trusting("rsa"), "only for localhost; set `server_name`");

    for (certificate, version) in
        [("marked-as-ca", "-tls1_3"), ("version-1", "-tls1_3"), ("version-1", "-tls1_2"), ("cn-only", "")]
    {
        let port = lab.serve(certificate, version).await;
        let name = if certificate == "marked-as-ca" { "127.0.0.1" } else { "localhost" };
        let id = format!("{certificate}{version}");
        trials.passes(&id, port, named(&by_ca, name));
        trials.passes(&format!("{id}-unverified"), port, json!({"http": "/", "verify": false}));
        trials.fails(&format!("{id}-impostor"), port, named(&lab.trusting("impostor"), name), "`ca_file`");
    }

    let port = lab.serve("dns", "").await;
    trials.passes("wildcard", port, named(&by_ca, "a.shop.example"));
    trials.passes("pinned", port, named(&lab.trusting("dns"), "a.shop.example"));
    trials.fails("cn-is-overruled", port, named(&by_ca, "localhost"), "only for *.shop.example");
    let port = lab.serve("chain", "-cert_chain middle.pem").await;
    trials.passes("chain", port, by_ca.clone());
    trials.passes("other-host-header", port, with(by_ca.clone(), "headers", json!({"Host": "shop.example"})));
    let port = lab.serve("no-chain", "").await;
    trials.fails("no-chain", port, by_ca.clone(), "leaves out an intermediate");
    trials.passes("intermediate-trusted", port, lab.trusting("middle"));
    let port = lab.serve("expired", "").await;
    trials.fails("expired", port, lab.trusting("expired"), "expired at 2020-01-0");
    trials.passes("expired-unverified", port, json!({"http": "/", "verify": false}));
    trials.fails("for-clients", lab.serve("for-clients", "").await, by_ca, "not meant for a server");
    trials.compare(1).await;
}

#[tokio::test]
async fn every_certificate_of_a_chain_must_be_fit_for_its_place() {
    let mut lab = Lab::create().await;
    sh(&format!("cd {}\n{CHAIN_RECIPES}", lab.directory.path().display())).await;
    let mut trials = Trials::default();
    for (leaf, intermediate, trusted, cause) in [
        ("of-by-usage", None, "by-usage", None),
        ("of-lapsed", None, "renewed", None),
        ("of-limited", None, "limited", None),
        ("of-lapsed", None, "lapsed", Some("expired at")),
        ("second", None, "first", Some("no trusted authority")),
        ("of-no-ca", None, "no-ca", Some("may not sign")),
        ("old-of-no-ca", None, "no-ca", Some("may not sign")),
        ("of-unmarked", None, "unmarked", Some("may not sign")),
        ("of-no-signing", Some("no-signing"), "ca", Some("may not sign")),
        ("of-too-deep", Some("too-deep"), "shallow", Some("pathlen")),
        ("cn-of-limited", None, "limited", Some("name constraints")),
        ("old-of-limited", None, "limited", Some("name constraints")),
        ("cn-of-limited-middle", Some("limited-middle"), "ca", Some("name constraints")),
        ("address-as-dns", None, "ca", Some("only for DNS:127.0.0.1")),
        ("of-client-ca", None, "client-ca", Some("not meant for a server")),
        ("ca-for-clients", None, "ca", Some("not meant for a server")),
        ("for-clients", None, "for-clients", Some("not meant for a server")),
        ("signer", None, "ca", Some("not meant for a server")),
        ("netscape", None, "ca", Some("not meant for a server")),
        ("odd", None, "ca", Some("critical extension")),
        ("of-odd-ca", None, "odd-ca", Some("critical extension")),
    ] {
        let options = intermediate.map(|name| format!("-cert_chain {name}.pem")).unwrap_or_default();
        let port = lab.serve(leaf, &options).await;
        let mut check = lab.trusting(trusted);
        if leaf.starts_with("cn-") || leaf.starts_with("old-") {
            check = with(check, "server_name", "shop.example");
        }
        let id = format!("{leaf}-by-{trusted}");
        match cause {
            Some(cause) => trials.fails(&id, port, check, cause),
            None => trials.passes(&id, port, check),
        }
    }
    trials.compare(1).await;

    let services = [service("orders", 80, json!([lab.trusting("trusted-form")]))];
    let agent = Agent::new(free_address(), json!({"services": services}));
    assert_contains(run(zoocar(&["validate", "--config"]).arg(agent.config_path())).await.failure(), "openssl x509");
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let mut lab = Lab::create().await;
    let mut trials = Trials::default();
    for version in ["tls1_2", "tls1_3"] {
        let port = lab.serve("ip", &format!("-{version} -Verify 2 -verify_return_error -CAfile ca.pem")).await;
        let presenting = |file: &str| with(lab.trusting("ca"), "cert_file", lab.file(file));
        let with_key = |file: &str| with(presenting(file), "key_file", lab.file("leaf.key"));
        trials.passes(&format!("{version}-chain"), port, with_key("chain.pem"));
        trials.passes(&format!("{version}-version-1"), port, with_key("version-1.pem"));
        trials.passes(&format!("{version}-combined"), port, presenting("combined.pem"));
        trials.fails(&format!("{version}-none"), port, lab.trusting("ca"), "give `cert_file` and `key_file`");
        trials.fails(&format!("{version}-stranger"), port, with_key("self.pem"), "from a CA that it trusts");
    }
    trials.compare(2).await;

    for (key, cause) in
        [("ca.key", "does not belong"), ("encrypted.key", "is encrypted"), ("ca.pem", "no PEM private key")]
    {
        let check = json!({"http": "/", "cert_file": lab.file("ip.pem"), "key_file": lab.file(key)});
        let agent = Agent::new(free_address(), json!({"services": [service("orders", 80, json!([check]))]}));
        assert_contains(run(zoocar(&["validate", "--config"]).arg(agent.config_path())).await.failure(), cause);
    }
}

#[tokio::test]
async fn a_server_that_demands_a_name_and_prefers_http2_passes() {
    let lab = Lab::create().await;
    let port = free_port();
    let servers = format!(
        "server {{ listen 127.0.0.1:{port} ssl http2 default_server; ssl_reject_handshake on; }}
         server {{
           listen 127.0.0.1:{port}; server_name a.shop.example; ssl_certificate dns.pem; ssl_certificate_key leaf.key;
           return 200 '$server_protocol $request_method $host $content_length';
         }}"
    );
    let _nginx = nginx(&servers, lab.directory.path(), &Log::new("nginx"));
    let mut trials = Trials::default();
    let named = with(lab.trusting("ca"), "server_name", "a.shop.example");
    trials.passes("named", port, with(named.clone(), "body", "HTTP/2.0 GET a.shop.example"));
    let posting = with(with(named, "request_body", "abc"), "headers", json!({"Connection": "close"}));
    trials.passes("posting", port, with(posting, "body", "POST a.shop.example 3"));
    trials.fails("nameless", port, lab.trusting("ca"), "set `server_name`");
    trials.compare(2).await;

    // curl takes no name from this header.
    let by_header = with(lab.trusting("ca"), "headers", json!({"host": format!("a.shop.example:{port}")}));
    let agent = crate::offline(json!({"services": [service("orders", port, json!([by_header]))]})).await;
    agent.judges("orders", "up").await;
}

#[tokio::test]
async fn a_reply_that_ends_without_close_notify_counts() {
    let lab = Lab::create().await;
    let chain = vec![CertificateDer::from_pem_file(lab.file("ip.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(lab.file("leaf.key")).unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let port = serve(move |stream| {
        let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        read_request(&mut stream);
        _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nUP");
    });
    let mut trials = Trials::default();
    trials.passes("has-text", port, with(lab.trusting("ca"), "body", "UP"));
    trials.fails("lacks-text", port, with(lab.trusting("ca"), "body", "READY"), "lacks the expected text");
    trials.compare(5).await;
}
