//! The head of a response, as it goes on to the client. The empty line after it is left to the caller.

use std::mem::MaybeUninit;

use anyhow::{Result, bail, ensure};
use http::response::Parts;
use http::{HeaderValue, StatusCode};
use httparse::Header;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;

use super::MAX_HEADERS;
use super::request::write_header;
use crate::net::http1::{Framing, content_length, items, parse_head, values};
use crate::proxy::headers::{HOP_BY_HOP, NOT_TAKEN, RECEIPT};

#[derive(Debug, PartialEq, Eq)]
pub struct Head {
    pub status: StatusCode,
    /// Whether the response has the header [`NOT_TAKEN`].
    pub is_not_taken: bool,
    /// The header [`RECEIPT`].
    pub receipt: Option<HeaderValue>,
    pub framing: Framing,
    /// The pod will take another request on this connection.
    pub is_reusable: bool,
}

/// Gives how much of `unread` is done with, and the head once it is all there. Interim responses are dropped.
pub fn rewrite(unread: &[u8], is_to_head: bool, out: &mut Vec<u8>) -> Result<(usize, Option<Head>)> {
    let mut used = 0;
    loop {
        let mut room = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let Some((head, length)) = parse_head(&unread[used..], &mut room)? else { return Ok((used, None)) };
        used += length;
        let status = StatusCode::from_u16(head.code.unwrap_or_default())?;
        ensure!(status != StatusCode::SWITCHING_PROTOCOLS, "it switched protocols unasked");
        if !status.is_informational() {
            return Ok((used, Some(rewrite_final(&head, status, is_to_head, out)?)));
        }
    }
}

fn rewrite_final(
    head: &httparse::Response,
    status: StatusCode,
    is_to_head: bool,
    out: &mut Vec<u8>,
) -> Result<Head> {
    let is_1_1 = head.version == Some(1);
    let (mut closes, mut keeps, mut names_headers) = (false, is_1_1, false);
    for option in items_of(head.headers, "connection") {
        if option.eq_ignore_ascii_case(b"close") {
            closes = true;
        } else if option.eq_ignore_ascii_case(b"keep-alive") {
            keeps = true;
        } else {
            names_headers = true;
        }
    }
    let is_named = |name: &[u8]| items_of(head.headers, "connection").any(|it| it.eq_ignore_ascii_case(name));

    write_status(status, head.reason.unwrap_or_default(), out);
    let (mut length, mut is_encoded, mut has_date, mut is_not_taken) = (None, false, false, false);
    let (mut is_length_unsound, mut receipt) = (false, None);
    for header in &*head.headers {
        let start = out.len();
        write_header(header.name, header.value, out);
        let name = &mut out[start..start + header.name.len()];
        name.make_ascii_lowercase();
        let is_kept = match &*name {
            b"content-length" => {
                for item in header.value.split(|&byte| byte == b',') {
                    let this = content_length(item.trim_ascii());
                    is_length_unsound |= this.is_none() || *length.get_or_insert(this) != this;
                }
                false
            }
            b"transfer-encoding" => {
                is_encoded = true;
                false
            }
            name if name == NOT_TAKEN.as_str().as_bytes() => {
                is_not_taken = true;
                false
            }
            name if name == RECEIPT.as_str().as_bytes() => {
                receipt = HeaderValue::from_bytes(header.value).ok();
                false
            }
            name if HOP_BY_HOP.iter().any(|it| it.as_str().as_bytes() == name) => false,
            name if names_headers && is_named(name) => false,
            name => {
                has_date |= name == b"date";
                true
            }
        };
        if !is_kept {
            out.truncate(start);
        }
    }
    if !has_date {
        write_date(out);
    }

    // RFC 9112, 6.3. The headers that frame the body are written anew, so that they say what is done.
    let has_body = !is_to_head && status != StatusCode::NO_CONTENT && status != StatusCode::NOT_MODIFIED;
    let length =
        length.flatten().filter(|_| !is_length_unsound && !is_encoded && status != StatusCode::NO_CONTENT);
    if let Some(length) = length {
        write_length(length, out);
    }
    let framing = match length {
        _ if !has_body => Framing::Length(0),
        _ if is_encoded && !is_1_1 => bail!("it has a Transfer-Encoding in HTTP/1.0"),
        _ if is_length_unsound && !is_encoded => bail!("its Content-Length is not one number"),
        Some(length) => Framing::Length(length),
        None => write_codings(head.headers, out)?,
    };
    Ok(Head { status, is_not_taken, receipt, framing, is_reusable: keeps && !closes })
}

/// A body of unknown length goes on in chunks, so that the client can tell whether it has all of it.
fn write_codings(headers: &[Header], out: &mut Vec<u8>) -> Result<Framing> {
    let mut framing = Framing::UntilClose;
    out.extend_from_slice(b"transfer-encoding: ");
    for coding in items_of(headers, "transfer-encoding") {
        // An app that copies another server's headers says it twice, and chunks its body once.
        if coding.eq_ignore_ascii_case(b"chunked") {
            framing = Framing::ChunkSize;
        } else {
            ensure!(framing == Framing::UntilClose, "chunked is not its last Transfer-Encoding");
            // hyper, for one, would then not see the `chunked` after it, and wait for a close.
            ensure!(coding.is_ascii(), "its Transfer-Encoding is not ASCII");
            out.extend_from_slice(coding);
            out.extend_from_slice(b", ");
        }
    }
    out.extend_from_slice(b"chunked\r\n");
    Ok(framing)
}

pub fn of_our_own(head: &Parts, length: usize, out: &mut Vec<u8>) {
    write_status(head.status, head.status.canonical_reason().unwrap_or_default(), out);
    for (name, value) in &head.headers {
        write_header(name.as_str(), value.as_bytes(), out);
    }
    write_length(length as u64, out);
    write_date(out);
}

fn items_of<'a>(headers: &'a [Header], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    values(headers, name).flat_map(items)
}

/// Writes the status line, in place of the head of any earlier try's answer.
fn write_status(status: StatusCode, reason: &str, out: &mut Vec<u8>) {
    out.clear();
    for part in ["HTTP/1.1 ", status.as_str(), " ", reason, "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

fn write_length(length: u64, out: &mut Vec<u8>) {
    write_header("content-length", itoa::Buffer::new().format(length).as_bytes(), out);
}

/// RFC 9110 has a proxy add a `Date` where it is missing.
fn write_date(out: &mut Vec<u8>) {
    if let Ok(date) = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now()) {
        write_header("date", date.as_bytes(), out);
    }
}
