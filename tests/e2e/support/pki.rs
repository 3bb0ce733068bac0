//! A CA, and the files of the certificates that it signs.

use std::fs;
use std::os::unix::fs::symlink;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};

use super::Scratch;

/// What a certificate is for unless a test says otherwise.
const NAMES: [&str; 3] = ["localhost", "127.0.0.1", "*.shop.svc"];

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

fn params() -> CertificateParams {
    CertificateParams::new(NAMES.map(str::to_owned)).unwrap()
}

impl Ca {
    pub fn new() -> Self {
        Self::until(4000)
    }

    /// It expires at the start of that year.
    pub fn until(year: i32) -> Self {
        let mut params = params();
        params.not_after = date_time_ymd(year, 1, 1);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u64(..)));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self) -> Secret {
        self.sign(params())
    }

    pub fn issue_for(&self, name: &str) -> Secret {
        self.issue_for_all([name])
    }

    pub fn issue_for_all<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Secret {
        self.sign(CertificateParams::new(Vec::from_iter(names.into_iter().map(str::to_owned))).unwrap())
    }

    /// From the start of one year to that of another.
    pub fn issue_dated(&self, from: i32, until: i32) -> Secret {
        let mut params = params();
        (params.not_before, params.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        self.sign(params)
    }

    /// Its own certificate, in place of one that it has signed.
    pub fn itself(&self) -> Secret {
        Secret::new([self.0.pem(), self.0.key().serialize_pem(), self.0.pem()])
    }

    fn sign(&self, params: CertificateParams) -> Secret {
        let key = KeyPair::generate().unwrap();
        Secret::new([params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem(), self.0.pem()])
    }
}

const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];

/// Laid out as the kubelet mounts a Secret: each file is a link into `..data`, which is a link too.
pub struct Secret {
    pub cert: String,
    pub key: String,
    pub ca: String,
    files: Scratch,
}

impl Secret {
    fn new(texts: [String; 3]) -> Self {
        let files = Scratch::new();
        let [cert, key, ca] = FILES.map(|name| {
            symlink(format!("..data/{name}"), files.path(name)).unwrap();
            files.path(name).display().to_string()
        });
        let this = Self { cert, key, ca, files };
        this.swap(texts);
        this
    }

    pub fn texts(&self) -> [String; 3] {
        [&self.cert, &self.key, &self.ca].map(|path| fs::read_to_string(path).unwrap())
    }

    /// All three at once.
    pub fn swap(&self, texts: [String; 3]) {
        let version = format!("..{}", fastrand::u64(..));
        for (name, text) in FILES.iter().zip(texts) {
            self.files.write(format!("{version}/{name}"), text);
        }
        symlink(version, self.files.path("..new")).unwrap();
        fs::rename(self.files.path("..new"), self.files.path("..data")).unwrap();
    }

    pub fn flags(&self) -> [&str; 4] {
        ["--tls-cert", &self.cert, "--tls-key", &self.key]
    }

    /// For a listener that asks for no client certificate.
    pub fn pair(&self) -> Value {
        json!({"cert": self.cert, "key": self.key})
    }

    pub fn all(&self) -> Value {
        json!({"cert": self.cert, "key": self.key, "ca": self.ca})
    }
}
