//! Connections that are opened and then left, or fed too slowly.

use std::io::{Read, Write};

use parkes::wire::Command;

use super::started;
use crate::access::raw::Raw;
use crate::access::tls::with_certificates;
use crate::support::eventually;

#[test]
fn a_greeting_that_never_ends_and_a_client_that_answers_no_ping_are_cut_off() {
    let parkes = started("keepAliveIntervalSeconds=1");
    let (mut silent, mut slow) = (Raw::open(&parkes.service_url), Raw::open(&parkes.service_url));
    slow.0.write_all(&60_000_u32.to_be_bytes()).unwrap();
    eventually("the slow one is cut off", || slow.0.write_all(&[0]).err());
    assert_eq!(silent.next_command(), None);

    let mut deaf = eventually("a greeting is in time", || {
        let (raw, reply) = Raw::greet(&parkes.service_url, "none", "");
        reply.map(|_| raw)
    });
    assert!(matches!(deaf.next_command(), Some(Command::Ping(_))));
    assert_eq!(deaf.next_command(), None);
}

/// All wait at once, for the half minute that HTTP allows.
#[test]
fn handshakes_headers_bodies_and_replies_that_never_end_are_cut_off() {
    let mut parkes = with_certificates("keepAliveIntervalSeconds=0");
    parkes.serve(&[]);
    super::messages::send_huge(&parkes);
    let examine = || {
        let (mut socket, mut status) = (Raw::open(&parkes.http_url).0, [0; 12]);
        let request = "GET /admin/v2/persistent/public/default/t/examinemessage HTTP/1.1\r\nHost: localhost\r\n\r\n";
        socket.write_all(request.as_bytes()).and_then(|()| socket.read_exact(&mut status)).unwrap();
        status.ends_with(b"200").then_some(socket)
    };
    let mut unread = examine().unwrap();
    let start_of_handshake = "\x16\x03\x01\x02\x00\x01";
    let get = "GET /parkes/v1 HTTP/1.1\r\nHost: localhost\r\n";
    let post = "POST /admin/v2/tenants/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{";
    let waiting = [
        (&parkes.tls_urls[0], "", ""),
        (&parkes.tls_urls[0], start_of_handshake, ""),
        (&parkes.tls_urls[1], "", ""),
        (&parkes.tls_urls[1], start_of_handshake, ""),
        (&parkes.http_url, "", ""),
        (&parkes.http_url, get, ""),
        (&parkes.http_url, &format!("{get}\r\n"), "HTTP/1.1 200 OK"),
        (&parkes.http_url, post, "HTTP/1.1 408 Request Timeout"),
    ]
    .map(|(url, sent, expected)| {
        let mut socket = Raw::open(url).0;
        socket.write_all(sent.as_bytes()).unwrap();
        (socket, format!("{sent:?} to {url}"), expected)
    });
    for (mut socket, case, expected) in waiting {
        let mut reply = String::new();
        socket.read_to_string(&mut reply).expect(&case);
        assert_eq!(reply.lines().next().unwrap_or_default(), expected, "{case}");
    }
    eventually("the unread reply gives up its room", examine);
    let mut rest = Vec::new();
    _ = unread.read_to_end(&mut rest);
    assert!(rest.len() < 100 << 20, "the whole reply was sent");
}
