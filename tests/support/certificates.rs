//! A throwaway certificate authority, made with the `openssl` command.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::process::run;

/// PEM files of a certificate and its PKCS #8 key.
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// A certificate authority. Its files and those that it issued are deleted on drop.
pub struct Certificates {
    pub ca_file: PathBuf,
    dir: TempDir,
}

impl Certificates {
    pub async fn create() -> Self {
        let dir = TempDir::new().unwrap();
        let authority = Self { ca_file: dir.path().join("ca.pem"), dir };
        authority.request("ca", "-addext keyUsage=keyCertSign").await;
        authority
    }

    /// A certificate for servers and clients, valid for `names`, such as `DNS:localhost,IP:127.0.0.1`.
    pub async fn issue(&self, common_name: &str, names: &str) -> Identity {
        let extensions = format!("-addext subjectAltName={names} -addext basicConstraints=CA:FALSE");
        self.request(common_name, &format!("-CA ca.pem -CAkey ca.key {extensions}")).await
    }

    async fn request(&self, name: &str, extra: &str) -> Identity {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let args = format!("req -x509 -days 2 {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}");
        run(Command::new("openssl").args(args.split(' ')).current_dir(&self.dir)).await.success();
        let file = |extension| self.dir.path().join(format!("{name}.{extension}"));
        Identity { cert_file: file("pem"), key_file: file("key") }
    }
}
