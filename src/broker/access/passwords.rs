//! Basic authentication, from a file that `htpasswd -m` writes.

use std::collections::HashMap;
use std::path::Path;

use subtle::ConstantTimeEq;

use super::{Settings, read_key};

const SCHEME: &str = "$apr1$";
/// `htpasswd` takes no more, and the time to hash grows with the length.
const MAX_PASSWORD_BYTES: usize = 256;

/// Each user's salt and hash.
pub(super) struct Passwords(HashMap<String, (String, String)>);

impl Passwords {
    pub fn new(settings: &Settings, folder: &Path) -> Result<Self, String> {
        let place = settings.basic_auth_conf.as_deref().ok_or("Basic authentication needs basicAuthConf")?;
        let parsed = read_key(place, folder).and_then(|bytes| Self::parse(&String::from_utf8_lossy(&bytes)));
        parsed.map_err(|cause| format!("basicAuthConf: {cause}"))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let entry = |(line, number): (&str, usize)| {
            let parts =
                line.split_once(':').and_then(|(user, rest)| Some((user, rest.strip_prefix(SCHEME)?.split_once('$')?)));
            let (user, (salt, hash)) =
                parts.ok_or_else(|| format!("line {number} is not USER:{SCHEME}…; write it with `htpasswd -m`"))?;
            Ok((user.to_owned(), (salt.to_owned(), hash.to_owned())))
        };
        let entries = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry);
        entries.collect::<Result<_, _>>().map(Self)
    }

    /// The user of `user:password`.
    pub fn verify<'a>(&self, given: &'a [u8]) -> Result<&'a str, &'static str> {
        const WRONG: &str = "unknown user or wrong password";
        let (user, password) = str::from_utf8(given).ok().and_then(|text| text.split_once(':')).ok_or(WRONG)?;
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(WRONG);
        }
        // An unknown user takes as long to refuse, and no hash is empty.
        let (salt, hash) = self.0.get(user).map_or(("", ""), |(salt, hash)| (salt, hash));
        bool::from(apr1(password.as_bytes(), salt.as_bytes()).ct_eq(hash.as_bytes())).then_some(user).ok_or(WRONG)
    }
}

/// Apache's variant of MD5-crypt.
fn apr1(password: &[u8], salt: &[u8]) -> Vec<u8> {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let md5 = |parts: &[&[u8]]| md5::compute(parts.concat()).0;

    let filler: Vec<_> = md5(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    let marks: Vec<_> = bits.map(|bit| if bit == 1 { 0 } else { password[0] }).collect();
    let first = md5(&[password, SCHEME.as_bytes(), salt, &filler, &marks]);
    let digest = (0..1000).fold(first, |digest, round| {
        let (start, end) = if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        md5(&[start, if round % 3 == 0 { &[] } else { salt }, if round % 7 == 0 { &[] } else { password }, end])
    });
    let encode = |group: &[usize]| {
        let value = group.iter().fold(0, |value, &index| value << 8 | usize::from(digest[index]));
        (0..=group.len()).map(move |place| ALPHABET[value >> (6 * place) & 63])
    };
    ORDER.into_iter().flat_map(encode).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn hashes_agree_with_openssl_in_a_file_as_editors_save_it() {
        for password in ["a", "123456", "with:colon", "pässwörd", &"long".repeat(9), &"p".repeat(256)] {
            let hash = Command::new("openssl").args(["passwd", "-apr1", password]).output().unwrap().stdout;
            let line = format!("ana:{}", str::from_utf8(&hash).unwrap().trim());
            let passwords = Passwords::parse(&format!("\u{feff}{line} \r\n\r\n# note\r\n")).unwrap();
            assert_eq!(passwords.verify(format!("ana:{password}").as_bytes()), Ok("ana"));
            for wrong in [format!("ana:{password}x"), format!("bob:{password}"), "ana:".into(), ":".into()] {
                assert!(passwords.verify(wrong.as_bytes()).is_err(), "{wrong}");
            }
        }
        assert!(Passwords::parse("\nana:$2y$05$abc").err().unwrap().starts_with("line 2"));
    }

    #[test]
    fn a_password_past_the_limit_is_refused_even_if_it_is_right() {
        for (size, is_taken) in [(256, true), (257, false)] {
            let password = "p".repeat(size);
            let hash = String::from_utf8(apr1(password.as_bytes(), b"salt")).unwrap();
            let passwords = Passwords::parse(&format!("ana:{SCHEME}salt${hash}")).unwrap();
            assert_eq!(passwords.verify(format!("ana:{password}").as_bytes()).is_ok(), is_taken);
        }
    }
}
