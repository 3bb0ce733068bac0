use http::Request;
use proptest::prelude::*;

use super::request::{self, Parsed};
use super::response;
use crate::net::MAX_HEADER;
use crate::net::http1::Framing;
use crate::testing::{self, mutate};

const POST: &str =
    "POST /cart?id=1 HTTP/1.1\r\nHost: a\r\nX-Tag: 1\r\nContent-Length: 2\r\nX-Tag: 2\r\n\r\nhi";
const DATE: &str = "date: Sun, 06 Nov 1994 08:49:37 GMT\r\n";
const CHUNKED: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nDate: Sun, 06 Nov 1994 08:49:37 GMT\r\n\
    Transfer-Encoding: chunked\r\n\r\n2;note=1\r\nhi\r\n00a\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n";

fn parsed(bytes: impl AsRef<[u8]>) -> (Parsed, Vec<u8>) {
    let (mut request, mut out) = (Request::default(), Vec::new());
    let parsed = request::parse(bytes.as_ref(), &mut request);
    request::encode(&request, &mut out);
    (parsed, out)
}

/// What the client gets of a response that is read in pieces of `step` bytes, and whether its connection is kept.
fn relayed(bytes: impl AsRef<[u8]>, is_to_head: bool, step: usize) -> Option<(String, bool)> {
    let (mut unread, mut out, mut begun) = (Vec::new(), Vec::new(), None);
    for piece in bytes.as_ref().chunks(step) {
        unread.extend_from_slice(piece);
        if begun.is_none() {
            let (used, head) = response::rewrite(&unread, is_to_head, &mut out).ok()?;
            unread.drain(..used);
            begun = head.inspect(|_| out.extend_from_slice(b"\r\n"));
        }
        if let Some(head) = &mut begun {
            unread.drain(..head.framing.relay(&unread, &mut out).ok()?);
        }
    }
    let head = begun?;
    if !head.framing.has_ended() {
        head.framing.close(&mut out).ok()?;
    }
    let is_kept = head.is_reusable && head.framing.has_ended() && unread.is_empty();
    Some((String::from_utf8_lossy(&out).into(), is_kept))
}

/// `lines` follow the status line and a date, and are ended by `|`.
fn answer(status_line: &str, lines: &str) -> String {
    format!("{status_line}\r\n{DATE}{}", lines.replace('|', "\r\n"))
}

/// The data of a body in chunks, as we write them.
fn unchunked(mut body: &[u8]) -> Vec<u8> {
    let mut data = Vec::new();
    loop {
        let (used, size) = httparse::parse_chunk_size(body).unwrap().unwrap();
        let (piece, rest) = body[used..].split_at(size as usize);
        data.extend_from_slice(piece);
        body = rest.strip_prefix(b"\r\n").unwrap();
        if size == 0 {
            assert_eq!(body, b"");
            return data;
        }
    }
}

#[test]
fn a_head_is_taken_up_to_its_end_and_no_further() {
    let (verdict, out) = parsed(format!("{POST}GET / HTTP/1.1\r\n"));
    let head = Parsed::Head { length: POST.len() - 2, body_length: 2, is_last: false };
    assert_eq!(verdict, head);
    assert_eq!(
        out,
        b"POST /cart?id=1 HTTP/1.1\r\nhost: a\r\nx-tag: 1\r\nx-tag: 2\r\ncontent-length: 2\r\n\r\n"
    );
    for length in 0..POST.len() {
        let expected = if length < POST.len() - 2 { &Parsed::Partial } else { &head };
        assert_eq!(&parsed(&POST[..length]).0, expected, "{length}");
    }
    let last = "GET / HTTP/1.1\r\nConnection: Keep-Alive, Close\r\n\r\n";
    assert_eq!(parsed(last).0, Parsed::Head { length: last.len(), body_length: 0, is_last: true });
}

#[test]
fn a_request_whose_end_or_meaning_takes_any_thought_is_left_to_hyper() {
    let headers = [
        "Transfer-Encoding: chunked",
        "Content-Length: 2\r\nTransfer-Encoding: identity",
        "Content-Length: 2\r\nContent-Length: 2",
        "Content-Length: 2, 2",
        "Content-Length: +2",
        "Content-Length : 2",
        "Content-Length: 18446744073709551615",
        "Content-Length: 2\r\nConnection: content-length",
        "X: folded\r\n line",
        "Expect: 100-continue",
        "Upgrade: websocket",
        "TE: trailers",
        &"X: 1\r\n".repeat(101),
        &format!("X: {}", "x".repeat(MAX_HEADER)),
    ];
    for header in headers {
        assert_eq!(parsed(format!("POST / HTTP/1.1\r\n{header}\r\n\r\nhi")).0, Parsed::Other, "{header:.50}");
    }
    for line in ["GET / HTTP/1.0", "GET http://a/ HTTP/1.1", "OPTIONS * HTTP/1.1", "PRI * HTTP/2.0"] {
        assert_eq!(parsed(format!("{line}\r\n\r\n")).0, Parsed::Other, "{line}");
    }
    assert_eq!(parsed(format!("GET /{}", "x".repeat(MAX_HEADER))).0, Parsed::Other);
}

