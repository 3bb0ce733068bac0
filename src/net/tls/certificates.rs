//! What PEM files hold: our own certificate with its key, and the CAs that we trust.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, Error, RootCertStore};
use tracing::warn;

use super::renewal::{Contents, File, Renewed};
use super::{Failure, Reason, provider};
use crate::config::KeyPair;

pub struct Identity {
    path: PathBuf,
    key: Arc<CertifiedKey>,
    warning: Once,
    expiry: Option<UnixTime>,
}

impl Identity {
    pub fn load(pair: &KeyPair) -> Result<Arc<Renewed<Self>>> {
        Renewed::load(&[&pair.cert, &pair.key])
    }

    pub fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.key.clone().into())
    }

    /// What a peer would say of that certificate in the chain, if it is for one of these reasons.
    fn fault(&self, index: usize, reasons: [Reason; 2]) -> Option<String> {
        let failure = Failure::of(&verdict(self.key.cert.get(index)?, UnixTime::now())?);
        let which = if index > 0 { format!(", intermediate {index}") } else { String::new() };
        reasons.contains(&failure.reason).then(|| format!("{}{which}: {failure}", self.path.display()))
    }

    fn unfit_for_a_server(&self) -> Option<String> {
        self.fault(0, [Reason::CaAsLeaf, Reason::WrongUsage])
    }

    /// curl and browsers can be told to accept such a certificate, so it is no error.
    pub fn warn_if_unfit_for_a_server(&self) {
        if let Some(fault) = self.unfit_for_a_server() {
            self.warning.call_once(|| warn!("{fault}; burstscale's own clients will refuse it"));
        }
    }
}

impl Contents for Identity {
    fn parse(files: &[File]) -> Result<Self> {
        let [cert, key] = files else { bail!("expected a certificate and a key") };
        let (chain, cert_path, key_path) = (certificates(cert)?, cert.path.display(), key.path.display());
        let Ok(der) = PrivateKeyDer::from_pem_slice(&key.bytes) else {
            let is_locked = memchr::memmem::find(&key.bytes, b"ENCRYPTED").is_some();
            bail!(match is_locked {
                true => format!("{key_path}: the key has a passphrase; take it off with `openssl pkey`"),
                false => format!("{key_path}: it holds no private key in PEM"),
            });
        };
        let signer = provider().key_provider.load_private_key(der).map_err(|_| {
            anyhow!("{key_path}: expected a key of RSA with 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let (expiry, key) = (chain.iter().filter_map(expiry).min(), CertifiedKey::new(chain, signer));
        match key.keys_match() {
            Ok(()) => Ok(Self { path: cert.path.clone(), key: key.into(), warning: Once::new(), expiry }),
            Err(Error::InconsistentKeys(_)) => {
                bail!("{key_path} is not the key of the first certificate in {cert_path}")
            }
            Err(_) => bail!(
                "{cert_path}: expected X.509 version 3, with a subjectAltName and no unknown critical extension"
            ),
        }
    }

    fn check_dates(&self) -> Result<()> {
        let fault =
            (0..self.key.cert.len()).find_map(|it| self.fault(it, [Reason::Expired, Reason::NotYetValid]));
        fault.map_or(Ok(()), |fault| Err(anyhow!(fault)))
    }

    fn check_successor_of(&self, old: &Self) -> Result<()> {
        let fault = self.unfit_for_a_server().filter(|_| old.unfit_for_a_server().is_none());
        fault.map_or(Ok(()), |fault| Err(anyhow!(fault)))
    }

    /// The first in the chain.
    fn expiry(&self) -> Option<UnixTime> {
        self.expiry
    }
}

pub struct Authorities {
    path: PathBuf,
    pub roots: Arc<RootCertStore>,
    expiry: Option<UnixTime>,
}

impl Authorities {
    pub fn load(path: &Path) -> Result<Arc<Renewed<Self>>> {
        Renewed::load(&[path])
    }
}

impl Contents for Authorities {
    fn parse(files: &[File]) -> Result<Self> {
        let [file] = files else { bail!("expected one file of CAs") };
        let (all, mut roots) = (certificates(file)?, RootCertStore::empty());
        let expiry = all.iter().filter_map(expiry).max();
        for (index, certificate) in all.into_iter().enumerate() {
            roots.add(certificate).with_context(|| format!("{}: CA {}", file.path.display(), index + 1))?;
        }
        Ok(Self { path: file.path.clone(), roots: roots.into(), expiry })
    }

    /// rustls goes on trusting a CA that has expired, but curl and Prometheus do not.
    fn check_dates(&self) -> Result<()> {
        let lapsed = self.expiry.filter(|&it| it < UnixTime::now()).map(super::failure::date);
        lapsed.map_or(Ok(()), |at| Err(anyhow!("{}: its last CA expired at {at}", self.path.display())))
    }

    /// The last, since an old CA stays in the file for a while beside its successor.
    fn expiry(&self) -> Option<UnixTime> {
        self.expiry
    }
}

fn certificates(file: &File) -> Result<Vec<CertificateDer<'static>>> {
    let (path, all) = (file.path.display(), CertificateDer::pem_slice_iter(&file.bytes));
    let all: Vec<_> =
        all.collect::<Result<_, _>>().map_err(|_| anyhow!("{path}: its PEM is damaged or cut short"))?;
    ensure!(!all.is_empty(), "{path}: it holds no certificate in PEM");
    Ok(all)
}

/// Why a client that trusts no CA would refuse it. Dates and usage are judged before the issuer, and the
/// errors carry the dates, so this needs no X.509 parser of our own.
fn verdict(certificate: &CertificateDer<'_>, at: UnixTime) -> Option<Error> {
    let (parsed, roots) = (ParsedCertificate::try_from(certificate).ok()?, RootCertStore::empty());
    let algorithms = provider().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], at, algorithms).err()
}

fn expiry(certificate: &CertificateDer<'_>) -> Option<UnixTime> {
    match verdict(certificate, UnixTime::since_unix_epoch(Duration::MAX))? {
        Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. }) => Some(not_after),
        _ => None,
    }
}
