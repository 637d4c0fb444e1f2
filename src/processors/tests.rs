use proptest::prelude::*;

use super::*;

const OLD_KEY: &str = "0101010101010101010101010101010101010101010101010101010101010101";
const NEW_KEY: &str = "AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=";

struct Panics;

impl Processor for Panics {
    fn encode(&self, _: &[u8]) -> Result<Vec<u8>, String> {
        panic!("on purpose")
    }

    fn decode(&self, stored: &[u8]) -> Result<Vec<u8>, String> {
        self.encode(stored)
    }
}

fn try_chain(writers: &[&str], keys: &str) -> Result<Chain, Error> {
    let keys = keys.to_owned();
    Chain::new(writers, move |name| match name {
        Lz4::NAME => Ok(Arc::new(Lz4)),
        Encryption::NAME => Ok(Arc::new(Encryption::new(Keyring::parse(&keys)?))),
        "panics" => Ok(Arc::new(Panics)),
        _ => Err("no such processor".to_owned()),
    })
}

fn chain(writers: &[&str], keys: &str) -> Chain {
    try_chain(writers, keys).unwrap()
}

fn lists() -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop::sample::select(vec![Lz4::NAME, Encryption::NAME]), 0..3)
}

proptest! {
    #[test]
    fn any_list_reads_what_any_other_wrote(then in lists(), now in lists(), plain in prop::collection::vec(0..4u8, 0..300)) {
        let writer = chain(&then, OLD_KEY);
        let stored = writer.encode(&plain).unwrap();
        let rotated = format!("{OLD_KEY}\n{NEW_KEY}");
        prop_assert_eq!(chain(&now, &rotated).decode(writer.label(), &stored).unwrap(), plain);
    }

    #[test]
    fn garbage_never_panics_or_decrypts(mut garbage in prop::collection::vec(any::<u8>(), 1..80)) {
        garbage[0] = 1;
        let _ = Lz4.decode(&garbage);
        prop_assert!(Encryption::new(Keyring::parse(OLD_KEY).unwrap()).decode(&garbage).is_err());
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_noticed() {
    let chain = chain(&[Encryption::NAME], OLD_KEY);
    let stored = chain.encode(b"secret").unwrap();
    assert!(!stored.windows(6).any(|window| window == b"secret"));
    for bit in 0..stored.len() * 8 {
        let mut damaged = stored.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(chain.decode(chain.label(), &damaged).is_err());
        assert!(chain.decode(chain.label(), &stored[..bit / 8]).is_err());
    }
}

#[test]
fn the_last_key_writes_and_a_lost_key_is_named() {
    let stored = chain(&[Encryption::NAME], &format!("{OLD_KEY}\n{NEW_KEY}")).encode(b"x").unwrap();
    assert_eq!(chain(&[], NEW_KEY).decode(Encryption::NAME, &stored).unwrap(), b"x");
    let error = chain(&[], OLD_KEY).decode(Encryption::NAME, &stored).unwrap_err().to_string();
    assert!(error.contains("is not in the key file"), "{error}");
}

#[test]
fn key_files_load_as_people_save_them() {
    let stored = chain(&[Encryption::NAME], NEW_KEY).encode(b"x").unwrap();
    let saved = format!("\u{feff}# keys\r\n\r\n  {NEW_KEY}  # January\r\n{OLD_KEY}\r\n\r\n");
    assert_eq!(chain(&[], &saved).decode(Encryption::NAME, &stored).unwrap(), b"x");
    assert_eq!(Keyring::parse("\nabcd").err().unwrap(), "line 2 is not 32 bytes in base64 or hex");
    assert_eq!(Keyring::parse("# none").err().unwrap(), "it holds no key");
}

#[test]
fn lz4_shrinks_what_it_can_and_adds_one_byte_to_the_rest() {
    let zeros = vec![0; 1 << 20];
    let stored = Lz4.encode(&zeros).unwrap();
    assert!(stored.len() < 5000);
    assert_eq!(Lz4.decode(&stored).unwrap(), zeros);
    assert_eq!(Lz4.encode(b"abcdefgh").unwrap().len(), 9);
}

#[test]
fn a_missing_misnamed_or_panicking_processor_is_an_error() {
    assert!(matches!(Chain::default().decode("lz4", b"\0x"), Err(Error::Missing { .. })));
    assert!(matches!(try_chain(&["rot13"], ""), Err(Error::Missing { .. })));
    assert!(matches!(chain(&[], "").decode("../evil", b"x"), Err(Error::BadName(_))));
    assert_eq!(try_chain(&[Lz4::NAME; 100], "").unwrap_err(), Error::TooMany);
    assert!(matches!(chain(&["panics"], "").encode(b"x"), Err(Error::Encode { .. })));
}