#[test]
fn a_response_loses_what_concerns_one_hop_and_is_framed_anew() {
    let cases = [
        ("HTTP/1.1 200 Fine", "Content-Length: 2, 2|X-A: b||hi", "x-a: b|content-length: 2||hi", true),
        (
            "HTTP/1.1 200 OK",
            "Connection: X-A, content-length|X-A: b|Keep-Alive: 5|Burstscale-Not-Taken: true|Content-Length: 2||hi",
            "content-length: 2||hi",
            true,
        ),
        ("HTTP/1.1 200 OK", "Content-Length: 2|Connection: close||hi", "content-length: 2||hi", false),
        ("HTTP/1.1 200 OK", "Content-Length: 2||hiHTTP/1.1 200 OK||", "content-length: 2||hi", false),
        ("HTTP/1.0 200 OK", "Content-Length: 2||hi", "content-length: 2||hi", false),
        ("HTTP/1.0 200 OK", "Content-Length: 2|Connection: keep-alive||hi", "content-length: 2||hi", true),
        ("HTTP/1.0 200 OK", "|hi", "transfer-encoding: chunked||2|hi|0||", false),
        (
            "HTTP/1.1 200 OK",
            "Transfer-Encoding: gzip||hi",
            "transfer-encoding: gzip, chunked||2|hi|0||",
            false,
        ),
        (
            "HTTP/1.1 200 OK",
            "Content-Length: 9|Transfer-Encoding: Chunked||0||",
            "transfer-encoding: chunked||0||",
            true,
        ),
        (
            "HTTP/1.1 200 OK",
            "Transfer-Encoding: chunked|Transfer-Encoding: chunked||0||",
            "transfer-encoding: chunked||0||",
            true,
        ),
        (
            "HTTP/1.1 200 OK",
            "Content-Length: -1|Transfer-Encoding: chunked||00000000000000002|hi|0||",
            "transfer-encoding: chunked||2|hi|0||",
            true,
        ),
        ("HTTP/1.1 204 No Content", "Content-Length: ||", "|", true),
        ("HTTP/1.1 204 No Content", "Content-Length: 2||", "|", true),
        ("HTTP/1.1 304 Not Modified", "Content-Length: 2||", "content-length: 2||", true),
    ];
    for (status_line, sent, got, is_kept) in cases {
        let expected = answer(&status_line.replace("1.0", "1.1"), got);
        assert_eq!(
            relayed(answer(status_line, sent), false, usize::MAX),
            Some((expected, is_kept)),
            "{sent}"
        );
    }
    let to_head = answer("HTTP/1.1 200 OK", "content-length: 2||");
    assert_eq!(relayed(&to_head, true, 1), Some((to_head, true)));
    assert!(relayed("HTTP/1.1 204 \r\n\r\n", false, 1).unwrap().0.ends_with(" GMT\r\n\r\n"));
}

#[test]
fn a_response_that_is_cut_short_or_could_end_in_two_places_is_never_passed_off_as_whole() {
    let unsound = [
        "Content-Length: 3||hi",
        "Content-Length: 2|Content-Length: 1||hi",
        "Content-Length: -2||hi",
        "Content-Length: ||",
        "Transfer-Encoding: chunked, gzip||0||",
        "Transfer-Encoding: gzíp, chunked||0||",
        "Transfer-Encoding: chunked||2|hi|",
        "Transfer-Encoding: chunked||1|hi|0||",
        "Transfer-Encoding: chunked||||",
        "Transfer-Encoding: chunked||2;a\nb|hi|0||",
        "Transfer-Encoding: chunked||10000000000000000|hi|0||",
    ];
    for sent in unsound {
        assert_eq!(relayed(answer("HTTP/1.1 200 OK", sent), false, 1), None, "{sent}");
    }
    assert_eq!(relayed(answer("HTTP/1.0 200 OK", "Transfer-Encoding: chunked||0||"), false, 1), None);
    assert_eq!(relayed(answer("HTTP/1.1 101 Switching", "|HTTP/1.1 204 ||"), false, 1), None);
}

#[test]
fn chunks_give_the_same_data_wherever_the_reads_end() {
    for step in 1..=CHUNKED.len() {
        let (out, is_kept) = relayed(CHUNKED, false, step).unwrap();
        let body = out.strip_prefix(&answer("HTTP/1.1 200 OK", "transfer-encoding: chunked||")).unwrap();
        assert_eq!((&unchunked(body.as_bytes())[..], is_kept), (&b"hi0123456789"[..], true), "{step}");
    }
}

proptest! {
    #![proptest_config(testing::seeded(2000))]

    /// Else a pod could see two requests where we counted one.
    #[test]
    fn a_request_as_we_write_it_reads_as_that_same_one(bytes in mutate::bytes(&[POST])) {
        if let (Parsed::Head { body_length, .. }, out) = parsed(bytes) {
            prop_assert_eq!(parsed(&out), (Parsed::Head { length: out.len(), body_length, is_last: false }, out));
        }
    }

    #[test]
    fn a_response_as_we_write_it_ends_where_it_says(
        bytes in mutate::bytes(&[CHUNKED, &answer("HTTP/1.1 200 OK", "Content-Length: 2||hi")]),
        step in 1..200_usize,
    ) {
        let mut out = Vec::new();
        if let Ok((used, Some(mut head))) = response::rewrite(&bytes, false, &mut out)
            && relayed(&bytes, false, step).is_some()
        {
            out.extend_from_slice(b"\r\n");
            head.framing.relay(&bytes[used..], &mut out).unwrap();
            let _ = head.framing.close(&mut out);
            let (used, again) = response::rewrite(&out, false, &mut Vec::new()).unwrap();
            match again.unwrap().framing {
                Framing::Length(length) => prop_assert_eq!(length, (out.len() - used) as u64),
                _ => drop(unchunked(&out[used..])),
            }
        }
    }
}
