//! Little-endian fields, for the frames of hosts and for outputs on their way to a producer.
//!
//! Bytes and text follow an `i32` length, which is -1 when they are absent.

use bytes::{Buf, BufMut};

use super::Error;

#[derive(Debug)]
pub struct Malformed;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::failed("a malformed record came from the function's process or from the worker's database")
    }
}

pub trait Put: BufMut {
    #[inline]
    fn put_blob(&mut self, bytes: Option<&[u8]>) {
        self.put_i32_le(bytes.map_or(-1, |bytes| bytes.len() as i32));
        self.put_slice(bytes.unwrap_or_default());
    }

    #[inline]
    fn put_text(&mut self, text: &str) {
        self.put_blob(Some(text.as_bytes()));
    }

    /// A count, then each key and value.
    fn put_pairs<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_pairs<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let at = self.len();
        self.put_u32_le(0);
        let mut count = 0u32;
        for (key, value) in pairs {
            self.put_text(key);
            self.put_text(value);
            count += 1;
        }
        self[at..at + 4].copy_from_slice(&count.to_le_bytes());
    }
}

/// Reads fields in order.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn take(&mut self, size: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..size).ok_or(Malformed)
    }

    #[inline]
    pub fn flag(&mut self) -> Result<bool, Malformed> {
        Ok(self.take(1)?[0] != 0)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, Malformed> {
        Ok(self.take(4)?.get_i32_le())
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.i32().map(i32::cast_unsigned)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        Ok(self.take(8)?.get_u64_le())
    }

    /// A time, where 0 stands for none.
    #[inline]
    pub fn time(&mut self) -> Result<Option<u64>, Malformed> {
        Ok(Some(self.u64()?).filter(|&time| time != 0))
    }

    #[inline]
    pub fn blob(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        usize::try_from(self.i32()?).ok().map(|size| self.take(size)).transpose()
    }

    #[inline]
    pub fn optional_text(&mut self) -> Result<Option<&'a str>, Malformed> {
        self.blob()?.map(|bytes| str::from_utf8(bytes).map_err(|_| Malformed)).transpose()
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        Ok(self.optional_text()?.unwrap_or_default())
    }

    /// Appends to `pairs`.
    #[inline]
    pub fn pairs(&mut self, pairs: &mut Vec<(&'a str, &'a str)>) -> Result<(), Malformed> {
        for _ in 0..self.u32()? {
            pairs.push((self.text()?, self.text()?));
        }
        Ok(())
    }
}
