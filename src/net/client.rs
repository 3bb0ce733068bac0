//! `reqwest`, set up to talk to the one server that it is pointed at.

use std::sync::{Arc, OnceLock};

use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;
use url::Url;

pub const USER_AGENT: &str = concat!("burstscale/", env!("CARGO_PKG_VERSION"));

fn tls() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(super::tls::provider()).with_safe_default_protocol_versions()
}

pub fn builder_for(url: &Url) -> Result<reqwest::ClientBuilder, rustls::Error> {
    // Roots are loaded only for https, so that plain HTTP works on a machine that has none.
    if url.scheme() != "https" {
        return builder_trusting(RootCertStore::empty());
    }
    Ok(builder(ClientConfig::clone(trusting_the_system()?)))
}

/// The system's roots are read once.
pub fn trusting_the_system() -> Result<&'static Arc<ClientConfig>, rustls::Error> {
    static CONFIG: OnceLock<Result<Arc<ClientConfig>, rustls::Error>> = OnceLock::new();
    let load = || Ok(Arc::new(tls()?.with_platform_verifier()?.with_no_client_auth()));
    CONFIG.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// A client that trusts `roots` in place of the system's.
pub fn builder_trusting(roots: RootCertStore) -> Result<reqwest::ClientBuilder, rustls::Error> {
    Ok(builder(tls()?.with_root_certificates(roots).with_no_client_auth()))
}

/// Left alone, reqwest would obey HTTP_PROXY even for loopback, and follow a redirect anywhere.
fn builder(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(1)
        .user_agent(USER_AGENT)
        .tls_backend_preconfigured(tls)
}

/// Reads `HOST:PORT`, or an http or https URL.
pub fn server_url(text: &str) -> Result<Url, String> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    url.ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "expected HOST:PORT, or an http or https URL".to_owned())
}
