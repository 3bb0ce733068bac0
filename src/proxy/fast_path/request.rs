//! Reading the head of a request of the simplest kind, and writing it for the next hop.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, HeaderValue, Method, Request, Uri, Version};

use super::MAX_HEADERS;
use crate::net::MAX_HEADER;
use crate::net::http1::{content_length, items};

/// Many servers keep a length in a signed number.
const MAX_BODY: u64 = i64::MAX as u64;

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    Head {
        length: usize,
        body_length: u64,
        /// The client has asked to close the connection after it.
        is_last: bool,
    },
    /// Its headers have not all come.
    Partial,
    /// Anything else, valid or not, such as a request whose body comes in chunks.
    Other,
}

/// Fills in `request` if its head is whole. Its earlier headers' room is used again.
pub fn parse(unread: &[u8], request: &mut Request<()>) -> Parsed {
    if unread.is_empty() {
        return Parsed::Partial;
    }
    let (mut room, mut head) =
        ([const { MaybeUninit::uninit() }; MAX_HEADERS], httparse::Request::new(&mut []));
    match head.parse_with_uninit_headers(unread, &mut room) {
        Ok(httparse::Status::Complete(length)) if length <= MAX_HEADER => {
            fill_in(request, &head, unread, length).unwrap_or(Parsed::Other)
        }
        Ok(httparse::Status::Partial) if unread.len() < MAX_HEADER => Parsed::Partial,
        _ => Parsed::Other,
    }
}

fn fill_in(
    request: &mut Request<()>,
    head: &httparse::Request,
    unread: &[u8],
    head_length: usize,
) -> Option<Parsed> {
    let path = head.path.filter(|path| path.starts_with('/') && head.version == Some(1))?;
    // One copy, of which every part is a slice.
    let copy = Bytes::copy_from_slice(unread.get(..head_length)?);
    let share = |part: &[u8]| {
        let start = part.as_ptr().addr().checked_sub(unread.as_ptr().addr())?;
        copy.get(start..start + part.len()).map(|it| copy.slice_ref(it))
    };
    let (mut body_length, mut is_last) = (None, false);
    request.headers_mut().clear();
    for header in &*head.headers {
        let name = HeaderName::from_bytes(header.name.as_bytes()).ok()?;
        if name == TRANSFER_ENCODING || name == UPGRADE || name == EXPECT || name == TE {
            return None;
        } else if name == CONTENT_LENGTH {
            body_length
                .replace(content_length(header.value).filter(|&length| length <= MAX_BODY)?)
                .is_none()
                .then_some(())?;
        } else if name == CONNECTION {
            for option in items(header.value) {
                let closes = option.eq_ignore_ascii_case(b"close");
                is_last |= closes;
                // Any other names a header to take off, which might be the one that frames the body.
                (closes || option.eq_ignore_ascii_case(b"keep-alive")).then_some(())?;
            }
            continue;
        }
        let value = HeaderValue::from_maybe_shared(share(header.value)?).ok()?;
        request.headers_mut().try_append(name, value).ok()?;
    }
    *request.method_mut() = Method::from_bytes(head.method?.as_bytes()).ok()?;
    *request.uri_mut() = Uri::from_maybe_shared(share(path.as_bytes())?).ok()?;
    *request.version_mut() = Version::HTTP_11;
    Some(Parsed::Head { length: head_length, body_length: body_length.unwrap_or(0), is_last })
}

pub fn encode(request: &Request<()>, out: &mut Vec<u8>) {
    let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
    for part in [request.method().as_str(), " ", target, " HTTP/1.1\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
    for (name, value) in request.headers() {
        write_header(name.as_str(), value.as_bytes(), out);
    }
    out.extend_from_slice(b"\r\n");
}

pub fn write_header(name: &str, value: &[u8], out: &mut Vec<u8>) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}
