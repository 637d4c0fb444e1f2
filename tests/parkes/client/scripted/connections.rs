use parkes::client::{Error, Outgoing};
use parkes::wire::proto::lookup_response::Outcome;
use parkes::wire::{Command, ServerError, proto};
use tokio::time::Instant;

use super::{Listener, Peer, found};

impl Peer {
    async fn read_lookup(&mut self) -> proto::Lookup {
        let Command::Lookup(lookup) = self.read().await else { panic!("not a LOOKUP") };
        lookup
    }
}

#[tokio::test(start_paused = true)]
async fn a_lookup_follows_redirects_and_proxies_with_its_token() {
    let mut listener = Listener::new();
    let create = listener.client.producer("t-partition-0").create();
    let brokers = async {
        let mut service = listener.accept().await;
        let redirect = found(service.read_lookup().await.request_id, Outcome::Redirect, "leader:1");
        service.send(Command::LookupResponse(proto::LookupResponse { authoritative: Some(true), ..redirect })).await;

        let mut leader = listener.accept().await;
        let lookup = leader.read_lookup().await;
        assert_eq!((leader.address.as_str(), lookup.authoritative()), ("leader:1", true));
        let owner = found(lookup.request_id, Outcome::Connect, "owner:2");
        leader
            .send(Command::LookupResponse(proto::LookupResponse { proxy_through_service_url: Some(true), ..owner }))
            .await;

        let proxy = listener.accept_session().await;
        assert_eq!((proxy.address.as_str(), proxy.connect.proxy_to_broker_url()), ("service:6650", "owner:2"));
        assert_eq!((proxy.connect.auth_method_name(), proxy.connect.auth_data()), ("token", &b"secret"[..]));
        [service, leader, proxy]
    };
    assert_eq!(tokio::join!(create, brokers).0.unwrap().name(), "p");
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_is_given_up_for_a_new_connection() {
    let mut listener = Listener::new();
    let (_producer, _silent) = listener.producer(|builder| builder).await;
    let start = Instant::now();
    listener.accept_session().await;
    assert!((60..=91).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_passing_refusal_is_retried_and_a_final_one_fails_the_sends() {
    let (producer, mut peer) = Listener::new().producer(|builder| builder).await;
    peer.send(Command::CloseProducer(proto::CloseProducer { producer_id: peer.id, request_id: u64::MAX })).await;
    let broker = async {
        for error in [ServerError::ServiceNotReady, ServerError::ProducerBusy, ServerError::TopicTerminatedError] {
            let request_id = loop {
                if let Command::Producer(producer) = peer.next().await {
                    break producer.request_id;
                }
            };
            peer.send(Command::Error(proto::Error { request_id, error: error.into(), message: String::new() })).await;
        }
    };
    let error: Error = tokio::join!(producer.send(Outgoing::new(b"a")), broker).0.unwrap_err();
    assert_eq!(error.code(), Some(ServerError::TopicTerminatedError));
}
