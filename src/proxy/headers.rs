//! What a proxy takes off a message, and what it adds.

use std::net::IpAddr;
use std::time::Duration;

use http::header::{CONNECTION, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, UPGRADE};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, Version};

pub use crate::net::tls::refusal::NOT_TAKEN;

/// This header says `activator` on a request that an activator has counted already.
pub const PROXIED_BY: HeaderName = HeaderName::from_static("k-proxy-request");
pub const ACTIVATOR: HeaderValue = HeaderValue::from_static("activator");
/// A full sidecar names its revision in this header, which stays on the request until it is back at a sidecar.
pub const OVERFLOW: HeaderName = HeaderName::from_static("burstscale-overflow");
/// An activator that has held a request says for how many microseconds, so that a sidecar counts on from there.
pub const WAITED: HeaderName = HeaderName::from_static("burstscale-waited-microseconds");
/// A proxy sends this to the next one if the request is in an access log, and gets a [`RECEIPT`] on the response.
pub const LOGGED: HeaderName = HeaderName::from_static("burstscale-logged");
pub const RECEIPT: HeaderName = HeaderName::from_static("burstscale-receipt");
pub const TRUE: HeaderValue = HeaderValue::from_static("true");

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Transfer-Encoding is not in this list: both hops speak the same protocol, and hyper frames the
/// body anew by it. Without it, the chunked body of a GET would be dropped.
pub static HOP_BY_HOP: [HeaderName; 7] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    UPGRADE,
];

/// As `HeaderMap::get`, for a name of our own that few messages have. Hashing it costs more than comparing it with
/// each name that is there, since lengths that differ end a comparison.
#[inline]
pub fn find<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    headers.keys().any(|it| it == name).then(|| headers.get(name))?
}

/// As [`find`], and takes the header off.
#[inline]
pub fn take(headers: &mut HeaderMap, name: &HeaderName) -> Option<HeaderValue> {
    headers.keys().any(|it| it == name).then(|| headers.remove(name))?
}

pub fn microseconds(value: Option<&HeaderValue>) -> Option<Duration> {
    value?.to_str().ok()?.parse().ok().map(Duration::from_micros)
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token))
}

/// The protocol that the message asks to switch to. Not h2c, whose streams would get past the limit.
pub fn upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(UPGRADE)?;
    (has_token(headers, &CONNECTION, "upgrade") && !has_token(headers, &UPGRADE, "h2c"))
        .then(|| protocol.clone())
}

/// Leaves only `upgrade` of what concerns a single hop.
pub fn strip_hop_by_hop(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    if headers.keys().any(|name| HOP_BY_HOP.contains(name)) {
        let named: Vec<HeaderName> =
            tokens(headers, &CONNECTION).filter_map(|name| name.parse().ok()).collect();
        for name in named.iter().chain(&HOP_BY_HOP) {
            headers.remove(name);
        }
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

/// The host that the client asked for, perhaps with a port.
pub fn host<B>(request: &Request<B>) -> Option<&str> {
    request.uri().authority().map(|it| it.as_str()).or_else(|| request.headers().get(HOST)?.to_str().ok())
}

/// RFC 9112 has a server refuse a request without exactly one host, lest two hops disagree on which host is meant.
pub fn names_one_host<B>(request: &Request<B>) -> bool {
    match request.headers().get_all(HOST).iter().count() {
        0 => request.version() < Version::HTTP_11 || request.uri().authority().is_some(),
        lines => lines == 1,
    }
}

/// Makes a client's request one for the next hop. Without a `client`, this hop is not shown.
pub fn forward<B>(
    request: &mut Request<B>,
    client: Option<IpAddr>,
    is_tls: bool,
    upgrade: Option<HeaderValue>,
) {
    let host = match request.uri().authority() {
        Some(authority) => authority.as_str().parse().ok(),
        None => request.headers().get(HOST).cloned(),
    };
    let headers = request.headers_mut();
    // gRPC servers insist on `TE: trailers`.
    let takes_trailers = has_token(headers, &TE, "trailers");
    strip_hop_by_hop(headers, upgrade);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }

    if let Some(client) = client.map(|it| it.to_canonical()) {
        append(headers, FORWARDED_FOR, client.to_string());
        if headers.contains_key(FORWARDED) {
            let node = if client.is_ipv4() { format!("for={client}") } else { format!("for=\"[{client}]\"") };
            append(headers, FORWARDED, if is_tls { node + ";proto=https" } else { node });
        }
    }
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(if is_tls { "https" } else { "http" }));
    if let Some(host) = &host {
        headers.entry(FORWARDED_HOST).or_insert_with(|| host.clone());
    }

    if request.version() != Version::HTTP_2 {
        // HTTP/1.1 requires a Host, even an empty one, and an origin server expects only a path.
        request.headers_mut().insert(HOST, host.unwrap_or(HeaderValue::from_static("")));
        *request.version_mut() = Version::HTTP_11;
        if request.uri().authority().is_some() {
            *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        }
    } else if let (None, Some(host)) = (request.uri().authority(), host) {
        // RFC 9113 allows Host in place of :authority, but h2 sends no request without the latter.
        let path = request.uri().path_and_query().map_or("/", |it| it.as_str());
        if let Ok(uri) = Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(path).build()
        {
            *request.uri_mut() = uri;
        }
    }
}

