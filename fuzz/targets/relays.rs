//! The proxies' fast path: what it sends on is one whole message, which the next hop frames as we did.

use burstscale::internals::{MAX_HEADERS, Parsed, request, response};
use http::{Request, StatusCode};

use super::answers::by_hyper;
use super::{Target, texts};

pub const REQUESTS: Target = Target {
    name: "requests",
    seeds: || {
        texts(&[
            "GET /a?b=c HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, close\r\nA: b\r\nA: c\r\n\r\n",
            "POST / HTTP/1.1\nhost:a\nContent-Length: 5\nX-Transfer-Encoding: chunked\n\nhelloGET / HTTP/1.1\r\n\r\n",
        ])
    },
    check: |unread| {
        let (mut request, mut again, mut sent) = (Request::default(), Request::default(), Vec::new());
        let Parsed::Head { body_length, .. } = request::parse(unread, &mut request) else { return None };
        request::encode(&request, &mut sent);
        assert_eq!(
            request::parse(&sent, &mut again),
            Parsed::Head { length: sent.len(), body_length, is_last: false }
        );
        let parts =
            |parsed: Request<()>| (parsed.method().clone(), parsed.uri().clone(), parsed.headers().clone());
        assert_eq!(parts(request), parts(again));
        Some(())
    },
};

pub const RESPONSES: Target = Target {
    name: "responses",
    seeds: || {
        texts(&[
            "HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\nConnection: a, close\r\nA: b\r\n\r\nhi",
            "HTTP/1.1 103 \r\n\r\nHTTP/1.1 404 No\r\nTransfer-Encoding: gzip, chunked\r\nContent-Length: 1\r\n\r\n2;a=b\r\nhi\r\n00\r\nA: b\r\n\r\n",
            "HTTP/1.0 200 OK\nDate: today\n\nuntil the end",
            "HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n",
        ])
    },
    check: |answer| {
        let [whole, in_pieces] = [usize::MAX, 1 + answer.len() % 7].map(|size| {
            let (status, sent) = relayed(answer, size)?;
            let (read_status, _, body) = by_hyper(&sent).unwrap();
            assert_eq!(read_status, status);
            Some(body)
        });
        assert_eq!(whole, in_pieces, "it depends on the reads");
        whole.map(drop)
    },
};

/// What the client gets, if the pod sends `answer` and closes.
fn relayed(answer: &[u8], read_size: usize) -> Option<(StatusCode, Vec<u8>)> {
    let (mut sent, mut unread) = (Vec::new(), Vec::new());
    let (used, head) = response::rewrite(answer, false, &mut sent).ok()?;
    // With those that we add, the headers may pass the limit that hyper has too. The first line is the status.
    let mut head = head.filter(|_| memchr::memchr_iter(b'\n', &sent).count() <= 1 + MAX_HEADERS)?;
    sent.extend_from_slice(b"\r\n");
    for read in answer[used..].chunks(read_size) {
        unread.extend_from_slice(read);
        let used = head.framing.relay(&unread, &mut sent).ok()?;
        unread.drain(..used);
    }
    if !head.framing.has_ended() {
        head.framing.close(&mut sent).ok()?;
    }
    Some((head.status, sent))
}