/// Takes off what only a proxy may say of a request's origin. CGI and WSGI servers read `_` as `-`.
pub fn strip_forwarded(headers: &mut HeaderMap) {
    let is_forwarding_header = |name: &&HeaderName| {
        let mut words = name.as_str().split(['-', '_']);
        matches!(
            [words.next(), words.next(), words.next()],
            [Some("forwarded"), None, _]
                | [Some("x"), Some("forwarded"), _]
                | [Some("x"), Some("real"), Some("ip")]
        )
    };
    for name in Vec::from_iter(headers.keys().filter(is_forwarding_header).cloned()) {
        headers.remove(name);
    }
}

/// HTTP/2's `:scheme` is that of the hop, since some servers refuse any other.
pub fn set_scheme(uri: &mut Uri, is_tls: bool) {
    let scheme = if is_tls { Scheme::HTTPS } else { Scheme::HTTP };
    if uri.scheme().is_some_and(|it| *it != scheme) {
        let mut parts = uri.clone().into_parts();
        parts.scheme = Some(scheme);
        if let Ok(changed) = Uri::from_parts(parts) {
            *uri = changed;
        }
    }
}

/// Appends to the header and joins its lines, because many servers read only one.
fn append(headers: &mut HeaderMap, name: HeaderName, item: String) {
    let mut line = item.into_bytes();
    if find(headers, &name).is_some() {
        let earlier = headers.get_all(&name).into_iter().map(HeaderValue::as_bytes);
        line = Vec::from_iter(earlier.chain([&line[..]])).join(&b", "[..]);
    }
    if let Ok(value) = HeaderValue::try_from(line) {
        headers.insert(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(version: Version, hosts: &[&str]) -> Request<()> {
        let request = Request::get("/cart?id=1").version(version);
        hosts.iter().fold(request, |request, host| request.header(HOST, *host)).body(()).unwrap()
    }

    #[test]
    fn only_http_1_0_may_name_no_host_and_none_may_name_two() {
        for (version, may_lack) in
            [(Version::HTTP_10, true), (Version::HTTP_11, false), (Version::HTTP_2, false)]
        {
            let verdicts =
                [&[][..], &["a"], &["a", "b"]].map(|hosts| names_one_host(&request(version, hosts)));
            assert_eq!(verdicts, [may_lack, true, false], "{version:?}");
        }
    }

    #[test]
    fn an_http_2_request_with_only_a_host_header_goes_on_with_an_authority() {
        let mut request = request(Version::HTTP_2, &["app.shop:80"]);
        forward(&mut request, Some([127, 0, 0, 1].into()), false, None);
        assert_eq!(request.uri(), "http://app.shop:80/cart?id=1");
    }
}
